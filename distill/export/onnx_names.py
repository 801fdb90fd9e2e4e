"""The names and shapes of an exported ONNX file's inputs and outputs."""

import shlex
from collections.abc import Sequence

from distill.errors import InputError
from distill.policies.network_policy import NetworkPolicy
from distill.policies.signature import BATCH, Signature, StateTensor

Names = str | Sequence[str] | None  # a list, or one text with commas

INTERNAL = "distill."  # begins the name of every other tensor


def signature_for(
    policy: NetworkPolicy,
    inputs: Names = None,
    outputs: Names = None,
    like: Signature | None = None,
) -> Signature:
    """Inputs are the observation's names, then the state's; outputs the action's, then the state's.

    `like` is the teacher's signature, whose states lend their layout to those of the same name.
    """
    taken = _split(inputs, "--input-names") or ["obs"]
    action, *states_out = _split(outputs, "--output-names") or ["action"]
    count = next((i for i, name in enumerate(taken) if "=" not in name), len(taken)) or 1
    observed, states_in = taken[:count], taken[count:]
    if policy.state_size or states_in or states_out:
        states_in, states_out = states_in or ["state_in"], states_out or ["state_out"]
    if len(states_in) != len(states_out):
        raise InputError(
            f"the state's inputs {', '.join(states_in)} do not pair with its outputs "
            f"{', '.join(states_out)}. Name the observation and the action first, and then each "
            "state, as in --input-names obs,h_in,c_in --output-names actions,h_out,c_out. To "
            "split the observation, give sizes: --input-names obs_0=10,obs_1=4."
        )
    shapes = _state_shapes(policy, states_in, like)
    states = tuple(map(StateTensor, states_in, states_out, shapes))
    signature = Signature(_sizes(observed, policy.observed), action, states)
    if len({*signature.input_names, *signature.output_names}) <= count + 2 * len(states):
        raise InputError("--input-names and --output-names must all differ. Rename one.")
    return signature


def carried(signature: Signature, state_size: int) -> list[StateTensor]:
    """The tensors that hold the policy's state, in order. Any others pass through unchanged."""
    found: list[StateTensor] = []
    while sum(each.size for each in found) < state_size:
        found.append(signature.states[len(found)])
    return found


def flags_for(signature: Signature) -> str:
    """The flags of `distill export` that give these names."""
    inputs, sizes = signature.input_names, signature.observations
    if len(sizes) > 1:
        inputs = [f"{name}={sizes[name]}" if name in sizes else name for name in inputs]
    quoted = (shlex.quote(",".join(names)) for names in (inputs, signature.output_names))
    return "--input-names {} --output-names {}".format(*quoted)


def _state_shapes(
    policy: NetworkPolicy, names: list[str], like: Signature | None
) -> list[tuple[int | str, ...]]:
    """A cell's h and c are apart, as torch has them. Any other state lies in the first tensor."""
    theirs = {each.input: each.shape for each in like.states} if like else {}
    memory, size, parts = policy.network.memory, policy.state_size, list[tuple[int, int]]()
    if memory and not policy.cell_at and len(names) * memory.layers * memory.size >= size:
        parts = [(memory.layers, memory.size)] * (size // (memory.layers * memory.size))
    elif size:
        parts = [(1, size)]
    shapes: list[tuple[int | str, ...]] = []
    for number, name in enumerate(names):
        is_flat = len(theirs[name]) < 3 if name in theirs else name == "state_in"
        if number < len(parts):
            layers, width = parts[number]
            shapes.append((BATCH, layers * width) if is_flat else (layers, BATCH, width))
        else:
            any_size = (BATCH, "size") if is_flat else ("layers", BATCH, "size")
            shapes.append(theirs.get(name, any_size))
    return shapes


def _split(names: Names, flag: str) -> list[str]:
    if names is None:
        return []
    words = [str(each).strip() for each in (names.split(",") if isinstance(names, str) else names)]
    if not words or not all(word and word.isprintable() for word in words):
        raise InputError(f"{flag} {names!r} has an empty name. Separate the names with commas.")
    if any(word.startswith(INTERNAL) for word in words):
        raise InputError(f"{flag} cannot begin with {INTERNAL!r}, as the graph's other names do.")
    return words


def _sizes(names: list[str], observed: int) -> dict[str, int]:
    if "=" not in names[0]:
        return {names[0]: observed}
    pairs = [name.rpartition("=")[::2] for name in names]
    sizes = [
        int(size) if name and size.isdecimal() and len(size) < 9 else 0 for name, size in pairs
    ]
    if sum(sizes) != observed or not all(sizes):
        raise InputError(
            f"--input-names {','.join(names)} must give sizes that add up to the {observed} "
            "numbers that the policy takes."
        )
    return {name: size for (name, _), size in zip(pairs, sizes, strict=True)}

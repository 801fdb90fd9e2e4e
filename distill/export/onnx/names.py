"""An ONNX file's inputs and outputs, under the names that the user gives or else our own."""

from collections.abc import Sequence

from distill.errors import InputError
from distill.export.graph import INTERNAL
from distill.export.interface import offered_to
from distill.export.onnx.routing import known_inputs, route
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.signature import BATCH, Signature, StateTensor, Tensor

Names = str | Sequence[str] | None  # a list, or one text with commas


def signature_for(
    policy: NetworkPolicy,
    inputs: Names = None,
    outputs: Names = None,
    like: Signature | None = None,
    elements: tuple[int, ...] | None = None,
) -> Signature:
    """Inputs are the observation's names, then the state's; outputs the action's, then the state's.

    `like` is the teacher's signature, whose tensors lend their layout to those of the same name.
    `elements` are those of the observation to take, if not just the policy's own.
    """
    taken = _split(inputs, "--input-names") or ["obs"]
    action, *states_out = _split(outputs, "--output-names") or ["action"]
    known = known_inputs(policy, like) if inputs is not None else {}
    are_observed = ["=" in name or name in known for name in taken]
    count = [*are_observed, False].index(False) or 1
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
    shapes = state_shapes(policy, states_in, like)
    states = tuple(map(StateTensor, states_in, states_out, shapes))
    names = [name.rpartition("=")[0] or name for name in observed]
    if len({*names, action, *states_in, *states_out}) <= count + 2 * len(states):
        raise InputError("--input-names and --output-names must all differ. Rename one.")
    routes = route(observed, known, elements or offered_to(policy), policy.observation_space)
    tensors = {name: Tensor((BATCH, len(each))) for name, each in routes.items()}
    tensors[action] = action_tensor(policy)
    if like:
        for name, theirs in like.tensors.items():
            if name in tensors and (outputs if name == action else inputs) is not None:
                tensors[name] = _matched(tensors[name], theirs)
    tensors |= {each.input: Tensor(each.shape) for each in states}
    sizes = {name: len(each) for name, each in routes.items()}
    return Signature(sizes, action, states, tensors, sum(routes.values(), ()))


def action_tensor(policy: NetworkPolicy) -> Tensor:
    is_box = isinstance(policy.actions, BoxActions)
    shape = (policy.actions.family.size,) if is_box or policy.action_space.shape else ()
    return Tensor((BATCH, *shape), "float32" if is_box else "int64")


def carried(signature: Signature, state_size: int) -> list[StateTensor]:
    """The tensors that hold the policy's state, in order. Any others pass through unchanged."""
    found: list[StateTensor] = []
    while sum(each.size for each in found) < state_size:
        found.append(signature.states[len(found)])
    return found


def state_shapes(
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


def _matched(ours: Tensor, theirs: Tensor) -> Tensor:
    """`theirs`, as far as reshaping and a cast that loses nothing can give it."""
    if ours.size != theirs.size:
        return ours
    casts = {"float32": "float64", "int64": "int32"}[ours.dtype] == theirs.dtype
    return Tensor(theirs.shape, theirs.dtype if casts else ours.dtype)

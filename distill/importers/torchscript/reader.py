"""TorchScript files, as Isaac Lab, legged_gym, rsl_rl and Unitree export them.

The network comes from the text of `forward`: class names and the order of modules prove nothing.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.importers.chain import Chain, NotAChain
from distill.importers.chain_policy import ChainPolicy
from distill.importers.mlp import USE_A_FUNCTION
from distill.importers.policy_file import Options, PolicyFile
from distill.importers.rsl_rl.exported import read_run_settings
from distill.importers.torchscript.graph import Graph, GraphPolicy
from distill.importers.torchscript.interpreter import Interpreter
from distill.importers.torchscript.layers import SIZES_DIFFER
from distill.importers.torchscript.program import OverLimit, Program
from distill.importers.torchscript.values import Step, StoredTensor, Variable
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import ask_about_actions
from distill.policies.policy import Policy
from distill.policies.signature import BATCH, Gives, Signature, Tensor
from distill.settings.schema import MAX_SIZE

NAME = "TorchScript"

_REMEDY = f"Export it to ONNX. Or: {USE_A_FUNCTION[0].lower()}{USE_A_FUNCTION[1:]}"
_BATCH_SHAPES = ((1,), (), (1, 1))  # of one observation, the most usual first
_INPUTS = "inputs"  # the key of --assume that gives the observation's size
_STATE_INPUTS = f"If you know it, add --assume {_INPUTS}=N"
_BRANCHING = {
    "pick": "it picks out or reorders values",
    "join": "it joins tensors, as for an estimator or a second branch",
    "combine": "it combines two results, as a skip connection or a normalisation does",
}


class TracedCall(NamedTuple):
    steps: tuple[Step, ...]
    state: list[StoredTensor]  # the buffers that hold its cell's state
    inputs: int
    as_eval: bool  # it was saved in training mode, and is a chain only after eval()


def recognises(file: PolicyFile) -> bool:
    return {"data.pkl", "constants.pkl"} <= file.members or _is_before_1_3(file)


def read(file: PolicyFile, options: Options) -> Policy:
    try:
        if _is_before_1_3(file):
            raise NotAChain("torch 1.2 or older saved it, so load it in torch and save it again")
        program = Program(file)
        trace = _trace(program, _stated_inputs(options.assumptions))
        run = read_run_settings(file.path, options.assumptions)
        policy = _policy(program, trace, run.clip_actions)
        ask_about_actions(options.assumptions)
        _check_first_state(program, trace.state, options.assumptions)
    except NotAChain as reason:
        raise InputError(
            f"{file.path} is TorchScript that distill cannot read: {reason}. {_REMEDY}"
        ) from None
    if trace.as_eval:
        options.assumptions.note(
            "mode",
            "eval",
            f"{file.path} was saved in training mode, in which it acts otherwise. "
            "It is taken to be used after eval().",
            ["eval"],
        )
    policy.format, policy.files = "torchscript", [str(file.path), *run.files]
    policy.signature = _signature(policy, trace)
    policy.facts["module"] = program.root.kind.rpartition(".")[2]
    if trace.state:
        names = " and ".join(stored.name for stored in trace.state)
        policy.remarks.append(f"its memory, in {names}, is zero at each episode's start")
    if trace.steps[-1].name == "softmax":
        policy.remarks.append("its outputs are the probabilities of discrete actions")
    return policy


def graph_in(path: Path, inputs: int) -> Graph:
    """What a file with no memory computes. Raises NotAChain if that cannot be followed."""
    program = Program(PolicyFile(path))
    return Graph(program, _trace(program, inputs).steps)


def _signature(policy: Policy, trace: TracedCall) -> Signature:
    last, action = trace.steps[-1], Tensor((BATCH, flat_size(policy.action_space)))
    gives: Gives = ""
    if last.name == "argmax":
        action = Tensor((BATCH, 1) if any(last.arguments) else (BATCH,), "int64")
    elif last.name == "softmax":
        gives = "log_probabilities" if last.arguments else "probabilities"
    return Signature(
        {"obs": trace.inputs},
        "action",
        tensors={"obs": Tensor((BATCH, trace.inputs)), "action": action},
        format="torchscript",
        gives=gives,
    )


def _is_before_1_3(file: PolicyFile) -> bool:
    return {"model.json", "version"} <= file.members and any(
        name.endswith(".py") for name in file.members
    )


def _stated_inputs(assumptions: Assumptions) -> int | None:
    stated = assumptions.lookup(_INPUTS)
    if stated is None:
        return None
    if not (stated.isdecimal() and len(stated) < 10 and 0 < int(stated) <= MAX_SIZE):
        raise InputError(f"--assume {_INPUTS} takes a number up to {MAX_SIZE:,}, not {stated!r}.")
    return int(stated)


def _policy(program: Program, trace: TracedCall, clip: float) -> ChainPolicy | GraphPolicy:
    """distill's own network if it is a chain, since that is faster and can be exported."""
    try:
        chain = _fold(program, trace.steps)
        chain.clip(-clip, clip)
        return ChainPolicy(chain)
    except OverLimit:
        raise
    except NotAChain as reason:
        if trace.state:
            raise
        return GraphPolicy(Graph(program, trace.steps), trace.inputs, clip, str(reason))


def _trace(program: Program, inputs: int | None) -> TracedCall:
    """Follow `forward`. No file gives its input's shape, so try each that could fit its weights."""
    kind = program.root.kind
    if any(f"{kind}.__forward_{each}__" in program.class_values for each in ("hooks", "pre_hooks")):
        raise NotAChain("it has hooks around forward")
    forward = program.functions.get(f"{kind}.forward")
    if forward is None:
        raise NotAChain("it has no method forward")
    count = len(forward.args.args) - len(forward.args.defaults) - 1
    if count > 1:
        raise NotAChain(f"its forward takes {count} inputs, not the observation alone")
    furthest, reason = -1, NotAChain("it has no weights")
    # With no matrix it fails, but names the layer that it has.
    widths = [inputs] if inputs else program.widths() or [1]
    for shape in ((*batch, width) for batch in _BATCH_SHAPES for width in widths):
        for as_eval in (False, True):
            program.spend("computed values", shape[-1])
            interpreter = Interpreter(program, as_eval)
            try:
                result = interpreter.call(f"{kind}.forward", program.root, Variable.of((), shape))
                steps = _only(result).path()
                state = interpreter.operators.state.check(steps)
            except OverLimit:
                raise
            except NotAChain as error:
                # A wrong shape fails early, so the attempt that got furthest has the true reason.
                if interpreter.progress > furthest:
                    furthest, reason = interpreter.progress, error
            else:
                if inputs is None:
                    _refuse_if_sliced(program, shape, as_eval)
                return TracedCall(steps, state, shape[-1], as_eval)
            if not interpreter.saw_training:
                break
    if str(reason) == SIZES_DIFFER and inputs is None:
        raise NotAChain(f"{reason}, at any number of inputs that distill tried. {_STATE_INPUTS}")
    raise reason


def _refuse_if_sliced(program: Program, shape: tuple[int, ...], as_eval: bool) -> None:
    """Code that also runs on a longer observation does not show how many inputs it takes."""
    longer = Variable.of((), (*shape[:-1], shape[-1] + 1))
    try:
        Interpreter(program, as_eval).call(f"{program.root.kind}.forward", program.root, longer)
    except NotAChain:
        return
    raise NotAChain(f"it uses only part of its inputs, so their number is open. {_STATE_INPUTS}")


def _only(result: object) -> Variable:
    match result:
        case Variable():
            return result
        case [Variable() as only]:
            return only
        case list():
            raise NotAChain(f"its forward gives {len(result)} results, not the action alone")
    raise NotAChain("its forward gives no tensor that depends on the observation")


def _fold(program: Program, steps: tuple[Step, ...]) -> Chain:
    chain = Chain()
    for step in steps:
        if step.name in ("softmax", "argmax"):
            if not chain.gives_choice:
                chain.choose()
        elif chain.gives_choice:
            raise NotAChain("it goes on computing after its argmax or softmax")
        elif step.name in _BRANCHING:
            raise NotAChain(_BRANCHING[step.name])
        elif step.name in ("function", "power", "sum"):
            raise NotAChain("it normalises values, or applies a function that is no activation")
        else:
            arrays = step.arguments[0].values() if step.name == "recur" else step.arguments
            size = sum(map(np.size, arrays))
            if chain.ends_in_a_layer and step.name in ("linear", "recur", "keep_first"):
                size += chain.layers[-1].weight.size  # which is computed anew
            program.spend("weights", size)
            getattr(chain, step.name)(*step.arguments)
    # ChainPolicy would read σ from unused outputs as Brax does, which torch's libraries do not.
    chain.second_half = None
    return chain


def _check_first_state(
    program: Program, state: list[StoredTensor], assumptions: Assumptions
) -> None:
    """distill starts each episode from a state of zeros, so see that the file does too."""
    doubts = {
        each: f"it was saved with values in {each.name}" for each in state if each.array.any()
    }
    for name in ("reset", "reset_memory"):
        method = f"{program.root.kind}.{name}"
        if not state or method not in program.functions:
            continue
        interpreter = Interpreter(program)
        try:
            interpreter.call(method, program.root)
            written = interpreter.operators.state.written
            numbers = interpreter.operators.arithmetic.numbers
            first = {each: numbers(written[each]) for each in state if each in written}
        except (NotAChain, TypeError):
            doubts |= dict.fromkeys(state, f"distill cannot follow its {name}")
            continue
        if any(values.any() for values in first.values()):
            raise NotAChain(f"its {name} starts an episode from a state that is not zero")
        doubts = {each: doubt for each, doubt in doubts.items() if each not in first}
    if doubts:
        assumptions.guess(
            "initial_state",
            "zero",
            f"{program.file.path} does not show what its memory holds at an episode's start: "
            f"{next(iter(doubts.values()))}. It is taken to hold zeros.",
            ["zero"],
        )

"""A program as an ONNX model: the graph's inputs, outputs and metadata."""

import json

import msgspec

from distill.envs.spaces import flat_size, outline
from distill.export.graph_emitters import GraphTarget
from distill.export.interface import SCORES, Output
from distill.export.onnx.names import action_tensor, carried
from distill.export.onnx.writing import LOWEST_OPSET, serialised
from distill.export.program import Program
from distill.names import names_of
from distill.policies.actions import BoxActions
from distill.policies.file import describe_source
from distill.policies.fitting import NORMALIZED
from distill.policies.network_policy import NetworkPolicy
from distill.policies.signature import BATCH, Signature, StateTensor, Tensor


def lowest_opset(policy: NetworkPolicy, int8: bool) -> int:
    if isinstance(policy.actions, BoxActions) and policy.actions.space.dtype.kind != "f":
        return 11  # for Round
    return 10 if int8 else LOWEST_OPSET  # for MatMulInteger


def to_onnx(program: Program, signature: Signature) -> bytes:
    target, policy, tensors = GraphTarget(), program.policy, signature.tensors
    states = carried(signature, policy.state_size)
    if states:
        target.state = target.joined([_rows(target, s.input, Tensor(s.shape)) for s in states])
    x = target.joined([_rows(target, name, tensors[name]) for name in signature.observations])
    y, given = target.emit(program.file_operations, x), action_tensor(policy)
    if program.interface.output in SCORES:
        given = Tensor((BATCH, flat_size(policy.action_space)))
    y, outputs = _converted(target, y, given, tensors[signature.action]), {}
    for name in (signature.action, *signature.others.sampled):
        outputs[target.node("Identity", y, out=name)] = tensors[signature.action]
    if states:
        _give_states(target, states, policy.state_size)
    for each in signature.states[len(states) :]:
        target.node("Identity", each.input, out=each.output)
    outputs |= {each.output: tensors[each.input] for each in signature.states}
    return serialised(target, signature, outputs, _own_keys(program, signature))


def _own_keys(program: Program, signature: Signature) -> dict[str, str]:
    """With these, distill can play the file as it plays the policy."""
    policy, names = program.policy, names_of(program.policy.observation_space)
    return {
        "env": program.env or "",
        "observations": outline(policy.observation_space),
        "observes": ",".join(program.input_words or ()),
        "observation_names": ",".join(names[i] for i in program.interface.elements if names),
        "all_observation_names": ",".join(names),  # of the environment's, which `observes` uses
        "action_names": ",".join(names_of(policy.action_space)),
        "actions": NORMALIZED if program.interface.output is Output.NORMALIZED else "",
        "cases": ",".join(policy.cases),  # the last inputs give one of these, one-hot
        "source": json.dumps(program.shareable(describe_source(policy.source))),
        "assumptions": json.dumps(program.shareable(policy.assumptions.describe())),
        "sensors": msgspec.json.encode(policy.sensors).decode(),
        "guesses": "\n".join(program.guesses),
        "states": json.dumps({each.input: each.output for each in signature.states}),
    }


def _rows(target: GraphTarget, name: str, tensor: Tensor) -> str:
    return _converted(target, name, tensor, Tensor((BATCH, tensor.size)))


def _converted(target: GraphTarget, x: str, before: Tensor, after: Tensor) -> str:
    """The same rows in another shape and type. The batch need not be the first axis."""
    if before.shape != after.shape:
        order, back = _batch_first(before), _batch_first(after)
        if order != sorted(order):
            x = target.node("Transpose", x, perm=order)
        x = target.node(
            "Reshape", x, [-1 if after.shape[i] == BATCH else after.shape[i] for i in back]
        )
        if back != sorted(back):
            x = target.node("Transpose", x, perm=[back.index(i) for i in range(len(back))])
    return x if before.dtype == after.dtype else target.node("Cast", x, to=after.dtype)


def _batch_first(tensor: Tensor) -> list[int]:
    return sorted(range(len(tensor.shape)), key=lambda axis: tensor.shape[axis] != BATCH)


def _give_states(target: GraphTarget, states: list[StateTensor], used: int) -> None:
    """Any room that the policy's state does not use passes through."""
    flat, start, room = target.state_after(), 0, sum(each.size for each in states)
    if room > used:
        flat = target.joined([flat, target.slice(target.state, used, room)])
    for state in states:
        rows = target.slice(flat, start, start + state.size)
        start += state.size
        shaped = _converted(target, rows, Tensor((BATCH, state.size)), Tensor(state.shape))
        target.node("Identity", shaped, out=state.output)

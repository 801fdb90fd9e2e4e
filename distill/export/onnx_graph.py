"""A program as an ONNX model: the graph's inputs, outputs and metadata."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from distill.envs.spaces import outline
from distill.export.onnx_emitters import OnnxTarget
from distill.export.onnx_names import carried
from distill.export.program import Program
from distill.policies.file import describe_source
from distill.policies.signature import BATCH, Signature, StateTensor

_OPSET, _IR_VERSION = 17, 8


def to_onnx(program: Program, signature: Signature) -> bytes:
    target, policy = OnnxTarget(), program.policy
    onnx, helper = target.onnx, target.onnx.helper

    def tensor(name: str, shape: Sequence[int | str], kind: str = "FLOAT") -> Any:
        return helper.make_tensor_value_info(name, getattr(onnx.TensorProto, kind), shape)

    states = carried(signature, policy.state_size)
    if states:
        target.state = _joined(target, [_flat(target, each) for each in states])
    action = target.emit(program.operations, _joined(target, list(signature.observations)))
    target.node("Identity", action, out=signature.action)
    if states:
        _give_states(target, states)
    for each in signature.states[len(states) :]:
        target.node("Identity", each.input, out=each.output)

    shape: list[int | str] = [BATCH] if program.is_discrete else [BATCH, program.action_size]
    inputs = [tensor(name, [BATCH, size]) for name, size in signature.observations.items()]
    inputs += [tensor(each.input, each.shape) for each in signature.states]
    outputs = [tensor(signature.action, shape, "FLOAT" if program.is_box else "INT64")]
    outputs += [tensor(each.output, each.shape) for each in signature.states]
    model = helper.make_model(
        helper.make_graph(target.nodes, "policy", inputs, outputs, target.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="distill",
    )
    metadata = {  # with which distill can play the file as it plays the policy
        "env": policy.env,
        "observations": outline(policy.observation_space),
        "observes": ",".join(policy.view_words or ()),
        "source": json.dumps(describe_source(policy.source)),
        "assumptions": json.dumps(policy.assumptions.describe()),
        "sensors": msgspec.json.encode(policy.sensors).decode(),
        "guesses": "\n".join(program.guesses),
        "states": json.dumps({each.input: each.output for each in signature.states}),
    }
    helper.set_model_props(model, {key: value for key, value in metadata.items() if value})
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def _joined(target: OnnxTarget, parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else target.node("Concat", *parts, axis=1)


def _flat(target: OnnxTarget, state: StateTensor) -> str:
    if state.shape[0] == BATCH:
        return state.input
    return target.node("Flatten", target.node("Transpose", state.input, perm=[1, 0, 2]))


def _give_states(target: OnnxTarget, states: list[StateTensor]) -> None:
    parts = [part for _, part in sorted(target.next_state.items())]
    flat, start = target.valid_or(_joined(target, parts), 0.0), 0
    for state in states:
        bounds = [start], [start := start + state.size], [1]
        if state.shape[0] == BATCH:
            target.node("Slice", flat, *bounds, out=state.output)
        else:
            layers, _, width = state.shape
            rows = target.node("Reshape", target.node("Slice", flat, *bounds), [-1, layers, width])
            target.node("Transpose", rows, perm=[1, 0, 2], out=state.output)

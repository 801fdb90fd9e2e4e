"""A program as an ONNX model: the graph's inputs, outputs and metadata."""

import json
from typing import Any

import msgspec
import numpy as np

from distill.envs.spaces import outline
from distill.export.onnx_emitters import OnnxTarget
from distill.export.onnx_names import carried, signature_for
from distill.export.onnx_routing import observed_words, places_in
from distill.export.program import Program
from distill.names import names_of
from distill.policies.file import describe_source
from distill.policies.network_policy import NetworkPolicy
from distill.policies.signature import BATCH, Signature, StateTensor, Tensor

_OPSET, _IR_VERSION = 17, 8


def to_onnx(program: Program, signature: Signature) -> bytes:
    target, policy = OnnxTarget(), program.policy
    onnx, helper = target.onnx, target.onnx.helper

    def declared(name: str, tensor: Tensor) -> Any:
        return helper.make_tensor_value_info(name, _kind(target, tensor), tensor.shape)

    states = carried(signature, policy.state_size)
    if states:
        target.state = _joined(target, [_flat(target, each) for each in states])
    action = target.emit(program.operations, _observation(target, signature, policy))
    own = signature_for(policy).tensors["action"]
    action = _converted(target, action, own, signature.tensors[signature.action])
    target.node("Identity", action, out=signature.action)
    if states:
        _give_states(target, states)
    for each in signature.states[len(states) :]:
        target.node("Identity", each.input, out=each.output)

    inputs = [declared(name, signature.tensors[name]) for name in signature.input_names]
    outputs = [declared(signature.action, signature.tensors[signature.action])]
    outputs += [declared(each.output, Tensor(each.shape)) for each in signature.states]
    model = helper.make_model(
        helper.make_graph(target.nodes, "policy", inputs, outputs, target.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="distill",
    )
    names = names_of(policy.observation_space)
    metadata = {  # with which distill can play the file as it plays the policy
        "env": program.env,
        "observations": outline(policy.observation_space),
        "observes": ",".join(observed_words(signature, policy) or ()),
        "observation_names": ",".join(names[i] for i in signature.elements if names),
        "all_observation_names": ",".join(names),  # of the environment's, which `observes` uses
        "action_names": ",".join(names_of(policy.action_space)),
        "cases": ",".join(policy.cases),  # the last inputs give one of these, one-hot
        "source": json.dumps(program.shareable(describe_source(policy.source))),
        "assumptions": json.dumps(program.shareable(policy.assumptions.describe())),
        "sensors": msgspec.json.encode(policy.sensors).decode(),
        "guesses": "\n".join(program.guesses),
        "states": json.dumps({each.input: each.output for each in signature.states}),
    }
    helper.set_model_props(model, {key: value for key, value in metadata.items() if value})
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def _observation(target: OnnxTarget, signature: Signature, policy: NetworkPolicy) -> str:
    """The policy's inputs, in its own order."""
    parts = [
        _converted(target, name, signature.tensors[name], Tensor((BATCH, size)))
        for name, size in signature.observations.items()
    ]
    joined, places = _joined(target, parts), places_in(signature, policy)
    is_in_order = places == list(range(len(signature.elements)))
    return joined if is_in_order else target.node("Gather", joined, places, axis=1)


def _converted(target: OnnxTarget, x: str, before: Tensor, after: Tensor) -> str:
    if before.shape != after.shape:
        x = target.node("Reshape", x, [-1 if dim == BATCH else dim for dim in after.shape])
    return x if before.dtype == after.dtype else target.node("Cast", x, to=_kind(target, after))


def _kind(target: OnnxTarget, tensor: Tensor) -> int:
    return int(target.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)))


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
        bounds = [start], [start + state.size], [1]
        start += state.size
        if state.shape[0] == BATCH:
            target.node("Slice", flat, *bounds, out=state.output)
        else:
            layers, _, width = state.shape
            rows = target.node("Reshape", target.node("Slice", flat, *bounds), [-1, layers, width])
            target.node("Transpose", rows, perm=[1, 0, 2], out=state.output)

"""A program as an ONNX model: the graph's inputs, outputs and metadata."""

import json
from typing import Any

import msgspec

from distill.envs.spaces import outline
from distill.export.onnx_emitters import OnnxTarget
from distill.export.program import Program
from distill.policies.file import describe_source

_OPSET, _IR_VERSION = 17, 8


def to_onnx(program: Program) -> bytes:
    target, policy = OnnxTarget(), program.policy
    onnx, helper = target.onnx, target.onnx.helper

    def batch(name: str, *shape: int, kind: str = "FLOAT") -> Any:
        element = getattr(onnx.TensorProto, kind)
        return helper.make_tensor_value_info(name, element, ["batch", *shape])

    target.node("Identity", target.emit(program.operations, "obs"), out="action")
    shape = () if program.is_discrete else (program.action_size,)
    inputs = [batch("obs", policy.observed)]
    outputs = [batch("action", *shape, kind="FLOAT" if program.is_box else "INT64")]
    if policy.state_size:
        parts = (part for _, part in sorted(target.next_state.items()))
        target.valid_or(target.node("Concat", *parts, axis=1), 0.0, out="state_out")
        inputs.append(batch("state_in", policy.state_size))
        outputs.append(batch("state_out", policy.state_size))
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
    }
    helper.set_model_props(model, {key: value for key, value in metadata.items() if value})
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())

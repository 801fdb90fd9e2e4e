"""A whole controller as an ONNX file, and running that file."""

import json

import numpy as np

from distill.arrays import Array, Floats
from distill.export.controller.graph_emitters import POSITIONS, VELOCITIES, ControllerGraph
from distill.export.controller.program import ControllerProgram
from distill.export.onnx.runner import Session
from distill.export.onnx.writing import serialised
from distill.export.program import Program
from distill.export.timing import microseconds_per_call
from distill.policies.signature import BATCH, OtherOutputs, Signature, StateTensor, Tensor

_STATE_IN, _STATE_OUT = "state_in", "state_out"
_ABOUT = (
    "A robot's whole controller, exported by distill. Call it distill.control_hz times a second. "
    "state_in is all zeros at the start, and then the last state_out. Units are radians, metres "
    "and seconds, and joints are in the order of distill.joint_names. Each motor applies "
    "kp * (target_position - position) + kd * (target_velocity - velocity), within its limit."
)


def controller_signature(controller: ControllerProgram, network_state: int) -> Signature:
    sizes = {each.name: each.size for each in controller.fields}
    state = StateTensor(_STATE_IN, _STATE_OUT, (BATCH, controller.state_size + network_state))
    every = sizes | {_STATE_IN: state.size, POSITIONS: len(controller.joints)}
    tensors = {name: Tensor((BATCH, size)) for name, size in every.items()}
    outputs = OtherOutputs(order=(POSITIONS, VELOCITIES, _STATE_OUT))
    return Signature(sizes, POSITIONS, (state,), tensors, others=outputs)


class OnnxController:
    name = "the controller in ONNX Runtime"

    def __init__(
        self, controller: ControllerProgram, program: Program, signature: Signature
    ) -> None:
        graph, targets, state = (
            ControllerGraph(),
            signature.tensors[POSITIONS],
            signature.tensors[_STATE_IN],
        )
        graph.node("Identity", graph.whole(controller, program, _STATE_IN), out=_STATE_OUT)
        outputs = {POSITIONS: targets, VELOCITIES: targets, _STATE_OUT: state}
        self.model = serialised(graph, signature, outputs, _own_keys(controller, program), _ABOUT)
        self.session, self.state_size = Session(self.model, signature), state.size
        self._sizes = signature.observations
        self._shapes = {name: tensor.shape for name, tensor in outputs.items()}

    def control(self, readings: Floats, state: Floats) -> tuple[Floats, Floats]:
        positions, velocities, state = self.session.run(self._rows(readings, state), self._shapes)
        return np.hstack([positions, velocities]), state

    def microseconds(self, readings: Floats) -> float:
        (feed,) = self.session.feeds(self._rows(readings[:1], np.zeros((1, self.state_size))))
        return microseconds_per_call(lambda: self.session.session.run(None, feed))

    def _rows(self, readings: Floats, state: Array) -> dict[str, Array]:
        fields = np.hsplit(readings, np.cumsum(list(self._sizes.values()))[:-1])
        return dict(zip(self._sizes, fields, strict=True)) | {_STATE_IN: state}


def _own_keys(controller: ControllerProgram, program: Program) -> dict[str, str]:
    """Lists are JSON, since a joint's name may hold any character."""
    arrays = controller.constants | {"filter_weights": controller.filter_weights}
    if controller.passive_damping.any():
        arrays["passive_damping"] = controller.passive_damping.astype(np.float32)
    return {
        "env": program.env or "",
        "control_hz": f"{controller.control_hz:.9g}",
        "joint_names": json.dumps(controller.joints),
        **{name: f"[{', '.join(map(str, each))}]" for name, each in arrays.items() if len(each)},
        "inputs": json.dumps({each.name: each.meaning for each in controller.fields}),
        "cases": ",".join(program.policy.cases),
        "guesses": "\n".join(program.guesses),
    }

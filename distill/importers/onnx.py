"""ONNX files, run by ONNX Runtime."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from distill.arrays import Array, Floats, Tree
from distill.envs.source import EnvSource
from distill.envs.spaces import MAX_SIZE
from distill.errors import InputError
from distill.extras import require
from distill.importers.mlp import USE_A_FUNCTION, unbounded
from distill.importers.reading import reading
from distill.policies.actions import FIXED_SIGMA, Actions, BoxActions, actions_for
from distill.policies.policy import Policy

_STATE_IN, _STATE_OUT = "state_in", "state_out"
_INPUT_TYPES = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2"}
_WEIGHTED = ("Gemm", "MatMul", "MatMulInteger", "Conv", "GRU", "LSTM")


class OnnxPolicy(Policy):
    format = "onnx"
    knows_spaces = False

    def __init__(self, path: Path) -> None:
        onnx, runtime = (require(name, "onnx", "reading ONNX") for name in ("onnx", "onnxruntime"))
        with reading(path, "an ONNX model"):
            model = onnx.load(path, format="protobuf", load_external_data=False)
            if any(node.op_type == "Loop" for node in model.graph.node):
                raise InputError(f"{path} has a loop, which might never end. {USE_A_FUNCTION}")
            options = runtime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 4
            self.session = runtime.InferenceSession(
                path, options, ["CPUExecutionProvider"], enable_fallback=0
            )
            self._read_signature(path)
            example = self._run(np.zeros((1, self.size), np.float32), self.initial_state(1))[0]
        self.outputs, self.gives_integers = example.shape[1], example.dtype.kind in "iub"
        env = {entry.key: entry.value for entry in model.metadata_props}.get("env")
        # Until it meets an environment, its output is given as it is.
        whole = np.iinfo(np.int32)
        raw = Box(whole.min, whole.max, self.action_shape, np.int64)
        actions = BoxActions.unscaled(raw if self.gives_integers else unbounded(self.outputs))
        super().__init__(unbounded(self.size), actions, EnvSource(env) if env else None)
        if len(self.input_shape) > 1:
            self.observation_space = Box(-np.inf, np.inf, self.input_shape, np.float32)
        self._parameters = _count_parameters(model.graph, self.output_name)
        self.operators = sorted({node.op_type for node in model.graph.node})
        entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
        external = {str(path.parent / entry.value) for entry in entries if entry.key == "location"}
        self.files = [str(path), *sorted(external)]
        self.assumed = [
            f"it takes raw observations, and its output {self.output_name!r} is the action",
            f"it gives only actions, so it teaches continuous ones with σ = {FIXED_SIGMA}",
        ]

    @property
    def parameters(self) -> int:
        return self._parameters

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        outputs, state = self._run(observations, state)
        space = self.action_space
        if isinstance(space, Discrete) and self.outputs > 1:  # logits or Q-values
            outputs = outputs.argmax(1) + space.start
        return self.actions.centred_on(outputs.reshape(len(outputs), *(space.shape or ()))), state

    def details(self) -> Tree:
        return {"operators": ", ".join(self.operators), "batch": self.batch or "any"}

    def _actions_in(self, space: Space) -> Actions | None:
        actions = actions_for(space)
        are_scores = (
            isinstance(space, Discrete) and space.n == self.outputs and not self.gives_integers
        )
        return actions if actions.family.size == self.outputs or are_scores else None

    def _read_signature(self, path: Path) -> None:
        inputs = {each.name: each for each in self.session.get_inputs()}
        if (state := inputs.pop(_STATE_IN, None)) is not None:
            self.state_size = int(state.shape[-1])
        if len(inputs) != 1:
            raise InputError(
                f"{path} has the inputs {', '.join(inputs)}; distill can feed only one "
                f"observation, and {_STATE_IN}. {USE_A_FUNCTION}"
            )
        (self.input,) = inputs.values()
        self.has_batch_axis = len(shape := self.input.shape) > 1
        self.batch = (shape[0] if isinstance(shape[0], int) else None) if self.has_batch_axis else 1
        self.input_shape = tuple(map(int, shape[self.has_batch_axis :]))
        self.size = math.prod(self.input_shape)
        if (self.batch or 1) * (self.size + self.state_size) > MAX_SIZE:
            raise ValueError(f"its inputs pass the limit of {MAX_SIZE:,} numbers")
        outputs = [each for each in self.session.get_outputs() if each.name != _STATE_OUT]
        output = next((each for each in outputs if each.name in ("action", "actions")), outputs[0])
        self.output_name = output.name
        self.action_shape = tuple(n if isinstance(n, int) else 1 for n in output.shape[1:])

    def _run(self, observations: Floats, state: Floats) -> tuple[Array, Floats]:
        count, batch = len(observations), self.batch or len(observations)
        names = [self.output_name, *([_STATE_OUT] if self.state_size else [])]
        shape = (batch, *self.input_shape) if self.has_batch_axis else self.input_shape
        results = []
        for start in range(0, count, batch):
            rows = np.arange(start, start + batch) % count  # a fixed batch is filled with repeats
            feed = {
                self.input.name: observations[rows]
                .reshape(shape)
                .astype(_INPUT_TYPES[self.input.type])
            }
            if self.state_size:
                feed[_STATE_IN] = state[rows]
            results.append([out.reshape(batch, -1) for out in self.session.run(names, feed)])
        outputs, *states = (np.concatenate(each)[:count] for each in zip(*results, strict=True))
        return outputs, states[0] if states else state


def _count_parameters(graph: Any, output: str) -> int:
    """The weights and biases of the layers that `output` depends on."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    products = {node.output[0] for node in graph.node if node.op_type.startswith("MatMul")}
    needed, counted = {output}, set()
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            adds_bias = node.op_type == "Add" and products.intersection(node.input)
            if node.op_type in _WEIGHTED or adds_bias:
                counted.update(node.input)
    return sum(sizes.get(name, 0) for name in counted)

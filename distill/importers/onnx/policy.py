"""ONNX files, run by ONNX Runtime."""

import copy
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete

from distill.arrays import Array, Floats, Tree
from distill.envs.spaces import MAX_SIZE, flat_size, outline
from distill.errors import InputError
from distill.extras import require
from distill.files import reading
from distill.importers.mlp import USE_A_FUNCTION, unbounded
from distill.importers.onnx.graph import ModelGraph
from distill.importers.onnx.metadata import read_metadata, space_of
from distill.importers.onnx.outputs import choose_output, warn_about_output
from distill.policies import fitting
from distill.policies.actions import FIXED_SIGMA, Actions, BoxActions, actions_for
from distill.policies.assumptions import Assumptions
from distill.policies.policy import Policy
from distill.policies.sensors import Sensors
from distill.policies.view import describe_view, parse_view

_STATE_IN, _STATE_OUT = "state_in", "state_out"
_INPUT_TYPES = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2"}


class OnnxPolicy(Policy):
    format = "onnx"
    knows_spaces = False
    columns: Array | None = None  # the elements of an observation that the graph takes, if not all

    def __init__(self, path: Path, assumptions: Assumptions) -> None:
        onnx, runtime = (require(name, "onnx", "reading ONNX") for name in ("onnx", "onnxruntime"))
        with reading(path, "an ONNX model"):
            model = onnx.load(path, format="protobuf", load_external_data=False)
            graph = ModelGraph(model, onnx.shape_inference.infer_shapes)
            self.metadata = read_metadata(model)
            if graph.has_loop():
                raise InputError(f"{path} has a loop, which might never end. {USE_A_FUNCTION}")
            options = runtime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 4
            self.session = runtime.InferenceSession(
                path, options, ["CPUExecutionProvider"], enable_fallback=0
            )
            self._read_inputs(path)
            inputs = [each.name for each in self.session.get_inputs()]
            shapes = {each.name: each.shape for each in self.session.get_outputs()}
            shapes.pop(_STATE_OUT, None)
            self.output_name = choose_output(path, graph, inputs, list(shapes), assumptions)
            warn_about_output(path, graph, inputs, self.output_name, assumptions)
            example = self._probe()
            self.outputs, self.gives_integers = example.shape[1], example.dtype.kind in "iub"
            actions = self._raw_actions(shapes[self.output_name])
            super().__init__(self.input_space, actions, self.metadata.source)
            self.assumptions = assumptions
            self._apply_metadata()
        self._parameters = graph.parameters(self.output_name)
        self.operators = sorted({node.op_type for node in graph.nodes})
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

    def predict(
        self,
        observation: Any,
        state: Array | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Array, Array | None]:
        """As `Policy.predict`. A graph that takes some elements may be given only those."""
        policy = self
        if (
            self.size < flat_size(self.observation_space)
            and isinstance(observation, np.ndarray | list)
            and np.shape(observation)[-1:] == (self.size,)
            and (self.observation_space.shape or ())[-1:] != (self.size,)
        ):
            policy = copy.copy(self)
            policy.observation_space, policy.columns = self.input_space, None
        return Policy.predict(policy, observation, state, episode_start, deterministic)

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        if self.columns is not None:
            observations = observations.take(self.columns, axis=1)
        with reading(Path(self.files[0]), "an ONNX model that runs on every observation"):
            outputs, state = self._run(observations, state)
            space = self.action_space
            if isinstance(space, Discrete) and self.outputs > 1:  # logits or Q-values
                outputs = outputs.argmax(1) + space.start
            outputs = outputs.reshape(len(outputs), *(space.shape or ()))
        return fitting.centred_on(outputs, self.actions, self.assumptions), state

    def details(self) -> Tree:
        view = () if self.columns is None else tuple(self.columns.tolist())
        return {
            **({"observes": ",".join(describe_view(view, self.observation_space))} if view else {}),
            "output": self.output_name,
            "operators": ", ".join(self.operators),
            "batch": self.batch or "any",
        }

    def _apply_metadata(self) -> None:
        metadata, self.sensors = self.metadata, self.metadata.sensors
        for each in metadata.guesses:  # now part of the graph, so they can only be confirmed
            if each.key not in (fitting.OBSERVES, fitting.ACTIONS):
                self.assumptions.guess(each.key, each.value, each.reason, [each.value])
        has_keys = (metadata.observations or "").startswith("Dict")  # keys apply to any Dict
        self.assumptions.default(fitting.OBSERVES, metadata.observes if has_keys else None)
        if not metadata.is_distill_export:  # distill's exports give actions in the box's units
            fitting.ask_about_actions(self.assumptions)
        if metadata.observes and metadata.observations:
            space = space_of(metadata.observations)
            try:
                view = parse_view(metadata.observes, space, "its metadata `observes`") or ()
            except InputError as error:
                raise ValueError(error) from None
            if len(view) != self.size:
                raise ValueError(f"it observes {len(view)} numbers, and takes {self.size}")
            self.observation_space, self.columns = space, np.array(view)

    def _observe(self, space: Space) -> None:
        is_exported_space = flat_size(space) == flat_size(self.observation_space) and (
            outline(space) == self.metadata.observations
            or (self.columns is not None and not isinstance(space, Dict))
        )
        if is_exported_space and fitting.OBSERVES not in self.assumptions.given:
            self.observation_space = space
        elif view := fitting.view_in(space, self.size, self.assumptions):
            self.observation_space = space
            self.columns = None if view == tuple(range(flat_size(space))) else np.array(view)
        if len(self.sensors.noise) not in (0, flat_size(space)):  # it was for another space
            self.sensors = Sensors(delay=self.sensors.delay)

    def _actions_in(self, space: Space) -> Actions | None:
        actions = actions_for(space)
        if isinstance(space, Discrete) and space.n == self.outputs and not self.gives_integers:
            return actions  # the outputs are logits or Q-values
        return actions if actions.family.size == self.outputs else None

    def _raw_actions(self, output_shape: list[Any]) -> Actions:
        """The action map until an environment is known, which leaves the output unchanged."""
        if not self.gives_integers:
            return BoxActions.unscaled(unbounded(self.outputs))
        int32 = np.iinfo(np.int32)
        shape = tuple(n if isinstance(n, int) else 1 for n in output_shape[1:])
        shape = shape if math.prod(shape) == self.outputs else (self.outputs,)
        return BoxActions.unscaled(Box(int32.min, int32.max, shape, np.int64))

    def _read_inputs(self, path: Path) -> None:
        inputs = {each.name: each for each in self.session.get_inputs()}
        if (state := inputs.pop(_STATE_IN, None)) is not None:
            self.state_size = int(state.shape[-1])
        if len(inputs) != 1:
            raise InputError(
                f"{path} has the inputs {', '.join(inputs)}; distill can feed only one "
                f"observation, and {_STATE_IN}. {USE_A_FUNCTION}"
            )
        (self.input,) = inputs.values()
        if self.input.type not in _INPUT_TYPES:
            raise InputError(
                f"{path} takes a {self.input.type}; distill can feed only floats. {USE_A_FUNCTION}"
            )
        self.has_batch_axis = len(shape := self.input.shape) > 1
        self.batch = (shape[0] if isinstance(shape[0], int) else None) if self.has_batch_axis else 1
        self.input_shape = tuple(map(int, shape[self.has_batch_axis :]))
        self.size = math.prod(self.input_shape)
        if (self.batch or 1) * (self.size + self.state_size) > MAX_SIZE:
            raise ValueError(f"its inputs pass the limit of {MAX_SIZE:,} numbers")
        self.input_space = Box(-np.inf, np.inf, self.input_shape or (1,), np.float32)

    def _probe(self) -> Array:
        """An example output. Sets `batch` to 1 if a graph that claims any size fails on 3 rows."""
        zeros = np.zeros((3, self.size), np.float32)
        example = self._run(zeros[:1], self.initial_state(1))[0]
        if self.batch is None:
            with suppress(Exception):  # ONNX Runtime's errors have no common class
                if self._run(zeros, self.initial_state(3))[0][:1].shape == example.shape:
                    return example
            self.batch = 1
        return example

    def _run(self, observations: Floats, state: Floats) -> tuple[Array, Floats]:
        count, batch = len(observations), self.batch or len(observations)
        names = [self.output_name, *([_STATE_OUT] if self.state_size else [])]
        shape = (batch, *self.input_shape) if self.has_batch_axis else self.input_shape
        results = []
        for start in range(0, count, batch):
            rows = np.arange(start, start + batch) % count  # a fixed batch is filled with repeats
            inputs = observations[rows].reshape(shape).astype(_INPUT_TYPES[self.input.type])
            feed = {self.input.name: inputs}
            if self.state_size:
                feed[_STATE_IN] = state[rows]
            results.append([out.reshape(batch, -1) for out in self.session.run(names, feed)])
        outputs, *states = (np.concatenate(each)[:count] for each in zip(*results, strict=True))
        return outputs, states[0] if states else state

"""An ONNX graph as a policy, run by ONNX Runtime."""

import copy
import math
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.base import HasSpaces
from distill.envs.spaces import as_indices, flat_size, outline, with_indices
from distill.errors import InputError
from distill.files import interpreting
from distill.importers.mlp import unbounded
from distill.importers.onnx.graph import ModelGraph
from distill.importers.onnx.metadata import Metadata, space_of
from distill.importers.onnx.runtime import Runtime
from distill.importers.rsl_rl.exported import RunSettings, read_run_settings
from distill.maths.distributions import Categorical
from distill.names import named
from distill.policies import fitting, scores
from distill.policies.actions import Actions, BoxActions, actions_for
from distill.policies.assumptions import Assumptions, as_flags
from distill.policies.masks import MASKS
from distill.policies.policy import Policy
from distill.policies.sensors import Sensors
from distill.policies.view import describe_view, members, parse_view

_LAYOUT, _LAYOUTS = "layout", ("transposed", "unchanged")


class OnnxPolicy(Policy):
    format = "onnx"
    knows_spaces = False
    gives_only_actions = True
    columns: Array | None = None  # the elements of an observation that the graph takes, in order
    takes_indices = False  # of discrete observations, which distill otherwise holds one-hot
    why_no_chain = "that network does not fit the environment's spaces"  # or the reader's reason

    def __init__(
        self, path: Path, graph: ModelGraph, metadata: Metadata, assumptions: Assumptions
    ) -> None:
        self.runtime = runtime = Runtime(path, graph, metadata.states, assumptions)
        self.recorded, self.size, self.state_size = metadata, runtime.size, runtime.state_size
        self.outputs = runtime.example.shape[1]
        self.gives_integers = runtime.example.dtype.kind in "iub"
        boxes: dict[str, Space] = {
            each.name: _box(each.shape or (1,)) for each in runtime.observations
        }
        self.input_space = Dict(boxes) if len(boxes) > 1 else boxes[runtime.observations[0].name]
        super().__init__(self.input_space, self._raw_actions(), metadata.source)
        self.assumptions = assumptions
        if len(boxes) > 1:
            spans = {key[1:]: span for key, _, span in members(self.input_space)}
            self.columns = np.concatenate([spans[name] for name in boxes])
            assumptions.default(fitting.OBSERVES, ",".join(boxes))
        if self.takes_images:
            assumptions.lookup(_LAYOUT, _LAYOUTS)
        self._apply_metadata()
        run = RunSettings() if metadata.is_distill_export else read_run_settings(path, assumptions)
        self.clip = run.clip_actions
        self._parameters = graph.parameters(runtime.output)
        self.operators = sorted({node.op_type for node in graph.nodes})
        self.graph_files = [path, *(path.parent / name for name in graph.external_files())]
        self.files = [*map(str, self.graph_files), *run.files]
        self.remarks = [  # these hold for its network too
            f"it takes raw observations, and its output {runtime.output!r} is the action",
            *(f"its action does not depend on the input {name!r}" for name in runtime.unused),
        ]
        if runtime.masks:
            reason = (
                f"{path} takes action masks, in {runtime.masks[0]!r}, and no environment "
                "gives it any. Every action is taken to be always allowed."
            )
            assumptions.guess(MASKS, "none", reason, ["none"])

    @property
    def kind(self) -> str:
        return f"an ONNX graph that is no plain chain of layers ({self.why_no_chain})"

    @property
    def parameters(self) -> int:
        return self._parameters

    @property
    def takes_images(self) -> bool:
        return any(len(port.shape) == 3 for port in self.runtime.observations)

    def predict(
        self,
        observation: Any,
        state: Array | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        case: Any = None,
        action_masks: Any = None,
    ) -> tuple[Array, Array | None]:
        """As `Policy.predict`. A graph that takes some elements may be given only those."""
        policy = self
        if (
            self.size < flat_size(self.observation_space)
            and action_masks is None
            and not self.takes_indices
            and isinstance(observation, np.ndarray | list)
            and np.shape(observation)[-1:] == (self.size,)
            and (self.observation_space.shape or ())[-1:] != (self.size,)
        ):
            policy = copy.copy(self)
            policy.observation_space, policy.columns = unbounded(self.size), None
        arguments = observation, state, episode_start, deterministic
        return Policy.predict(policy, *arguments, case=case, action_masks=action_masks)

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        return self.forward_with_masks(observations, state, None, rng)

    def forward_with_masks(
        self,
        observations: Floats,
        state: Floats,
        masks: Flags | None,
        rng: np.random.Generator | None,
    ) -> tuple[Floats, Floats]:
        if self.takes_indices:
            observations = as_indices(self.observation_space, observations)
        if self.columns is not None:
            observations = observations.take(self.columns, axis=1)
        with interpreting(Path(self.files[0]), "an ONNX model that fails on some observations"):
            outputs, state = self.runtime.run(observations, state, masks=masks)
            if self.clip < np.inf:
                outputs = outputs.clip(-self.clip, self.clip)
            family = self.actions.family
            if isinstance(family, Categorical) and self.outputs != family.size:
                return scores.distribution_of(outputs, family, self.assumptions), state
            outputs = outputs.reshape(len(outputs), *(self.action_space.shape or ()))
        return fitting.centred_on(outputs, self.actions, self.assumptions), state

    @property
    def facts(self) -> Tree:
        """What the graph takes and gives."""
        runtime = self.runtime
        states = [f"{port.name} → {runtime.pairs[port.name]}" for port in runtime.states]
        return {
            "inputs": [port.name for port in runtime.observations],
            **({"state": states} if states else {}),
            "output": runtime.output,
            "operators": ", ".join(self.operators),
            "batch": runtime.batch or "any",
        }

    def details(self) -> Tree:
        view = () if self.columns is None or self.takes_images else tuple(self.columns.tolist())
        observes = ",".join(describe_view(view, self._as_taken(self.observation_space)))
        runs_in = f"ONNX Runtime, and not as distill's own network: {self.why_no_chain}"
        return {**({"observes": observes} if view else {}), **self.facts, "runs_in": runs_in}

    def _apply_metadata(self) -> None:
        metadata, self.sensors = self.recorded, self.recorded.sensors
        for each in metadata.guesses:  # now part of the graph, so they can only be confirmed
            if each.key not in (fitting.OBSERVES, fitting.ACTIONS):
                self.assumptions.guess(each.key, each.value, each.reason, [each.value])
        has_keys = (metadata.observations or "").startswith("Dict")  # keys apply to any Dict
        if has_keys or fitting.OBSERVES not in self.assumptions.known:
            self.assumptions.default(fitting.OBSERVES, metadata.keys if has_keys else None)
        if not metadata.is_distill_export:
            fitting.ask_about_actions(self.assumptions)
        elif metadata.actions:  # or else they are in the box's units
            self.assumptions.state(fitting.ACTIONS, metadata.actions, "its metadata")
        if metadata.observes and metadata.observations:
            space = space_of(metadata.observations)
            space = named(space, metadata.names) if isinstance(space, Box) else space
            try:
                view = parse_view(metadata.observes, space, "its metadata `observes`") or ()
            except InputError as error:
                raise ValueError(error) from None
            if len(view) != self.size:
                raise ValueError(f"it observes {len(view)} numbers, and takes {self.size}")
            self.observation_space, self.columns = space, np.array(view)

    def _as_taken(self, space: Space) -> Space:
        return with_indices(space) if self.takes_indices else space

    def _observe(self, space: Space) -> None:
        if self.recorded.cases and flat_size(space) < flat_size(self.observation_space):
            raise InputError(
                f"this file's last inputs give its case ({self.recorded.cases}), which no "
                "environment supplies. Name the run that it was exported from."
            )
        has_view = bool(self.recorded.observes)
        is_exported_space = flat_size(space) == flat_size(self.observation_space) and (
            outline(space) == self.recorded.observations
            or (has_view and not isinstance(space, Dict))
        )
        if is_exported_space and fitting.OBSERVES not in self.assumptions.given:
            self.observation_space = space
            self.columns = self.columns if has_view else None
        else:
            self._find_columns(space)
        if len(self.sensors.noise) not in (0, flat_size(space)):  # it was for another space
            self.sensors = Sensors(delay=self.sensors.delay)

    def _find_columns(self, space: Space) -> None:
        ports, indexed = self.runtime.observations, flat_size(with_indices(space))
        self.takes_indices = indexed != flat_size(space) != self.size and (
            self._takes_integers or indexed == self.size
        )
        taken = self._as_taken(space)
        view = fitting.view_in(taken, self.size, self.assumptions)
        if not view:
            self.takes_indices = False
            outputs = self.runtime.other_outputs
            if len(ports) > 1 and outputs:
                raise InputError(
                    f"the graph takes {outline(self.input_space)}, but the environment has "
                    f"{outline(space)}. Check --env. If an input is recurrent state, pair it with "
                    f"its output, as in {as_flags({'state': f'{ports[-1].name}={outputs[-1]}'})}."
                )
            return
        if len(ports) > 1 and not isinstance(space, Dict):
            self.assumptions.guess(
                fitting.OBSERVES,
                ",".join(describe_view(view, taken)),
                f"the graph has the inputs {', '.join(port.name for port in ports)}, and the "
                f"environment has {outline(space)}. The inputs take its elements in turn.",
                others=_slices_in_every_order([port.size for port in ports]),
            )
        pieces = np.split(np.array(view), np.cumsum([port.size for port in ports])[:-1])
        pairs = zip(pieces, ports, strict=True)
        columns = np.concatenate([self._laid_out(each, port.shape, taken) for each, port in pairs])
        self.observation_space = space
        self.columns = None if columns.tolist() == list(range(flat_size(taken))) else columns

    def _laid_out(self, columns: Array, wanted: tuple[int, ...], space: Space) -> Array:
        """An image's columns, with its channels moved to where the graph has them."""
        for _, member, span in members(space):
            shape = member.shape or ()
            if len(shape) == 3 and shape != wanted and list(span) == columns.tolist():
                for order in ((2, 0, 1), (1, 2, 0)):
                    moved = columns.reshape(shape).transpose(order)
                    if moved.shape == wanted:
                        reason = (
                            f"the graph takes an image of the shape {wanted}, and the environment "
                            f"gives {shape}, so its axis of channels is moved."
                        )
                        layout = self.assumptions.guess(_LAYOUT, _LAYOUTS[0], reason, _LAYOUTS)
                        return moved.ravel() if layout == _LAYOUTS[0] else columns
        return columns

    def _adopt(self, envs: HasSpaces) -> Policy:
        adopted = super()._adopt(envs)
        family = adopted.actions.family
        if isinstance(family, Categorical) and self.outputs != family.size:
            rows = (
                np.zeros((1, self.size), np.float32)
                if self._takes_integers
                else scores.probes(self.size)
            )
            with interpreting(Path(self.files[0]), "an ONNX model that fails on some observations"):
                outputs = self.runtime.run(rows, self.initial_state(len(rows)))[0]
            kind = scores.kind_of(outputs, family, adopted.assumptions, self.runtime.output)
            adopted.remarks, adopted.gives_only_actions = (
                [*self.remarks, scores.remark_on(kind)],
                False,
            )
        return adopted

    @property
    def _takes_integers(self) -> bool:
        return any(port.dtype.kind in "iu" for port in self.runtime.observations)

    def _actions_in(self, space: Space) -> Actions | None:
        actions = actions_for(space)
        are_scores = isinstance(space, Discrete | MultiDiscrete) and not self.gives_integers
        fits = are_scores and flat_size(space) == self.outputs
        return actions if fits or actions.family.size == self.outputs else None

    def _raw_actions(self) -> Actions:
        """The action map until an environment is known, which leaves the output unchanged."""
        if not self.gives_integers:
            return BoxActions.unscaled(unbounded(self.outputs))
        int32 = np.iinfo(np.int32)
        shape = tuple(n if isinstance(n, int) else 1 for n in self.runtime.output_shape[1:])
        shape = shape if math.prod(shape) == self.outputs else (self.outputs,)
        return BoxActions.unscaled(Box(int32.min, int32.max, shape, np.int64))


def _slices_in_every_order(sizes: list[int]) -> Iterator[str]:
    """For each order in which inputs of these sizes could lie in an observation: their ranges."""
    for order in fitting.orders_of(range(len(sizes)))[1:]:
        ends = dict(zip(order, accumulate(sizes[number] for number in order), strict=True))
        yield ",".join(f"{ends[number] - size}:{ends[number]}" for number, size in enumerate(sizes))


def _box(shape: tuple[int, ...]) -> Box:
    return Box(-np.inf, np.inf, shape, np.float32)

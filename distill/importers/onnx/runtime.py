"""An ONNX graph in ONNX Runtime, as a function of flat observations and one flat state."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from distill.arrays import Array, Flags, Floats
from distill.errors import InputError
from distill.extras import onnx_runtime
from distill.importers.onnx.graph import ModelGraph
from distill.importers.onnx.inputs import Port, axis_sizes, open_axes, pair_states
from distill.importers.onnx.outputs import choose_output, guess_about_output
from distill.policies.assumptions import Assumptions
from distill.policies.signature import BATCH, Gives, Shape, Signature, StateTensor, Tensor
from distill.settings.schema import MAX_SIZE

_MASK = re.compile(r"action_masks?")  # Unity's; all ones allow every action


def open_session(path: Path, optimised: Path | None = None) -> Any:
    """`optimised` is where to save the graph with its constants folded and functions inlined."""
    runtime = onnx_runtime("reading ONNX")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if optimised:  # the higher levels bring in operators of ONNX Runtime's own
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(optimised)
    return runtime.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=0)


class Runtime:
    def __init__(
        self, path: Path, graph: ModelGraph, states: dict[str, str], assumptions: Assumptions
    ) -> None:
        """`states` has any pairs of a state's input and output that the file declares."""
        self.path = path.absolute()
        inputs = {each.name: each for each in self.session.get_inputs()}
        outputs = {each.name: each.shape for each in self.session.get_outputs()}
        self.pairs = states or pair_states(inputs, outputs, assumptions)
        others = [name for name in outputs if name not in self.pairs.values()]
        self.output = choose_output(path, graph, list(inputs), others, assumptions)
        self.output_shape = outputs[self.output]
        self.other_outputs = [name for name in others if name != self.output]
        guess_about_output(path, graph, list(inputs), self.output, assumptions)

        needed = graph.needed_for(self.output, self.pairs)
        self.masks = [name for name in inputs if name in needed and _MASK.fullmatch(name)]
        observed = [n for n in inputs if n not in self.pairs and n not in self.masks]
        self._observed = [name for name in observed if name in needed] or observed[:1]
        self._carried = [name for name in self.pairs if name in needed]
        if not self._observed:
            raise ValueError("none of its inputs is an observation")
        self._fit_axes(path, inputs, graph, assumptions)
        self._check_batching(is_random=bool(graph.sampling_operator(self.output)))

    @cached_property
    def session(self) -> Any:
        return open_session(self.path)

    def __getstate__(self) -> dict[str, Any]:
        """Another rank opens a session of its own."""
        return {name: value for name, value in vars(self).items() if name != "session"}

    @property
    def observations(self) -> list[Port]:
        return [self.ports[name] for name in self._observed]

    @property
    def states(self) -> list[Port]:
        return [self.ports[name] for name in self._carried]

    @property
    def unused(self) -> list[str]:
        """The inputs that the action does not depend on."""
        return [n for n in self.ports if n not in (*self._observed, *self._carried, *self.masks)]

    @property
    def size(self) -> int:
        return sum(port.size for port in self.observations)

    @property
    def state_size(self) -> int:
        return sum(port.size for port in self.states)

    @property
    def signature(self) -> Signature:
        states = (StateTensor(*pair, self.ports[pair[0]].axes) for pair in self.pairs.items())
        sizes = {port.name: port.size for port in self.observations}
        tensors = {name: Tensor(port.axes, port.dtype.name) for name, port in self.ports.items()}
        shape, has_batch = self._action_shape, self.observations[0].batch_axis is not None
        if has_batch and shape[:1] == (self.batch or 1,):
            shape = (BATCH, *shape[1:])
        example = self.example
        tensors[self.output] = Tensor(shape, example.dtype.name)
        return Signature(
            sizes,
            self.output,
            tuple(states),
            tensors,
            gives=_kind_of_scores(example),
            batch=self._declared_batch,
        )

    @property
    def _declared_batch(self) -> int | str:
        port = self.observations[0]
        if port.batch_axis is None:
            return 1
        (node,) = (each for each in self.session.get_inputs() if each.name == port.name)
        return node.shape[port.batch_axis] or BATCH

    def run(
        self, observations: Floats, state: Floats, *, masks: Flags | None = None
    ) -> tuple[Array, Floats]:
        """Without `masks`, a graph that takes them is told that every action is allowed."""
        count, batch = len(observations), self.batch or len(observations)
        fed, states, results = self.observations + self.states, self.states, []
        edges = np.cumsum([port.size for port in fed])[:-1]
        columns = np.split(np.hstack([observations, state]), edges, axis=1)
        feed = {
            port.name: port.tensor(np.full((batch, port.size), port.name in self.masks))
            for port in self.ports.values()
            if port not in fed
        }
        names = [self.output, *(self.pairs[port.name] for port in states)]
        for start in range(0, count, batch):
            rows = np.arange(start, start + batch) % count  # a fixed batch is filled with repeats
            feed |= {port.name: port.tensor(x[rows]) for port, x in zip(fed, columns, strict=True)}
            if masks is not None:
                feed |= {name: self.ports[name].tensor(masks[rows]) for name in self.masks}
            outputs, *after = self.session.run(names, feed)
            self._last_shape = outputs.shape
            after = [port.rows(x, batch) for port, x in zip(states, after, strict=True)]
            results.append([outputs.reshape(batch, -1), *after])
        outputs, *after = (np.concatenate(each)[:count] for each in zip(*results, strict=True))
        return outputs, np.hstack(after).astype(np.float32) if after else state

    def _fit_axes(
        self, path: Path, inputs: dict[str, Any], graph: ModelGraph, assumptions: Assumptions
    ) -> None:
        """Give every axis a size. An open last axis takes the size at which the graph runs."""
        axes = open_axes([inputs[name] for name in self._observed])
        sizes = axis_sizes(path, axes, assumptions)
        unknown = [name for name in axes if name not in sizes]
        # The largest first: a size of 1 would broadcast against a vector of statistics.
        for size in sorted({1, *graph.weight_dimensions()[:32]}, reverse=True) if unknown else [1]:
            try:
                return self._try_sizes(path, inputs, sizes | dict.fromkeys(unknown, size))
            except Exception as error:  # ONNX Runtime's errors have no common class
                if not axes or isinstance(error, InputError):
                    raise
        raise InputError(
            f"{path} leaves the size of its input's axis {' and '.join(axes)} open, and does not "
            f"run at the sizes tried. Give them, as in --assume axes={next(iter(axes))}=84."
        )

    def _try_sizes(self, path: Path, inputs: dict[str, Any], sizes: dict[str, int]) -> None:
        self.ports = {n: Port.of(path, node, n in self.pairs, sizes) for n, node in inputs.items()}
        self.batch = next((port.batch for port in self.ports.values() if port.batch), None)
        if (self.batch or 1) * sum(port.size for port in self.ports.values()) > MAX_SIZE:
            raise ValueError(f"its inputs pass the limit of {MAX_SIZE:,} numbers")
        zeros = (np.zeros((1, size), np.float32) for size in (self.size, self.state_size))
        self.example = self.run(*zeros)[0]
        self._action_shape: Shape = self._last_shape  # the file may declare none

    def _check_batching(self, is_random: bool) -> None:
        """Run a graph row by row if it claims to take any number, but fails or mixes them."""
        if self.batch is not None:
            return
        rows = np.random.default_rng(0).integers(2, size=(3, self.size + self.state_size))
        probe = np.hsplit(rows.astype(np.float32), [self.size])
        with suppress(Exception):
            together = self.run(*probe)
            self.batch = 1
            pairs = zip(together, self.run(*probe), strict=True)
            if all(
                a.shape == b.shape and (is_random or np.allclose(a, b, 1e-2, 1e-3, equal_nan=True))
                for a, b in pairs
            ):
                self.batch = None
                return
        self.batch = 1


def _kind_of_scores(example: Array) -> Gives:
    """It matters only where the actions turn out to be discrete."""
    if example.min() >= 0 and abs(example.sum() - 1) < 1e-3:
        return "probabilities"
    if example.max() <= 0 and abs(np.exp(example).sum() - 1) < 1e-3:
        return "log_probabilities"
    return ""

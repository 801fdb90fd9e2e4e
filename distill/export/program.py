"""A policy's deterministic action as plain arrays: what both exports spell out."""

import json
from dataclasses import dataclass
from itertools import chain
from typing import TypeGuard

import msgspec
import numpy as np
import torch
from gymnasium.spaces import MultiBinary

from distill.arrays import Array, Floats
from distill.envs.spaces import outline
from distill.export.quantise import LEVELS, QuantisedNetwork
from distill.policies.actions import BoxActions
from distill.policies.cells import Memory
from distill.policies.file import describe_source, module_arrays
from distill.policies.history import History
from distill.policies.images import Image
from distill.policies.inputs import Inputs
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network
from distill.policies.policy import Policy
from distill.settings.schema import Activation

# A float is invalid if it is NaN, or at least this large. The gap up to float32's largest value
# keeps differences and weighted sums of valid observations from overflowing.
INVALID_FROM = 1e30


@dataclass(frozen=True)
class Scaling:
    """clip((x − centre) · gain, ±limit). Each array has one element, or one an input."""

    centre: Floats
    gain: Floats
    limit: Floats


@dataclass(frozen=True)
class Dense:
    """weights·x + bias; with int8 weights, (weights·round(x)) · step + bias."""

    scaling: Scaling | None  # of its inputs
    weights: Array  # [outputs, inputs]
    bias: Floats
    step: Floats | None = None


@dataclass(frozen=True)
class Convolved:
    """The image's convolutions, each followed by ReLU. They stay in float."""

    image: Image
    layers: list[Dense]  # whose weights are [outputs, inputs, height, width]


@dataclass(frozen=True)
class Cell:
    """torch's GRU or LSTM. It stays in float even beside int8 layers: its errors would add up."""

    memory: Memory
    layers: list[tuple[Dense, Dense]]  # each one's gates, from its inputs and from its last output
    state_at: int

    def places(self, layer: int) -> tuple[int, int]:
        """Where a layer's output, and an LSTM's cell, lie in the state."""
        output = self.state_at + layer * self.memory.size
        return output, output + self.memory.layers * self.memory.size


@dataclass(frozen=True)
class BoxOutput:
    """clip(offset + scale · y, low, high), after clipping y to ±max_mean and any tanh."""

    max_mean: float | None
    squash: bool
    offset: Floats
    scale: Floats
    low: Floats
    high: Floats
    whole: bool  # an integer box


@dataclass(frozen=True)
class ChoiceOutput:
    """Each group's start plus its largest output's place. A group of 1 is a bit: y > 0."""

    groups: list[int]
    starts: list[int]
    is_bits: bool
    is_single: bool


@dataclass(frozen=True)
class Program:
    env: str | None
    observation_words: str
    observes: list[str] | None  # which parts of the observation it takes, if not all
    observed: int
    fallback: Floats  # replaces invalid observations: a value for each element, or one for all
    state_size: int
    inputs: Inputs
    blank: Floats  # the frames before an episode's start
    history: History | None
    scaling: Scaling | None  # the normaliser, if something lies between it and the layers
    convolved: Convolved | None
    cell: Cell | None
    layers: list[Dense]
    activation: Activation
    output: BoxOutput | ChoiceOutput
    guesses: list[str]  # made in reading the policy, and not settled with --assume
    metadata: dict[str, str]  # with which distill can play the ONNX file as it plays the policy

    @property
    def action_size(self) -> int:
        return len(self.output.low if isinstance(self.output, BoxOutput) else self.output.groups)

    @property
    def may_round_nan(self) -> bool:
        """Whether a damaged state or an overflow can bring NaN to the first int8 layer."""
        return self.layers[0].step is not None and bool(self.state_size or self.convolved)

    @property
    def weight_bytes(self) -> int:
        """Of the layers and their scalings: what the policy costs in flash, apart from code."""
        dense = [*self.layers, *(chain.from_iterable(self.cell.layers) if self.cell else ())]
        dense += self.convolved.layers if self.convolved else []
        scalings = [*(layer.scaling for layer in dense), self.scaling]
        arrays = [array for layer in dense for array in (layer.weights, layer.bias, layer.step)]
        arrays += [array for each in scalings if each for array in vars(each).values()]
        return sum(array.nbytes for array in arrays if array is not None)


def is_exportable(policy: Policy) -> TypeGuard[NetworkPolicy]:
    """Options and graphs are for teachers: their students are what ships."""
    return type(policy) is NetworkPolicy


def compile_policy(policy: NetworkPolicy) -> Program:
    return Program(
        policy.env,
        outline(policy.observation_space),
        policy.view_words,
        policy.observed,
        _fallback(policy),
        policy.state_size,
        policy.inputs,
        policy.network.normaliser.mean.numpy(),
        policy.history,
        None if policy.network.is_mlp else _scaling(policy.network),
        _convolved(policy.network),
        _cell(policy),
        _layers(policy),
        policy.network.activation,
        _output(policy),
        list(map(str, policy.assumptions.guesses.values())),
        {
            "source": json.dumps(describe_source(policy.source)),
            "assumptions": json.dumps(policy.assumptions.describe()),
            "sensors": msgspec.json.encode(policy.sensors).decode(),
        },
    )


def _fallback(policy: NetworkPolicy) -> Floats:
    """The training mean of the observation, which is the last of any stacked frames."""
    start = (policy.inputs.frames - 1) * policy.inputs.frame_width(policy.observed)
    return _shortened(policy.network.normaliser.mean.numpy()[start : start + policy.observed])


def _scaling(network: Network) -> Scaling:
    mean, scale, limit = (buffer.numpy() for buffer in network.normaliser.buffers())
    if network.encoder:  # its pixels are all scaled alike
        mean, scale = _shortened(mean), _shortened(scale)
    return Scaling(mean, scale, _shortened(limit))


def _convolved(network: Network) -> Convolved | None:
    if network.convolutions is None:
        return None
    arrays = map(module_arrays, network.convolutions.layers)
    return Convolved(
        network.convolutions.image, [Dense(None, each["weight"], each["bias"]) for each in arrays]
    )


def _cell(policy: NetworkPolicy) -> Cell | None:
    if (cell := policy.network.cell) is None:
        return None
    arrays = module_arrays(cell.rnn)

    def dense(name: str) -> Dense:
        return Dense(None, arrays[f"weight_{name}"], arrays[f"bias_{name}"])

    layers = [(dense(f"ih_l{i}"), dense(f"hh_l{i}")) for i in range(cell.memory.layers)]
    return Cell(cell.memory, layers, policy.cell_at)


@torch.no_grad()
def _layers(policy: NetworkPolicy) -> list[Dense]:
    network, layers = policy.network, []
    mean, scale, limit = (buffer.numpy() for buffer in network.normaliser.buffers())
    for i, linear in enumerate(network.linears):
        rows = slice(network.head.action_outputs if linear is network.linears[-1] else None)
        follows_normaliser = i == 0 and network.is_mlp
        if not isinstance(network, QuantisedNetwork):
            is_scaled = follows_normaliser and (
                network.normaliser.is_set or np.isfinite(limit).any()
            )
            scaling = _scaling(network) if is_scaled else None
            layers.append(Dense(scaling, linear.weight[rows].numpy(), linear.bias[rows].numpy()))
            continue
        grid = network.grids[i]
        centre, gain = grid.centre.numpy(), grid.gain.numpy()
        if (
            follows_normaliser
        ):  # the grid lies within the normaliser's limits, so the two become one
            centre, gain = mean + centre / scale, gain * scale
        weights, step, bias = (part[rows].numpy() for part in grid.integer_layer(linear))
        scaling = Scaling(centre, gain, np.array([LEVELS], np.float32))
        layers.append(Dense(scaling, weights.round().astype(np.int8), bias, step))
    return layers


def _output(policy: NetworkPolicy) -> BoxOutput | ChoiceOutput:
    actions = policy.actions
    if isinstance(actions, BoxActions):
        space = actions.space
        low, high = (_finite(side.ravel()) for side in (space.low, space.high))
        return BoxOutput(
            policy.architecture.max_mean,
            actions.squash,
            actions.offset,
            actions.scale,
            low,
            high,
            space.dtype.kind != "f",
        )
    is_bits, size = isinstance(actions.space, MultiBinary), actions.family.size
    starts = np.ravel(getattr(actions.space, "start", [0] * size)).tolist()
    groups = [1] * size if is_bits else list(actions.family.groups)
    return ChoiceOutput(groups, starts, is_bits, is_single=actions.space.shape == ())


def _shortened(values: Floats) -> Floats:
    return _finite(values[:1] if (values == values[0]).all() else values)


def _finite(values: Array) -> Floats:
    largest = float(np.finfo(np.float32).max)
    return values.astype(float).clip(-largest, largest).astype(np.float32)

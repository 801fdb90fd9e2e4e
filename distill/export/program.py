"""Lowering a policy's deterministic action to a list of operations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, TypeGuard

import numpy as np
from gymnasium.spaces import MultiBinary
from msgspec.structs import astuple
from torch import nn

from distill.arrays import Array, Floats
from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.export import operations as ops
from distill.export.interface import Interface, elements_of
from distill.export.own_network import lower_own
from distill.export.quantise import QuantisedNetwork, quantise_operations
from distill.policies.actions import BoxActions
from distill.policies.architecture import Architecture
from distill.policies.cells import LAYER_NORM_EPSILON, Recurrence
from distill.policies.file import describe_source, module_arrays
from distill.policies.heads import Beta
from distill.policies.network_policy import NetworkPolicy
from distill.policies.own_network import OwnNetworkPolicy
from distill.policies.policy import Policy
from distill.policies.view import describe_view
from distill.settings.schema import Activation
from distill.sharing import shareable

_RULED_OUT = -8192.0  # a logit that is below any other, and that float16 holds


@dataclass(frozen=True)
class Program:
    policy: NetworkPolicy  # for the file's signature and description; emitters never read it
    operations: list[ops.Operation]  # from the policy's own inputs to its action
    chosen_interface: Interface | None = field(default=None, kw_only=True)
    # In C: the function that runs the operations, and the type of the observation and the state.
    act_name: ClassVar[str] = "act"
    value_type: ClassVar[str] = "float"
    value_dtype: ClassVar[type[np.generic]] = np.float32

    @cached_property
    def interface(self) -> Interface:
        return self.chosen_interface or Interface.of(self.policy)

    @property
    def file_operations(self) -> list[ops.Operation]:
        """From the file's inputs to its output."""
        return [*self.interface.before(self.policy), *self.operations, *self.interface.after()]

    @property
    def inputs(self) -> int:
        """The numbers that the file takes."""
        return len(self.interface.elements)

    def as_inputs(self, observed: Array, unused: float = 0) -> Array:
        """The file's inputs [batch, n], from the policy's."""
        return self.interface.inputs(self.policy, observed, unused)

    @property
    def input_words(self) -> list[str] | None:
        """What the file takes, as --observe writes it; None for the whole observation, in order."""
        space, elements = self.policy.observation_space, self.interface.elements
        if elements == elements_of(self.policy) or self.interface.takes_indices:
            return self.policy.view_words
        return (
            None if elements == tuple(range(flat_size(space))) else describe_view(elements, space)
        )

    @property
    def action_type(self) -> str:
        return self.value_type if self.is_box else "int"

    @property
    def action_dtype(self) -> type[np.generic]:
        return self.value_dtype if self.is_box else np.intc

    @property
    def action_size(self) -> int:
        return self.policy.actions.family.size

    @property
    def is_box(self) -> bool:
        return isinstance(self.policy.actions, BoxActions)

    @property
    def is_discrete(self) -> bool:
        """Whether the action is one integer, not an array."""
        return not self.is_box and self.policy.action_space.shape == ()

    @property
    def guesses(self) -> list[str]:
        """The guesses made in reading the policy that --assume has not settled."""
        return list(self.shareable(list(map(str, self.policy.assumptions.guesses.values()))))

    @property
    def env(self) -> str | None:
        """The environment's name, without the folder of its file."""
        return self.policy.env and str(self.shareable(self.policy.env))

    def shareable(self, value: Any) -> Any:
        """What an exported file may hold of `value`: no folder, and no environment's argument."""
        sources = [self.policy.source, *self.policy.case_sources.values()]
        return shareable(value, self.policy.files, list(map(describe_source, sources)))

    @property
    def weight_bytes(self) -> int:
        """The size of the layers and normalisers: the policy's cost in flash, apart from code."""
        return sum(map(_weight_bytes, self.operations))


def _weight_bytes(op: ops.Operation | ops.Combine) -> int:
    match op:
        case ops.Normalise():
            return sum(ops.without_repeats(array).nbytes for array in astuple(op))
        case ops.Dense() | ops.Int8Dense():
            return sum(array.nbytes for array in astuple(op))
        case ops.Add(values) | ops.Multiply(values):
            return values.nbytes
        case ops.Branches(steps):
            return sum(_weight_bytes(step) for step, _ in steps)
        case ops.Convolve():
            return sum(map(_weight_bytes, op.layers))
        case ops.RecurrentCell():
            parts = (*op.encoder, *op.from_input, *op.from_hidden, *filter(None, [op.norm]))
            return sum(map(_weight_bytes, parts))
        case ops.LayerNorm():
            return op.gain.nbytes + op.bias.nbytes
    return 0


def is_exportable(policy: Policy) -> TypeGuard[NetworkPolicy]:
    """Option and graph policies do not export: they serve as teachers, whose students do."""
    return isinstance(policy, NetworkPolicy) and policy.architecture_type is Architecture


def compile_policy(policy: NetworkPolicy) -> Program:
    operations = [*_inputs(policy), *_network(policy), *_action(policy)]
    if isinstance(policy.network, QuantisedNetwork):
        operations = quantise_operations(operations, policy.network.grids)
    return Program(policy, operations)


def _inputs(policy: NetworkPolicy) -> Iterator[ops.Operation]:
    mean, inputs = policy.network.normaliser.mean.numpy(), policy.inputs
    earlier = (inputs.frames - 1) * inputs.frame_width(policy.observed)  # the newest frame is last
    yield ops.ReplaceInvalid(one_if_equal(mean[earlier : earlier + policy.observed]))
    mask = policy.network.mask
    if mask:
        indices = list(range(policy.observed)[mask.columns])
        yield ops.KeepMask(indices, np.array([0.5], np.float32))
    if policy.history:
        yield ops.AppendHistory(policy.history)
    elif not inputs.is_identity:
        yield ops.StackFrames(inputs, mean[:earlier])


def _network(policy: NetworkPolicy) -> Iterator[ops.Operation]:
    network = policy.network
    mean, scale, limit = (buffer.numpy() for buffer in network.normaliser.buffers())
    if network.encoder:  # an image's pixels are all scaled alike
        mean, scale = one_if_equal(mean), one_if_equal(scale)
    if network.normaliser.is_set or np.isfinite(limit).any() or not network.is_mlp:
        yield ops.Normalise(mean, scale, one_if_equal(limit))
    convolutions = network.convolutions
    if convolutions:
        kernels = [ops.Dense(*module_arrays(layer).values()) for layer in convolutions.layers]
        yield ops.Convolve(convolutions.image, network.inputs, kernels)
    if network.cell:
        yield _cell(network.cell, policy.cell_at)
    rows = network.head.action_outputs  # without those for σ
    if isinstance(policy, OwnNetworkPolicy):
        yield from (lower_own(policy), ops.Pick(list(range(rows))))
    else:
        yield from _hidden_layers(network.linears[:-1], network.activation)
        last = module_arrays(network.linears[-1])
        yield ops.Dense(last["weight"][:rows], last["bias"][:rows])
    yield ops.ReplaceInvalid()
    if isinstance(network.head, Beta):
        yield ops.BetaMean(network.head.width // 2)


def _hidden_layers(layers: Iterable[nn.Module], activation: Activation) -> Iterator[ops.Operation]:
    for layer in layers:
        yield ops.Dense(*module_arrays(layer).values())
        yield ops.Activate(activation)


def _cell(cell: Recurrence, state_at: int) -> ops.RecurrentCell:
    arrays, layers = module_arrays(cell.rnn), range(cell.memory.layers)
    from_input, from_hidden = (
        [ops.Dense(arrays[f"weight_{side}_l{n}"], arrays[f"bias_{side}_l{n}"]) for n in layers]
        for side in ("ih", "hh")
    )
    encoder, norm = tuple(_hidden_layers(cell.encoder, cell.activation)), None
    if cell.norm is not None:
        gain, bias = module_arrays(cell.norm).values()
        norm = ops.LayerNorm(gain, bias, LAYER_NORM_EPSILON)
    return ops.RecurrentCell(cell.memory, from_input, from_hidden, state_at, encoder, norm)


def _action(policy: NetworkPolicy) -> Iterator[ops.Operation]:
    actions, one_hot = policy.actions, []
    if isinstance(actions, BoxActions):
        low, high = (finite(side.ravel()) for side in (actions.space.low, actions.space.high))
        max_mean, is_integer = policy.architecture.max_mean, actions.space.dtype.kind != "f"
        yield ops.ScaleToBox(
            max_mean, actions.squash, actions.offset, actions.scale, low, high, is_integer
        )
    elif isinstance(actions.space, MultiBinary):
        if policy.network.mask:
            raise InputError(
                "masks of MultiBinary actions do not export. Make the actions MultiDiscrete, with "
                "two choices each."
            )
        yield ops.Threshold()
    else:
        groups, starts = list(actions.family.groups), np.ravel(actions.space.start).tolist()
        one_hot = [(g, starts[g] + i) for g, size in enumerate(groups) for i in range(size)]
        if policy.network.mask:
            yield ops.ApplyMask(_RULED_OUT)
        yield ops.Argmax(groups, starts, is_scalar=actions.space.shape == ())
    if policy.history:
        is_float = isinstance(actions, BoxActions)
        yield ops.RememberAction(policy.history.actions_at, one_hot, is_float)


def one_if_equal(values: Array) -> Floats:
    return finite(values[:1] if (values == values[0]).all() else values)


def finite(values: Array) -> Floats:
    largest = float(np.finfo(np.float32).max)
    return values.astype(float).clip(-largest, largest).astype(np.float32)

"""int8 quantisation: simulated in a trainable network, and applied to a list of operations."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from distill.arrays import Floats
from distill.export import operations as ops
from distill.policies.activations import ACTIVATIONS
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network

LEVELS = 127
_CLIPPED_SHARE = 1e-4  # of the calibration values, at each end of their range


def round_half_up(x: Tensor) -> Tensor:
    """Rounds as the exported files do, with a straight-through gradient."""
    return x + (torch.floor(x + (LEVELS + 1.5)) - (LEVELS + 1) - x).detach()


class Grid(nn.Module):
    """The 255 values that a layer's inputs may take: q = round((x − centre) · gain)."""

    centre: Tensor
    gain: Tensor

    def __init__(self, values: Tensor) -> None:
        """A grid that covers the range of each column of `values`."""
        super().__init__()
        low, high = np.quantile(values.numpy(), [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE], axis=0)
        self.register_buffer("centre", torch.tensor((low + high) / 2, dtype=torch.float32))
        gain = LEVELS / np.maximum((high - low) / 2, 1e-3)
        self.register_buffer("gain", torch.tensor(gain, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return round_half_up(self.unrounded(x))

    def unrounded(self, x: Tensor) -> Tensor:
        return ((x - self.centre) * self.gain).clamp(-LEVELS, LEVELS)

    def integer_layer(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Integer weights, each output's step size, and a bias, for (weights·q) · step + bias."""
        scaled = weight / self.gain
        step = scaled.detach().abs().amax(1).clamp(min=1e-12) / LEVELS
        return round_half_up(scaled / step[:, None]), step, bias + (weight * self.centre).sum(1)


class QuantisedNetwork(Network):
    """A network that simulates int8. Its first layer has a grid for each input, the others one."""

    @torch.no_grad()
    def __init__(self, original: Network, inputs: Floats) -> None:
        self.take_over(original)
        hidden = self.encode(torch.tensor(inputs))[0]
        self.grids = [Grid(hidden)]
        for layer in self.linears[:-1]:
            hidden = ACTIVATIONS[self.activation](layer(hidden))
            self.grids.append(Grid(hidden.reshape(-1, 1)))

    def apply_layer(self, number: int, x: Tensor) -> Tensor:
        grid, layer = self.grids[number], self.linears[number]
        weights, step, bias = grid.integer_layer(layer.weight, layer.bias)
        return (grid(x) @ weights.T) * step + bias


def quantised(policy: NetworkPolicy, inputs: Floats) -> NetworkPolicy:
    """A copy of the policy in int8, calibrated on these inputs of its network."""
    copied = copy.copy(policy)
    copied.network = QuantisedNetwork(policy.network, inputs)
    return copied


def quantise_operations(operations: list[ops.Operation], grids: list[Grid]) -> list[ops.Operation]:
    """Replaces each dense layer by a mapping onto its grid, and an int8 layer.

    Convolutions stay in float, and so does a recurrent cell, whose errors would add up.
    """
    result, remaining = list[ops.Operation](), iter(grids)
    for op in operations:
        if not isinstance(op, ops.Dense):
            result.append(op)
            continue
        grid = next(remaining)
        centre, gain = grid.centre.numpy(), grid.gain.numpy()
        before = result[-1]
        if isinstance(before, ops.Normalise):  # the grid lies within its limits
            centre, gain = before.centre + centre / before.gain, gain * before.gain
            result.pop()
        if _may_give_nan(result[-1]):  # converting NaN to an integer is undefined
            result.append(ops.ReplaceInvalid())
        weights, step, bias = grid.integer_layer(torch.tensor(op.weights), torch.tensor(op.bias))
        result.append(ops.Normalise(centre, gain, np.array([LEVELS], np.float32)))
        result.append(ops.Int8Dense(weights.round().char().numpy(), step.numpy(), bias.numpy()))
    return result


def _may_give_nan(op: ops.Operation) -> bool:
    """Whether a damaged state or an overflow can put NaN into the operation's result."""
    if isinstance(op, ops.StackFrames):
        return op.inputs.counts_steps
    return isinstance(op, ops.AppendHistory | ops.Convolve | ops.RecurrentCell)

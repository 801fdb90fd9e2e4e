"""int8: a network that rounds as its export will, and that can still be trained."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from distill.arrays import Floats
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import ACTIVATIONS, Network

LEVELS = 127
_COVERAGE = 1e-4  # this share of values at each end may be clipped


def round_half_up(x: Tensor) -> Tensor:
    """As the exports round. The gradient passes as if nothing had happened."""
    return x + (torch.floor(x + (LEVELS + 1.5)) - (LEVELS + 1) - x).detach()


class Grid(nn.Module):
    """The 255 values that a layer's inputs may take: q = round((x − centre) · gain)."""

    centre: Tensor
    gain: Tensor

    def __init__(self, values: Tensor) -> None:
        """Spans each column of `values`."""
        super().__init__()
        low, high = np.quantile(values.numpy(), [_COVERAGE, 1 - _COVERAGE], axis=0)
        self.register_buffer("centre", torch.tensor((low + high) / 2, dtype=torch.float32))
        gain = LEVELS / np.maximum((high - low) / 2, 1e-3)
        self.register_buffer("gain", torch.tensor(gain, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return round_half_up(self.unrounded(x))

    def unrounded(self, x: Tensor) -> Tensor:
        return ((x - self.centre) * self.gain).clamp(-LEVELS, LEVELS)

    def integer_layer(self, layer: nn.Linear) -> tuple[Tensor, Tensor, Tensor]:
        """Whole weights, a step for each output, and a bias: layer(x) ≈ weights·q · step + bias."""
        weights = layer.weight / self.gain
        step = weights.detach().abs().amax(1).clamp(min=1e-12) / LEVELS
        bias = layer.bias + (layer.weight * self.centre).sum(1)
        return round_half_up(weights / step[:, None]), step, bias


class QuantisedNetwork(Network):
    """The first layer has a grid for each input; each later layer has one for all."""

    @torch.no_grad()
    def __init__(self, original: Network, inputs: Floats) -> None:
        twin = copy.deepcopy(original)
        super().__init__(
            twin.normaliser, twin.sizes[1:-1], twin.activation, twin.head, twin.memory, twin.encoder
        )
        self.load_state_dict(twin.state_dict())
        hidden = self.encode(torch.tensor(inputs))[0]
        self.grids = [Grid(hidden)]
        for layer in self.linears[:-1]:
            hidden = ACTIVATIONS[self.activation](layer(hidden))
            self.grids.append(Grid(hidden.reshape(-1, 1)))

    def apply_layer(self, number: int, x: Tensor) -> Tensor:
        weights, step, bias = self.grids[number].integer_layer(self.linears[number])
        return (self.grids[number](x) @ weights.T) * step + bias

    @torch.no_grad()
    def rounding_margins(self, inputs: Floats) -> Floats:
        """[batch, all layers' inputs]: how far each is, in levels, from rounding the other way."""
        hidden, margins = self.encode(self.tensor(inputs))[0], []
        for number, grid in enumerate(self.grids):
            margins.append((grid.unrounded(hidden) % 1 - 0.5).abs())
            hidden = ACTIVATIONS[self.activation](self.apply_layer(number, hidden))
        if self.is_mlp:  # an export adds the mean to the first grid's centre, in float32
            size = (self.normaliser.mean * self.normaliser.scale * self.grids[0].gain).abs()
            margins[0] = (margins[0] - torch.finfo(torch.float32).eps * size).clamp(min=0)
        return torch.cat(margins, 1).cpu().numpy()


def quantised(policy: NetworkPolicy, inputs: Floats) -> NetworkPolicy:
    """A copy in int8, calibrated on these inputs of its network."""
    twin = copy.copy(policy)
    twin.network = QuantisedNetwork(policy.network, inputs)
    return twin

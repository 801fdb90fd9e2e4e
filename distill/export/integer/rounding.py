"""A trainable network that rounds its inputs and weights as its integer program does."""

import copy

import torch
from torch import Tensor, nn
from torch.func import functional_call

from distill.export import operations as ops
from distill.export.integer.arithmetic import finest_unit, weight_steps
from distill.export.integer.program import IntegerProgram
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network


class RoundedNetwork(Network):
    """Activations have 16 bits, so their rounding is too small to matter, and is left out."""

    def __init__(self, program: IntegerProgram) -> None:
        self.take_over(program.policy.network)
        self.input_units = torch.tensor(program.input_units, dtype=torch.float32)
        self.input_offsets = torch.tensor(program.input_offsets, dtype=torch.float32)
        self.cell_weights: list[str] = []  # their names, in the order of the program's layers
        memory = self.memory
        if memory:
            self.cell_weights = [f"encoder.{n}.weight" for n in range(len(memory.encoder))]
            self.cell_weights += [
                f"rnn.weight_{side}_l{n}" for n in range(memory.layers) for side in ("ih", "hh")
            ]
        self.layer_units = program.layer_units

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        counts = (x[..., : self.inputs] - self.input_offsets) / self.input_units
        inputs = self.input_offsets + counts.round().clamp(-(2**15), 2**15 - 1) * self.input_units
        return super().encode(torch.cat([inputs, x[..., self.inputs :]], -1))

    def apply_cell(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        assert self.cell is not None
        weights = dict(self.cell.named_parameters())
        rounded = {
            name: self._rounded(number, weights[name], weights[name.replace("weight", "bias")])
            for number, name in enumerate(self.cell_weights)
        }
        outputs, state = functional_call(self.cell, rounded, (x, state))
        return outputs, state

    def apply_layer(self, number: int, x: Tensor) -> Tensor:
        layer, place = self.linears[number], len(self.cell_weights) + number % len(self.linears)
        return nn.functional.linear(x, self._rounded(place, layer.weight, layer.bias), layer.bias)

    def _rounded(self, number: int, weight: Tensor, bias: Tensor) -> Tensor:
        """The rounded values, with a straight-through gradient."""
        input_units, unit = self.layer_units[number]
        layer = ops.Dense(weight.detach().numpy(), bias.detach().numpy())
        steps = weight_steps(layer, input_units, max(unit, finest_unit(layer, input_units)))[0]
        grid = steps[:, None] / input_units
        return weight + weight.new_tensor((layer.weights / grid).round() * grid - layer.weights)


def with_rounding(program: IntegerProgram) -> NetworkPolicy:
    copied = copy.copy(program.policy)
    copied.network = RoundedNetwork(program)
    return copied

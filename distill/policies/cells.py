"""Recurrent cells."""

from itertools import pairwise
from typing import Annotated

import torch
from msgspec import Meta, Struct, to_builtins
from torch import Tensor, nn

from distill.arrays import Tree
from distill.policies.activations import ACTIVATIONS
from distill.settings.schema import MAX_LAYERS, MAX_WIDTH, Activation, Cell, Widths

LAYER_NORM_EPSILON = 1e-5


class Memory(Struct, frozen=True, forbid_unknown_fields=True):
    cell: Cell
    size: Annotated[int, Meta(ge=1, le=MAX_WIDTH)]
    layers: Annotated[int, Meta(ge=1, le=MAX_LAYERS)] = 1
    skip: bool = True  # the layers after it get the network's inputs as well as its output
    # Only other libraries' policies have these:
    encoder: Widths = ()  # dense layers before the cell, each followed by the activation
    encoder_skip: bool = False  # the cell gets the network's inputs after the encoder's outputs
    layer_norm: bool = False  # of the cell's output

    @property
    def state_size(self) -> int:
        """The state's width: each layer's hidden state, then for an LSTM each one's cell."""
        return self.layers * self.size * (2 if self.cell == "lstm" else 1)

    def outputs(self, inputs: int) -> int:
        return self.size + inputs * self.skip

    def describe(self) -> Tree:
        extras = ("encoder", "encoder_skip", "layer_norm")
        return {k: v for k, v in to_builtins(self).items() if v or k not in extras}

    def cell_inputs(self, inputs: int) -> int:
        return self.encoder[-1] + inputs * self.encoder_skip if self.encoder else inputs

    def parameters(self, inputs: int) -> int:
        gates = self.size * (4 if self.cell == "lstm" else 3)
        each = self.cell_inputs(inputs) + self.size * (2 * self.layers - 1) + 2 * self.layers
        return (
            mlp_parameters(inputs, *self.encoder) + gates * each + 2 * self.size * self.layer_norm
        )


def mlp_parameters(*sizes: int) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


class Recurrence(nn.Module):
    def __init__(self, memory: Memory, inputs: int, activation: Activation) -> None:
        super().__init__()
        self.memory, self.activation = memory, activation
        kind = nn.LSTM if memory.cell == "lstm" else nn.GRU
        self.rnn = kind(memory.cell_inputs(inputs), memory.size, memory.layers, batch_first=True)
        self.encoder = nn.ModuleList(nn.Linear(*n) for n in pairwise((inputs, *memory.encoder)))
        self.norm = nn.LayerNorm(memory.size, LAYER_NORM_EPSILON) if memory.layer_norm else None

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, time, n] from a state [batch, k] → [batch, time, outputs] and the last state."""
        stacked = state.reshape(len(state), -1, self.memory.size).transpose(0, 1).contiguous()
        encoded = inputs
        for layer in self.encoder:
            encoded = ACTIVATIONS[self.activation](layer(encoded))
        if self.encoder and self.memory.encoder_skip:
            encoded = torch.cat([encoded, inputs], -1)
        if self.memory.cell == "lstm":
            outputs, both = self.rnn(encoded, stacked.chunk(2))
            stacked = torch.cat(both)
        else:
            outputs, stacked = self.rnn(encoded, stacked)
        outputs = outputs if self.norm is None else self.norm(outputs)
        outputs = torch.cat([inputs, outputs], -1) if self.memory.skip else outputs
        return outputs, stacked.transpose(0, 1).flatten(1)

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        for name, parameter in self.rnn.named_parameters():
            if name.startswith("bias"):
                parameter.zero_()
                # The gate that keeps the old state comes second in both cells; it starts open.
                parameter[self.memory.size : 2 * self.memory.size] = 0.5
            else:
                for gate in parameter.split(self.memory.size):
                    nn.init.orthogonal_(gate, 1.0, generator)

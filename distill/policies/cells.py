"""Recurrent cells."""

from typing import Annotated

import torch
from msgspec import Meta, Struct
from torch import Tensor, nn

from distill.settings.schema import MAX_LAYERS, MAX_WIDTH, Cell


class Memory(Struct, frozen=True, forbid_unknown_fields=True):
    cell: Cell
    size: Annotated[int, Meta(ge=1, le=MAX_WIDTH)]
    layers: Annotated[int, Meta(ge=1, le=MAX_LAYERS)] = 1
    skip: bool = True  # the layers after it get its inputs as well as its output

    @property
    def state_size(self) -> int:
        """The state's width: each layer's hidden state, then for an LSTM each one's cell."""
        return self.layers * self.size * (2 if self.cell == "lstm" else 1)

    def outputs(self, inputs: int) -> int:
        return self.size + inputs * self.skip

    def parameters(self, inputs: int) -> int:
        gates = self.size * (4 if self.cell == "lstm" else 3)
        return gates * (inputs + self.size * (2 * self.layers - 1) + 2 * self.layers)


class Recurrence(nn.Module):
    def __init__(self, memory: Memory, inputs: int) -> None:
        super().__init__()
        self.memory = memory
        kind = nn.LSTM if memory.cell == "lstm" else nn.GRU
        self.rnn = kind(inputs, memory.size, memory.layers, batch_first=True)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, time, n] from a state [batch, k] → [batch, time, outputs] and the last state."""
        stacked = state.reshape(len(state), -1, self.memory.size).transpose(0, 1).contiguous()
        if self.memory.cell == "lstm":
            outputs, both = self.rnn(inputs, stacked.chunk(2))
            stacked = torch.cat(both)
        else:
            outputs, stacked = self.rnn(inputs, stacked)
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

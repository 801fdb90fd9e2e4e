"""Networks in torch, and the ONNX files that torch writes for them."""

import warnings

import torch
from torch import nn


class Recurrent(nn.Module):
    """Normalise, two layers of a cell, and an MLP, with the state as inputs and outputs."""

    def __init__(self, cell, inputs, outputs):
        super().__init__()
        torch.manual_seed(0)
        self.rnn = getattr(nn, cell)(inputs, 5, 2)
        self.mlp = nn.Sequential(nn.Linear(5, 6), nn.ELU(), nn.Linear(6, outputs))
        self.example = (torch.zeros(1, inputs), *torch.zeros(1 + (cell == "LSTM"), 2, 1, 5))

    def forward(self, x, *state):
        x, state = self.rnn(((x - 0.3) / 0.5)[None], state if len(state) > 1 else state[0])
        return self.mlp(x[0]), *(state if isinstance(state, tuple) else [state])


def export(module, file, input_names="obs", output_names=("actions",), batch=None, **options):
    """`batch` names the batch axis, which otherwise has the example's size."""
    inputs, example = input_names.split(","), options.pop("example", None) or module.example
    axes = {name: {x.ndim - 2: batch} for name, x in zip(inputs, example, strict=True) if batch}
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": inputs, "output_names": list(output_names)}
        options = {"dynamic_axes": axes, "dynamo": False} | names | options
        torch.onnx.export(module.eval(), example, file, **options)

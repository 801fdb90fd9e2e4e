"""distill student --network examples/layer_norm.py:network"""

from torch import nn


def network(inputs, outputs, width=32):
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.LayerNorm(width),
        nn.Tanh(),
        nn.Linear(width, width),
        nn.LayerNorm(width),
        nn.Tanh(),
        nn.Linear(width, outputs),
    )

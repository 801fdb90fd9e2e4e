"""Forward and backward through an MLP's layers.

A `tape` holds every layer's [rows, width] values in turn, inputs first.
"""

import numpy as np

from distill.arrays import Array, Floats
from distill.fused.activations import activate, multiply_by_slope
from distill.fused.compiler import kernel
from distill.fused.layout import Mlp


@kernel
def matrix(flat: Floats, start: int | np.int64, rows: int, columns: int) -> Floats:
    return flat[start : start + rows * columns].reshape((rows, columns))


@kernel
def tape_width(mlp: Mlp) -> int:
    width = 0
    for size in mlp.sizes:
        width += size
    return width


@kernel
def last_layer(mlp: Mlp, tape: Floats, rows: int) -> Floats:
    outputs = mlp.sizes[-1]
    return matrix(tape, rows * (tape_width(mlp) - outputs), rows, outputs)


@kernel
def forward(mlp: Mlp, inputs: Floats, picks: Array, tape: Floats) -> None:
    """Normalise the rows `picks` of `inputs`, and run them through the layers."""
    rows, mean, scale, limit = len(picks), mlp.mean, mlp.scale, mlp.limit
    read, at = np.int64(0), np.int64(0)  # places in the tape and in the weights
    x = matrix(tape, read, rows, mlp.sizes[0])
    for i in range(rows):
        pick = np.uint64(picks[i])
        for j in range(x.shape[1]):
            value = (inputs[pick, j] - mean[j]) * scale[j]
            value = limit[j] if value > limit[j] else value
            x[i, j] = -limit[j] if value < -limit[j] else value
    for layer in range(1, len(mlp.sizes)):
        fan_in, fan_out = mlp.sizes[layer - 1], mlp.sizes[layer]
        read += rows * fan_in
        y = matrix(tape, read, rows, fan_out)
        np.dot(x, matrix(mlp.weights, at, fan_out, fan_in).T, y)
        at += fan_out * fan_in
        bias = mlp.weights[at : at + fan_out]
        at += fan_out
        for i in range(rows):
            for j in range(fan_out):
                y[i, j] += bias[j]
        if layer < len(mlp.sizes) - 1:
            activate(tape[read : read + rows * fan_out], mlp.activation)
        x = y


@kernel
def backward(mlp: Mlp, rows: int, tape: Floats, slopes: Floats, gradient: Floats) -> None:
    """From the loss's slopes at the last layer, in a second tape, to every layer's gradient."""
    at = np.int64(0)
    for layer in range(1, len(mlp.sizes)):
        at += (mlp.sizes[layer - 1] + 1) * mlp.sizes[layer]
    read = rows * (tape_width(mlp) - mlp.sizes[-1])
    for layer in range(len(mlp.sizes) - 1, 0, -1):
        fan_in, fan_out = mlp.sizes[layer - 1], mlp.sizes[layer]
        dy = matrix(slopes, read, rows, fan_out)
        read -= rows * fan_in
        at -= fan_out
        bias_gradient = gradient[at : at + fan_out]
        for j in range(fan_out):
            bias_gradient[j] = 0
        for i in range(rows):
            for j in range(fan_out):
                bias_gradient[j] += dy[i, j]
        at -= fan_out * fan_in
        np.dot(dy.T, matrix(tape, read, rows, fan_in), matrix(gradient, at, fan_out, fan_in))
        if layer > 1:
            np.dot(dy, matrix(mlp.weights, at, fan_out, fan_in), matrix(slopes, read, rows, fan_in))
            end = read + rows * fan_in
            multiply_by_slope(slopes[read:end], tape[read:end], mlp.activation)

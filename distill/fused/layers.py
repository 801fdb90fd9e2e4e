"""Forward and backward through an MLP's layers.

A `tape` holds every layer's values in turn, inputs first. Inside the kernels all matrices are
[features, samples]: layers may be a few units wide, and only long inner loops vectorise.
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
def last_layer(mlp: Mlp, tape: Floats, count: int) -> Floats:
    outputs = mlp.sizes[-1]
    return matrix(tape, count * (tape_width(mlp) - outputs), outputs, count)


@kernel
def gather(table: Floats, picks: Array, picked: Floats) -> None:
    """Rows `picks` of a [samples, features] table, transposed."""
    for i in range(len(picks)):
        pick = np.uint64(picks[i])
        for j in range(table.shape[1]):
            picked[j, i] = table[pick, j]


@kernel
def forward(mlp: Mlp, inputs: Floats, picks: Array, tape: Floats) -> None:
    """Normalise the rows `picks` of `inputs`, and run them through the layers."""
    count = len(picks)
    read, at = np.int64(0), np.int64(0)  # places in the tape and in the weights
    x = matrix(tape, read, mlp.sizes[0], count)
    gather(inputs, picks, x)
    for j in range(len(x)):
        mean, scale, limit = mlp.mean[j], mlp.scale[j], mlp.limit[j]
        for i in range(count):
            value = (x[j, i] - mean) * scale
            value = limit if value > limit else value
            x[j, i] = -limit if value < -limit else value
    for layer in range(1, len(mlp.sizes)):
        fan_in, fan_out = mlp.sizes[layer - 1], mlp.sizes[layer]
        read += count * fan_in
        y = matrix(tape, read, fan_out, count)
        np.dot(matrix(mlp.weights, at, fan_out, fan_in), x, y)
        at += fan_out * fan_in
        for j in range(fan_out):
            bias = mlp.weights[at + j]
            for i in range(count):
                y[j, i] += bias
        at += fan_out
        if layer < len(mlp.sizes) - 1:
            activate(tape[read : read + count * fan_out], mlp.activation)
        x = y


@kernel
def sum_samples(values: Floats, sums: Floats) -> None:
    """Through BLAS, since a loop may not reorder a sum, and so cannot vectorise it."""
    ones = np.empty(values.shape[1], np.float32)
    for i in range(len(ones)):
        ones[i] = 1
    np.dot(values, ones, sums)


@kernel
def backward(mlp: Mlp, count: int, tape: Floats, slopes: Floats, gradient: Floats) -> None:
    """From the loss's slopes at the last layer, in a second tape, to every layer's gradient."""
    at = np.int64(0)
    for layer in range(1, len(mlp.sizes)):
        at += (mlp.sizes[layer - 1] + 1) * mlp.sizes[layer]
    read = count * (tape_width(mlp) - mlp.sizes[-1])
    for layer in range(len(mlp.sizes) - 1, 0, -1):
        fan_in, fan_out = mlp.sizes[layer - 1], mlp.sizes[layer]
        dy = matrix(slopes, read, fan_out, count)
        read -= count * fan_in
        at -= fan_out
        sum_samples(dy, gradient[at : at + fan_out])
        at -= fan_out * fan_in
        np.dot(dy, matrix(tape, read, fan_in, count).T, matrix(gradient, at, fan_out, fan_in))
        if layer > 1:
            weights = matrix(mlp.weights, at, fan_out, fan_in)
            np.dot(weights.T, dy, matrix(slopes, read, fan_in, count))
            end = read + count * fan_in
            multiply_by_slope(slopes[read:end], tape[read:end], mlp.activation)

"""Forward and backward through an MLP's layers.

A `tape` holds every layer's values in turn, inputs first. Inside the kernels all matrices are
[features, samples]: layers may be a few units wide, and only long inner loops vectorise.
A tape's samples are padded with zeros to a multiple of `LANES`. To train with SiLU, `derivatives`
is a second tape that holds the activation's derivatives; otherwise it is empty.
"""

import numpy as np

from distill.arrays import Array, Floats
from distill.kernels.activations import ZERO, activate, multiply_by_derivative
from distill.kernels.compiler import inner
from distill.kernels.lanes import LANES
from distill.kernels.layout import Mlp
from distill.kernels.products import multiply, multiply_transposed, sum_samples


@inner
def matrix(flat: Floats, start: int | np.int64, rows: int, columns: int) -> Floats:
    return flat[start : start + rows * columns].reshape((rows, columns))


@inner
def padded(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@inner
def tape_length(mlp: Mlp, count: int) -> int:
    width = 0
    for size in mlp.sizes:
        width += size
    return width * padded(count)


@inner
def last_layer(mlp: Mlp, tape: Floats, count: int) -> Floats:
    outputs = mlp.sizes[-1]
    return matrix(tape, tape_length(mlp, count) - outputs * padded(count), outputs, padded(count))


@inner
def clear_padding(values: Floats, count: int) -> None:
    for j in range(len(values)):
        for i in range(count, values.shape[1]):
            values[j, i] = ZERO


@inner
def gather(table: Floats, indices: Array, gathered: Floats) -> None:
    """Rows `indices` of a [samples, features] table, transposed."""
    for i in range(len(indices)):
        index = np.uint64(indices[i])
        for j in range(table.shape[1]):
            gathered[j, i] = table[index, j]


@inner
def forward(mlp: Mlp, inputs: Floats, indices: Array, tape: Floats, derivatives: Floats) -> None:
    """Normalise the rows `indices` of `inputs`, and run them through the layers."""
    count = padded(len(indices))
    read, at = np.int64(0), np.int64(0)  # places in the tape and in the weights
    x = matrix(tape, read, mlp.sizes[0], count)
    gather(inputs, indices, x)
    clear_padding(x, len(indices))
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
        weights = matrix(mlp.weights, at, fan_out, fan_in)
        at += weights.size + fan_out
        multiply(weights, x, mlp.weights[at - fan_out : at], y)
        if layer < len(mlp.sizes) - 1:
            end = read + count * fan_out
            activate(tape[read:end], mlp.activation, derivatives[read:end])
        x = y


@inner
def backward(
    mlp: Mlp, count: int, tape: Floats, derivatives: Floats, d_tape: Floats, gradient: Floats
) -> None:
    """Backpropagate from the last layer's gradients in `d_tape`, into the weights' `gradient`."""
    at = np.int64(0)
    for layer in range(1, len(mlp.sizes)):
        at += (mlp.sizes[layer - 1] + 1) * mlp.sizes[layer]
    clear_padding(last_layer(mlp, d_tape, count), count)
    count = padded(count)
    read = tape_length(mlp, count) - count * mlp.sizes[-1]
    for layer in range(len(mlp.sizes) - 1, 0, -1):
        fan_in, fan_out = mlp.sizes[layer - 1], mlp.sizes[layer]
        dy = matrix(d_tape, read, fan_out, count)
        read -= count * fan_in
        at -= fan_out
        sum_samples(dy, gradient[at : at + fan_out])
        at -= fan_out * fan_in
        x = matrix(tape, read, fan_in, count)
        multiply_transposed(dy, x, matrix(gradient, at, fan_out, fan_in))
        if layer > 1:
            weights = matrix(mlp.weights, at, fan_out, fan_in)
            multiply(weights.T, dy, gradient[:0], matrix(d_tape, read, fan_in, count))
            end = read + count * fan_in
            multiply_by_derivative(
                d_tape[read:end], tape[read:end], mlp.activation, derivatives[read:end]
            )

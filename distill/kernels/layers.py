"""Forward and backward through an MLP's layers and head.

A `tape` holds every layer's values in turn, inputs first. Inside the kernels all matrices are
[features, samples]: layers may be a few units wide, and only long inner loops vectorise.
A tape's samples are padded with zeros to a multiple of `LANES`. To train with SiLU, `derivatives`
is a second tape that holds the activation's derivatives; otherwise it is empty.
"""

import numpy as np

from distill.arrays import Array, Floats
from distill.kernels.activations import ZERO, activate, multiply_by_derivative
from distill.kernels.compiler import inlined, inner, view
from distill.kernels.heads import head_backward, head_forward
from distill.kernels.lanes import LANES
from distill.kernels.layout import Mlp
from distill.kernels.products import multiply, multiply_transposed, row_sum


@inner
def padded(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@inner
def tape_length(sizes: Array, count: int) -> int:
    width = 0
    for layer in range(len(sizes)):
        width += sizes[layer]
    return width * padded(count)


@inner
def copy(source: Floats, target: Floats, features: int, count: int) -> None:
    """The first `count` samples; the target's others become zeros."""
    for j in range(features):
        for i in range(count):
            target[j, i] = source[j, i]
        for i in range(count, target.shape[1]):
            target[j, i] = ZERO


@inner
def gather(table: Floats, indices: Array, gathered: Floats) -> None:
    """Rows `indices` of a [samples, features] table, transposed. Any further samples are zeros."""
    for i in range(len(indices)):
        index = np.uint64(indices[i])
        for j in range(table.shape[1]):
            gathered[j, i] = table[index, j]
    for j in range(len(gathered)):
        for i in range(len(indices), gathered.shape[1]):
            gathered[j, i] = ZERO


@inner
def normalise(x: Floats, means: Floats, scales: Floats, limits: Floats) -> None:
    for j in range(len(x)):
        mean, scale, limit = means[j], scales[j], limits[j]
        for i in range(x.shape[1]):
            value = (x[j, i] - mean) * scale
            value = limit if value > limit else value
            x[j, i] = -limit if value < -limit else value


@inner
def forward(
    mlp: Mlp, inputs: Floats, indices: Array, tape: Floats, derivatives: Floats, result: Floats
) -> None:
    """Normalise the rows `indices` of `inputs`, and run them through the layers and the head."""
    count = padded(len(indices))
    read, at = np.int64(0), np.int64(0)  # places in the tape and in the weights
    x = view(tape, read, (mlp.sizes[0], count))
    gather(inputs, indices, x)
    normalise(x, mlp.mean, mlp.scale, mlp.limit)
    for layer in range(1, len(mlp.sizes)):
        fan_in, fan_out = mlp.sizes[layer - 1], mlp.sizes[layer]
        read += count * fan_in
        y = view(tape, read, (fan_out, count))
        weights = view(mlp.weights, at, (fan_out, fan_in))
        multiply(weights, x, view(mlp.weights, at + weights.size, (fan_out,)), y)
        at += weights.size + fan_out
        if layer < len(mlp.sizes) - 1:
            kept = view(derivatives, read, (y.size if len(derivatives) else 0,))
            activate(mlp.activation[0], (view(tape, read, (y.size,)), kept))
        x = y
    copy(x, result, len(x), len(indices))
    if mlp.head[0]:
        head_forward(mlp.head[0], (result, mlp.weights, mlp.groups, mlp.max_log_sigma))


@inlined
def backward(
    mlp: Mlp,
    tape: Floats,
    derivatives: Floats,
    result: Floats,
    d_result: Floats,
    gradient: Floats,
    d_inputs: Floats,
) -> None:
    """From the gradients of the head's result: the weights', and the inputs' unless it is empty."""
    at, count, d_tape = np.int64(0), padded(result.shape[1]), np.empty(len(tape), np.float32)
    for layer in range(1, len(mlp.sizes)):
        at += (mlp.sizes[layer - 1] + 1) * mlp.sizes[layer]
    read, shape = len(tape) - count * mlp.sizes[-1], (mlp.sizes[-1], count)
    if mlp.head[1]:
        head_backward(
            mlp.head[1], (d_result, view(tape, read, shape), result, mlp.groups, gradient)
        )
    dy = view(d_tape, read, shape)
    copy(d_result, dy, shape[0], result.shape[1])
    for layer in range(len(mlp.sizes) - 1, 0, -1):
        fan_in, fan_out = mlp.sizes[layer - 1], mlp.sizes[layer]
        read -= count * fan_in
        at -= fan_out * (fan_in + 1)
        for j in range(fan_out):
            gradient[at + fan_out * fan_in + j] = row_sum(dy, j)
        x, dx = view(tape, read, (fan_in, count)), view(d_tape, read, (fan_in, count))
        multiply_transposed(dy, x, view(gradient, at, (fan_out, fan_in)))
        if layer > 1 or len(d_inputs):
            multiply(view(mlp.weights, at, (fan_out, fan_in)).T, dy, view(gradient, 0, (0,)), dx)
        if layer > 1:
            flat = (x.size,)
            vectors = (
                view(d_tape, read, flat),
                view(tape, read, flat),
                view(derivatives, read, flat),
            )
            multiply_by_derivative(mlp.activation[1], vectors)
        dy = dx
    copy(dy, d_inputs, len(d_inputs), result.shape[1])

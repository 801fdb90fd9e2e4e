"""Gradient, Adam, and a whole epoch of both in one call."""

from typing import NamedTuple

import numpy as np

from distill.arrays import Array, Floats
from distill.kernels import layers
from distill.kernels.activations import ZERO
from distill.kernels.compiler import INTEGERS, MATRIX, VECTOR, Interface, inlined, kernel
from distill.kernels.layout import Mlp
from distill.kernels.products import row_sum, squared_norm

LOSS = Interface(MATRIX, MATRIX, INTEGERS, VECTOR, MATRIX, MATRIX)
_call_loss = LOSS.call
BETA1, BETA2 = 0.9, 0.999
_TINY = np.float32(1e-30)  # smaller moments become 0: subnormal numbers are very slow


class CompiledLoss(NamedTuple):
    address: int  # of a function like those in kernels.losses
    hyperparameters: Floats
    weight: float
    summed: bool  # over the minibatch, rather than averaged


class AdamState(NamedTuple):
    gradient: Floats
    mean: Floats
    square: Floats
    steps: Array  # one element
    eps: float
    max_norm: float
    decay: Floats  # each weight's coefficient, or empty


@inlined
def _compute_gradient(
    mlp: Mlp,
    loss: CompiledLoss,
    inputs: Floats,
    targets: Floats,
    indices: Array,
    gradient: Floats,
    d_inputs: Floats,
    totals: Array,
) -> None:
    count = len(indices)
    tape = np.empty(layers.tape_length(mlp.sizes, count), np.float32)
    derivatives = np.empty(len(tape) if mlp.keeps_derivatives else 0, np.float32)
    result = np.empty((mlp.width, count), np.float32)
    d_result = np.empty((mlp.width, count), np.float32)
    gathered = np.empty((targets.shape[1], count), np.float32)
    terms = np.zeros((len(totals), count), np.float32)
    layers.gather(targets, indices, gathered)

    layers.forward(mlp, inputs, indices, tape, derivatives, result)
    _call_loss(loss.address, (result, gathered, mlp.groups, loss.hyperparameters, d_result, terms))
    for j in range(len(totals)):
        totals[j] += row_sum(terms, j)
    weight = np.float32(loss.weight if loss.summed else loss.weight / count)
    for j in range(mlp.width):
        for i in range(count):
            d_result[j, i] *= weight
    layers.backward(mlp, tape, derivatives, result, d_result, gradient, d_inputs)


@inlined
def _apply_gradient(weights: Floats, adam: AdamState, lr: float) -> float:
    """Clip and take Adam's step. Returns the norm; if it is not finite, nothing changes."""
    gradient, mean, square = adam.gradient, adam.mean, adam.square
    for i in range(len(adam.decay)):
        gradient[i] += adam.decay[i] * weights[i]
    norm = np.sqrt(np.float64(squared_norm(gradient)))
    if not np.isfinite(norm):
        return norm
    clip_scale = np.float32(min(1.0, adam.max_norm / (norm + 1e-6)) if adam.max_norm else 1.0)
    adam.steps[0] += 1
    steps = np.float64(adam.steps[0])
    step_size = np.float32(lr / (1 - BETA1**steps))
    unbias, eps = np.float32((1 - BETA2**steps) ** -0.5), np.float32(adam.eps)
    for i in range(len(weights)):
        g = gradient[i] * clip_scale
        m = np.float32(BETA1) * mean[i] + np.float32(1 - BETA1) * g
        v = np.float32(BETA2) * square[i] + np.float32(1 - BETA2) * g * g
        mean[i] = m if abs(m) > _TINY else ZERO
        square[i] = v if v > _TINY else ZERO
        weights[i] -= step_size * m / (np.sqrt(v) * unbias + eps)
    return norm


@kernel
def compute_gradient(
    mlp: Mlp,
    loss: CompiledLoss,
    inputs: Floats,
    targets: Floats,
    indices: Array,
    gradient: Floats,
    d_inputs: Floats,
    totals: Array,
) -> None:
    _compute_gradient(mlp, loss, inputs, targets, indices, gradient, d_inputs, totals)


@kernel
def apply_gradient(weights: Floats, adam: AdamState, lr: float) -> float:
    return _apply_gradient(weights, adam, lr)


@kernel
def run_epoch(
    mlp: Mlp,
    loss: CompiledLoss,
    adam: AdamState,
    inputs: Floats,
    targets: Floats,
    order: Array,
    minibatch: int,
    lr: float,
    totals: Array,
) -> float:
    """A step for each minibatch of the rows in `order`. Returns the sum of the gradient norms."""
    norms, unwanted = 0.0, np.empty((0, 0), np.float32)
    for start in range(0, len(order), minibatch):
        indices = order[start : start + minibatch]
        _compute_gradient(mlp, loss, inputs, targets, indices, adam.gradient, unwanted, totals)
        norms += _apply_gradient(mlp.weights, adam, lr)
        if not np.isfinite(norms):
            break
    return norms

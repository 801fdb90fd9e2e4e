"""The heads of distill.policies.heads, forward and backward.

Each works in place. Forward, `result` begins with the last layer's outputs. Backward, `gradients`
has those of the result, and is left with those of the outputs.
"""

import numpy as np
from numba import float32

from distill.arrays import Array, Floats
from distill.kernels.activations import ZERO, exp
from distill.kernels.compiler import INTEGERS, MATRIX, VECTOR, Interface
from distill.kernels.products import row_sum
from distill.policies import heads
from distill.policies.heads import MIN_LOG_SIGMA

FORWARD = Interface(MATRIX, VECTOR, INTEGERS, float32)
BACKWARD = Interface(MATRIX, MATRIX, MATRIX, INTEGERS, VECTOR)
head_forward, head_backward = FORWARD.call, BACKWARD.call


def shared_sigma_forward(result: Floats, weights: Floats, groups: Array, high: np.float32) -> None:
    for j in range(len(result) // 2, len(result)):
        log_sigma = weights[len(weights) - len(result) + j]
        for i in range(result.shape[1]):
            result[j, i] = log_sigma


def shared_sigma_backward(
    gradients: Floats, outputs: Floats, result: Floats, groups: Array, d_weights: Floats
) -> None:
    for j in range(len(outputs), len(result)):
        d_weights[len(d_weights) - len(result) + j] = row_sum(gradients, j)


def state_sigma_forward(result: Floats, weights: Floats, groups: Array, high: np.float32) -> None:
    low = np.float32(MIN_LOG_SIGMA)
    for j in range(len(result) // 2, len(result)):
        logs = result[j]
        for i in range(len(logs)):
            logs[i] = low if logs[i] < low else high if logs[i] > high else logs[i]


def state_sigma_backward(
    gradients: Floats, outputs: Floats, result: Floats, groups: Array, d_weights: Floats
) -> None:
    for j in range(len(result) // 2, len(result)):
        raw, clamped, gradient = outputs[j], result[j], gradients[j]
        for i in range(len(gradient)):
            gradient[i] *= np.float32(clamped[i] == raw[i])  # no gradient where it clamps


def softmax_forward(result: Floats, weights: Floats, groups: Array, high: np.float32) -> None:
    start = 0
    for categories in groups:
        for i in range(result.shape[1]):
            top, total = result[start, i], ZERO
            for j in range(start, start + categories):
                top = result[j, i] if result[j, i] > top else top
            for j in range(start, start + categories):
                result[j, i] -= top
                total += exp(result[j, i])
            log_total = np.log(total)
            for j in range(start, start + categories):
                result[j, i] -= log_total
        start += categories


def softmax_backward(
    gradients: Floats, outputs: Floats, result: Floats, groups: Array, d_weights: Floats
) -> None:
    start = 0
    for categories in groups:
        for i in range(result.shape[1]):
            total = ZERO
            for j in range(start, start + categories):
                total += gradients[j, i]
            for j in range(start, start + categories):
                gradients[j, i] -= exp(result[j, i]) * total
        start += categories


HEADS = {
    heads.Head: None,  # which changes nothing
    heads.SharedSigma: (shared_sigma_forward, shared_sigma_backward),
    heads.StateSigma: (state_sigma_forward, state_sigma_backward),
    heads.Softmax: (softmax_forward, softmax_backward),
}

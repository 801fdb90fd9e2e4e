"""The heads of distill.policies.heads, forward and backward."""

import numpy as np

from distill.arrays import Floats
from distill.kernels.activations import ZERO, exp
from distill.kernels.compiler import inner
from distill.kernels.layout import SHARED_SIGMA, SOFTMAX, STATE_SIGMA, Mlp
from distill.kernels.products import sum_samples
from distill.policies.heads import MIN_LOG_SIGMA


@inner
def copy(source: Floats, target: Floats, features: int, count: int) -> None:
    for j in range(features):
        for i in range(count):
            target[j, i] = source[j, i]


@inner
def forward(mlp: Mlp, outputs: Floats, result: Floats) -> None:
    size, count = len(outputs), result.shape[1]
    copy(outputs, result, size, count)
    if mlp.head == SHARED_SIGMA:
        for j in range(size):
            log_sigma = mlp.weights[len(mlp.weights) - size + j]
            for i in range(count):
                result[size + j, i] = log_sigma
    elif mlp.head == STATE_SIGMA:
        low, high = np.float32(MIN_LOG_SIGMA), np.float32(mlp.max_log_sigma)
        for logs in result[size // 2 :]:
            for i in range(count):
                logs[i] = low if logs[i] < low else high if logs[i] > high else logs[i]
    elif mlp.head == SOFTMAX:
        start = 0
        for categories in mlp.groups:
            logits = result[start : start + categories]
            start += categories
            for i in range(count):
                top, total = logits[0, i], ZERO
                for j in range(categories):
                    top = max(top, logits[j, i])
                for j in range(categories):
                    logits[j, i] -= top
                    total += exp(logits[j, i])
                log_total = np.log(total)
                for j in range(categories):
                    logits[j, i] -= log_total


@inner
def backward(
    mlp: Mlp, outputs: Floats, result: Floats, d_result: Floats, d_outputs: Floats, gradient: Floats
) -> None:
    size, count = len(outputs), result.shape[1]
    copy(d_result, d_outputs, size, count)
    if mlp.head == SHARED_SIGMA:
        sum_samples(d_result[size:], gradient[len(gradient) - size :])
    elif mlp.head == STATE_SIGMA:
        for j in range(size // 2, size):
            raw, clamped, gradients = outputs[j], result[j], d_outputs[j]
            for i in range(count):
                gradients[i] *= np.float32(clamped[i] == raw[i])  # no gradient where it clamps
    elif mlp.head == SOFTMAX:
        start = 0
        for categories in mlp.groups:
            for i in range(count):
                total = ZERO
                for j in range(start, start + categories):
                    total += d_result[j, i]
                for j in range(start, start + categories):
                    d_outputs[j, i] -= exp(result[j, i]) * total
            start += categories

"""The heads of distill.policies.networks, forward and backward."""

import numpy as np

from distill.arrays import Floats
from distill.fused.compiler import kernel
from distill.fused.layout import SHARED_SIGMA, SOFTMAX, STATE_SIGMA, Mlp
from distill.policies.networks import MIN_LOG_SIGMA


@kernel
def forward(mlp: Mlp, outputs: Floats, result: Floats) -> None:
    rows, size = outputs.shape
    for i in range(rows):
        for j in range(size):
            result[i, j] = outputs[i, j]
    if mlp.head == SHARED_SIGMA:
        log_sigma = mlp.weights[len(mlp.weights) - size :]
        for i in range(rows):
            for j in range(size):
                result[i, size + j] = log_sigma[j]
    elif mlp.head == STATE_SIGMA:
        for i in range(rows):
            for j in range(size // 2, size):
                result[i, j] = min(max(outputs[i, j], MIN_LOG_SIGMA), mlp.max_log_sigma)
    elif mlp.head == SOFTMAX:
        start = 0
        for count in mlp.groups:
            for i in range(rows):
                top, total = outputs[i, start], np.float32(0)
                for j in range(start, start + count):
                    top = max(top, outputs[i, j])
                for j in range(start, start + count):
                    result[i, j] -= top
                    total += np.exp(result[i, j])
                log_total = np.log(total)
                for j in range(start, start + count):
                    result[i, j] -= log_total
            start += count


@kernel
def backward(
    mlp: Mlp, outputs: Floats, result: Floats, d_result: Floats, d_outputs: Floats, gradient: Floats
) -> None:
    rows, size = outputs.shape
    for i in range(rows):
        for j in range(size):
            d_outputs[i, j] = d_result[i, j]
    if mlp.head == SHARED_SIGMA:
        for j in range(size):
            total = np.float32(0)
            for i in range(rows):
                total += d_result[i, size + j]
            gradient[len(gradient) - size + j] = total
    elif mlp.head == STATE_SIGMA:
        for i in range(rows):
            for j in range(size // 2, size):
                if result[i, j] != outputs[i, j]:  # it was clamped
                    d_outputs[i, j] = 0
    elif mlp.head == SOFTMAX:
        start = 0
        for count in mlp.groups:
            for i in range(rows):
                total = np.float32(0)
                for j in range(start, start + count):
                    total += d_result[i, j]
                for j in range(start, start + count):
                    d_outputs[i, j] -= np.exp(result[i, j]) * total
            start += count

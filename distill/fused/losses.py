"""The losses of distill.methods, with their slopes worked by hand.

Each takes the head's `result` [rows, width] and the minibatch's `targets`, fills `slopes` with
each row's ∂loss/∂result, and adds each row's reported terms to `totals`.
"""

import numpy as np

from distill.arrays import Array, Floats
from distill.fused.activations import HALF, ONE, TWO
from distill.fused.compiler import kernel
from distill.fused.layout import SOFTMAX, Mlp

SQUARED_ERROR, SURROGATE, FORWARD_KL, REVERSE_KL = range(4)
_HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


@kernel
def evaluate(
    kind: int,
    mlp: Mlp,
    result: Floats,
    targets: Floats,
    knobs: Floats,
    slopes: Floats,
    totals: Array,
) -> None:
    if kind == SQUARED_ERROR:
        for i in range(len(result)):
            error = result[i, 0] - targets[i, 0]
            totals[0] += error * error
            slopes[i, 0] = TWO * error
    elif kind == SURROGATE and mlp.head == SOFTMAX:
        categorical_surrogate(mlp.groups, result, targets, knobs, slopes, totals)
    elif kind == SURROGATE:
        gaussian_surrogate(result, targets, knobs, slopes, totals)
    elif mlp.head == SOFTMAX:
        categorical_kl(kind == FORWARD_KL, result, targets, slopes, totals)
    else:
        gaussian_kl(kind == FORWARD_KL, result, targets, knobs, slopes, totals)


@kernel
def surrogate_slope(log_ratio: float, advantage: float, clip: float, totals: Array) -> float:
    """∂loss/∂log-probability. Adds the loss and whether it was clipped to the totals."""
    ratio = np.exp(log_ratio)
    clipped = min(max(ratio, 1 - clip), 1 + clip)
    totals[0] -= min(ratio * advantage, clipped * advantage)
    totals[2] += clipped != ratio
    return 0.0 if ratio * advantage > clipped * advantage else -ratio * advantage


@kernel
def gaussian_surrogate(
    result: Floats, targets: Floats, knobs: Floats, slopes: Floats, totals: Array
) -> None:
    """Targets: the choice, its old log-probability, the advantage. Knobs: clip, entropy weight."""
    size = result.shape[1] // 2
    for i in range(len(result)):
        log_prob = -size * _HALF_LOG_2PI
        for j in range(size):
            precision = np.exp(-result[i, size + j])
            z = (targets[i, j] - result[i, j]) * precision
            log_prob -= HALF * z * z + result[i, size + j]
            totals[1] += result[i, size + j] + _HALF_LOG_2PI + 0.5
            slopes[i, j], slopes[i, size + j] = z * precision, z * z - ONE
        slope = surrogate_slope(log_prob - targets[i, size], targets[i, size + 1], knobs[0], totals)
        for j in range(size):
            slopes[i, j] *= slope
            slopes[i, size + j] = slopes[i, size + j] * slope - knobs[1]


@kernel
def categorical_surrogate(
    groups: Array, result: Floats, targets: Floats, knobs: Floats, slopes: Floats, totals: Array
) -> None:
    size = len(groups)
    for i in range(len(result)):
        for j in range(result.shape[1]):
            probability = np.exp(result[i, j])
            totals[1] -= probability * result[i, j]
            slopes[i, j] = knobs[1] * probability * (result[i, j] + ONE)
        log_prob, start = 0.0, 0
        for g in range(size):
            log_prob += result[i, start + int(targets[i, g])]
            start += groups[g]
        slope = surrogate_slope(log_prob - targets[i, size], targets[i, size + 1], knobs[0], totals)
        start = 0
        for g in range(size):
            slopes[i, start + int(targets[i, g])] += slope
            start += groups[g]


@kernel
def gaussian_kl(
    is_forward: bool, result: Floats, targets: Floats, knobs: Floats, slopes: Floats, totals: Array
) -> None:
    """Targets: the teacher's parameters. Knobs: the lowest, then the highest, useful means."""
    size = result.shape[1] // 2
    total = 0.0
    for i in range(len(result)):
        for j in range(size):
            ours, theirs, low, high = result[i, j], targets[i, j], knobs[j], knobs[size + j]
            agrees = (theirs <= low and ours < low) or (theirs >= high and ours > high)
            error = np.float32(0) if agrees else ours - theirs
            log_p, log_q = targets[i, size + j], result[i, size + j]
            if not is_forward:
                log_p, log_q = log_q, log_p
            precision, ratio = np.exp(-TWO * log_q), np.exp(TWO * (log_p - log_q))
            spread = ratio + error * error * precision
            total += HALF * (spread - ONE) + log_q - log_p
            slopes[i, j] = error * precision
            slopes[i, size + j] = ONE - spread if is_forward else ratio - ONE
    totals[0] += total


@kernel
def categorical_kl(
    is_forward: bool, result: Floats, targets: Floats, slopes: Floats, totals: Array
) -> None:
    for i in range(len(result)):
        for j in range(result.shape[1]):
            gap = targets[i, j] - result[i, j]
            if is_forward:
                probability = np.exp(targets[i, j])
                totals[0] += probability * gap
                slopes[i, j] = -probability
            else:
                probability = np.exp(result[i, j])
                totals[0] -= probability * gap
                slopes[i, j] = probability * (ONE - gap)

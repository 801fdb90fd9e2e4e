"""The losses of distill.methods, with their slopes worked by hand.

Each takes the head's `result`, the minibatch's `targets`, a softmax's `groups` (or none) and its
`knobs`. It fills `slopes` with each sample's ∂loss/∂result, and adds each sample's reported terms
to `terms`.
"""

import numpy as np

from distill.arrays import Array, Floats
from distill.fused.activations import HALF, ONE, TWO, ZERO, exp
from distill.fused.compiler import inner
from distill.fused.projection import project, pull_back

_HALF_LOG_2PI = np.float32(0.5 * np.log(2 * np.pi))


@inner
def surrogate(
    result: Floats, targets: Floats, groups: Array, knobs: Floats, slopes: Floats, terms: Floats
) -> None:
    if len(groups):
        categorical_surrogate(groups, result, targets, knobs, slopes, terms)
    else:
        gaussian_surrogate(result, targets, knobs, slopes, terms)


def projected_surrogate(
    result: Floats, targets: Floats, groups: Array, knobs: Floats, slopes: Floats, terms: Floats
) -> None:
    """Targets are the old distribution, then the surrogate's."""
    old, taken = targets[: len(result)], targets[len(result) :]
    projected, shares = np.empty(result.shape, np.float32), np.empty(result.shape[1] + 1)
    project(result, old, knobs, projected, shares)
    gaussian_surrogate(projected, taken, knobs, slopes, terms)
    pull_back(result, old, knobs, projected, shares, slopes, terms[2])


@inner
def divergence(
    result: Floats, targets: Floats, groups: Array, knobs: Floats, slopes: Floats, terms: Floats
) -> None:
    """The first knob says whether it is the forward KL."""
    if len(groups):
        categorical_kl(knobs[0] != 0, result, targets, slopes, terms)
    else:
        gaussian_kl(knobs[0] != 0, result, targets, knobs[1:], slopes, terms)


def kickstart(
    result: Floats, targets: Floats, groups: Array, knobs: Floats, slopes: Floats, terms: Floats
) -> None:
    """Targets and knobs are the KL's around the surrogate's; the third knob is the KL's weight."""
    width, pull = len(result), np.empty(result.shape, np.float32)
    surrogate(result, targets[width:], groups, knobs, slopes, terms)
    divergence(result, targets[:width], groups, knobs[3:], pull, terms[3:])
    for j in range(width):
        for i in range(result.shape[1]):
            slopes[j, i] += knobs[2] * pull[j, i]


def squared_error(
    result: Floats, targets: Floats, groups: Array, knobs: Floats, slopes: Floats, terms: Floats
) -> None:
    """Targets: the return, then the old value if there is a knob, which is the clip range."""
    values, loss = result[0], terms[0]
    for i in range(len(values)):
        error = values[i] - targets[0, i]
        loss[i], slopes[0, i] = error * error, TWO * error
    for i in range(len(values) if len(knobs) else 0):
        clipped = min(max(values[i], targets[1, i] - knobs[0]), targets[1, i] + knobs[0])
        error = clipped - targets[0, i]
        if error * error > loss[i]:
            loss[i], slopes[0, i] = error * error, ZERO


@inner
def forgiven(ours: np.float32, theirs: np.float32, low: np.float32, high: np.float32) -> np.float32:
    """The error in a mean; none if it lies past a limit that the teacher's has reached."""
    agrees = ((theirs <= low) & (ours < low)) | ((theirs >= high) & (ours > high))
    return ZERO if agrees else ours - theirs


def huber(
    result: Floats, targets: Floats, groups: Array, knobs: Floats, slopes: Floats, terms: Floats
) -> None:
    """Knobs: the lowest, then the highest, useful means; then δ."""
    size, delta, endless, loss = len(result) // 2, knobs[-1], np.float32(np.inf), terms[0]
    for j in range(2 * size):
        low, high = (knobs[j], knobs[size + j]) if j < size else (-endless, endless)
        for i in range(len(loss)):
            error = forgiven(result[j, i], targets[j, i], low, high)
            slope = delta if error > delta else -delta if error < -delta else error
            loss[i] += slope * (error - HALF * slope)
            slopes[j, i] = slope


@inner
def clipped_surrogate(log_prob: Floats, targets: Floats, clip: np.float32, terms: Floats) -> Floats:
    """∂loss/∂log-probability. Targets: the choice, its old log-probability, the advantage."""
    old, advantage, slopes = targets[-2], targets[-1], np.empty(len(log_prob), np.float32)
    loss, clips = terms[0], terms[2]
    for i in range(len(log_prob)):
        ratio = exp(log_prob[i] - old[i])
        clipped = ONE - clip if ratio < ONE - clip else ONE + clip if ratio > ONE + clip else ratio
        gain, clipped_gain = ratio * advantage[i], clipped * advantage[i]
        loss[i] -= clipped_gain if gain > clipped_gain else gain
        clips[i] += ONE if clipped != ratio else ZERO
        slopes[i] = ZERO if gain > clipped_gain else -gain
    return slopes


@inner
def gaussian_surrogate(
    result: Floats, targets: Floats, knobs: Floats, slopes: Floats, terms: Floats
) -> None:
    """Knobs: the clip range and the entropy weight."""
    size, count = len(result) // 2, result.shape[1]
    log_prob, entropy, entropy_weight = np.zeros(count, np.float32), terms[1], knobs[1]
    for j in range(size):
        mean = result[j]
        log_sigma = result[size + j]
        d_mean = slopes[j]
        d_log_sigma = slopes[size + j]
        for i in range(count):
            inverse_sigma = exp(-log_sigma[i])
            z = (targets[j, i] - mean[i]) * inverse_sigma
            log_prob[i] -= HALF * z * z + log_sigma[i] + _HALF_LOG_2PI
            entropy[i] += log_sigma[i] + _HALF_LOG_2PI + HALF
            d_mean[i], d_log_sigma[i] = z * inverse_sigma, z * z - ONE
    d_log_prob = clipped_surrogate(log_prob, targets, knobs[0], terms)
    for j in range(2 * size):
        bonus = ZERO if j < size else entropy_weight
        for i in range(count):
            slopes[j, i] = slopes[j, i] * d_log_prob[i] - bonus


@inner
def categorical_surrogate(
    groups: Array, result: Floats, targets: Floats, knobs: Floats, slopes: Floats, terms: Floats
) -> None:
    count = result.shape[1]
    log_prob, entropy, entropy_weight = np.zeros(count, np.float32), terms[1], knobs[1]
    for j in range(len(result)):
        for i in range(count):
            probability = exp(result[j, i])
            entropy[i] -= probability * result[j, i]
            slopes[j, i] = entropy_weight * probability * (result[j, i] + ONE)
    start = 0
    for g in range(len(groups)):
        for i in range(count):
            log_prob[i] += result[start + int(targets[g, i]), i]
        start += groups[g]
    d_log_prob, start = clipped_surrogate(log_prob, targets, knobs[0], terms), 0
    for g in range(len(groups)):
        for i in range(count):
            slopes[start + int(targets[g, i]), i] += d_log_prob[i]
        start += groups[g]


@inner
def gaussian_kl(
    is_forward: bool, result: Floats, targets: Floats, knobs: Floats, slopes: Floats, terms: Floats
) -> None:
    """Targets: the teacher's parameters. Knobs: the lowest, then the highest, useful means."""
    size = len(result) // 2
    p, q = (targets, result) if is_forward else (result, targets)
    for j in range(size):
        ours, theirs, low, high = result[j], targets[j], knobs[j], knobs[size + j]
        log_p, log_q, d_mean, d_log_sigma = p[size + j], q[size + j], slopes[j], slopes[size + j]
        for i in range(len(ours)):
            error = forgiven(ours[i], theirs[i], low, high)
            log_ratio = log_p[i] - log_q[i]
            precision, ratio = exp(-TWO * log_q[i]), exp(TWO * log_ratio)
            spread = ratio + error * error * precision
            terms[0, i] += HALF * (spread - ONE) - log_ratio
            d_mean[i] = error * precision
            d_log_sigma[i] = ONE - spread if is_forward else ratio - ONE


@inner
def categorical_kl(
    is_forward: bool, result: Floats, targets: Floats, slopes: Floats, terms: Floats
) -> None:
    p, q = (targets, result) if is_forward else (result, targets)
    for j in range(len(result)):
        for i in range(result.shape[1]):
            probability, log_ratio = exp(p[j, i]), p[j, i] - q[j, i]
            terms[0, i] += probability * log_ratio
            # The reverse slope has a further + probability, which the softmax cancels.
            slopes[j, i] = -probability if is_forward else probability * log_ratio

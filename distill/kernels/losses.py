"""Compiled losses, with their gradients worked by hand. Matrices are [features, samples].

Each takes the head's `result`; the minibatch's fields, packed into `targets`; a softmax's `groups`
(or none); and its hyperparameters. It fills `gradients` with each sample's ∂loss/∂result, and adds
each sample's metrics to `terms`. The loss's `Kernel` names the fields and metrics, in their order.
"""

import numpy as np

from distill.arrays import Array, Floats
from distill.kernels.activations import HALF, ONE, TWO, ZERO, exp
from distill.kernels.compiler import inner

_HALF_LOG_2PI = np.float32(0.5 * np.log(2 * np.pi))


@inner
def surrogate(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    if len(groups):
        categorical_surrogate(result, targets, groups, hyper, gradients, terms)
    else:
        gaussian_surrogate(result, targets, groups, hyper, gradients, terms)


@inner
def divergence(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    """The KL to the teacher's distribution, which is the target."""
    if len(groups):
        categorical_kl(result, targets, groups, hyper, gradients, terms)
    else:
        gaussian_kl(result, targets, groups, hyper, gradients, terms)


def kickstart(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    """PPO's surrogate, plus a weighted KL to the teacher."""
    width, d_kl = len(result), np.empty(result.shape, np.float32)
    label, taken, kl_weight, kl_hyper = targets[:width], targets[width:], hyper[2], hyper[3:]
    surrogate(result, taken, groups, hyper, gradients, terms)
    divergence(result, label, groups, kl_hyper, d_kl, terms[3:])
    for j in range(width):
        for i in range(result.shape[1]):
            gradients[j, i] += kl_weight * d_kl[j, i]


@inner
def squared_error(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    """The critic's loss. Without a clip range, the targets hold no old values."""
    values, returns, old, clip, loss = result[0], targets[0], targets[-1], hyper[0], terms[0]
    for i in range(len(values)):
        error = values[i] - returns[i]
        loss[i], gradients[0, i] = error * error, TWO * error
    for i in range(len(values) if clip else 0):
        error = min(max(values[i], old[i] - clip), old[i] + clip) - returns[i]
        if error * error > loss[i]:
            loss[i], gradients[0, i] = error * error, ZERO


@inner
def mean_error(
    mean: np.float32, target: np.float32, low: np.float32, high: np.float32
) -> np.float32:
    """mean − target; or 0 if both lie past the same limit, and so are clipped to one action."""
    agrees = ((target <= low) & (mean < low)) | ((target >= high) & (mean > high))
    return ZERO if agrees else mean - target


@inner
def huber(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    """Huber's loss. Hyperparameters: the lower limits of the means, the upper limits, and δ."""
    size, delta, inf, loss = len(result) // 2, hyper[-1], np.float32(np.inf), terms[0]
    for j in range(2 * size):
        low, high = (hyper[j], hyper[size + j]) if j < size else (-inf, inf)
        for i in range(len(loss)):
            error = mean_error(result[j, i], targets[j, i], low, high)
            gradient = delta if error > delta else -delta if error < -delta else error
            loss[i] += gradient * (error - HALF * gradient)
            gradients[j, i] = gradient


def smooth_divergence(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    gaussian_kl(result, targets, groups, hyper[1:], gradients, terms)
    add_excess_change(hyper[0], True, hyper[2:], result, targets, gradients, terms[1])


def smooth_huber(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    huber(result, targets, groups, hyper[1:], gradients, terms)
    add_excess_change(hyper[0], False, hyper[1:], result, targets, gradients, terms[1])


@inner
def add_excess_change(
    weight: np.float32,
    in_sigmas: bool,
    limits: Floats,
    result: Floats,
    targets: Floats,
    gradients: Floats,
    penalties: Floats,
) -> None:
    """The smoothness penalty. Each sample at an odd place is the step after the one before it.

    In sequences, a further row of the targets flags those that are.
    """
    size = len(result) // 2
    in_pairs = len(targets) == len(result)
    for j in range(size):
        mean, target, low, high = result[j], targets[j], limits[j], limits[size + j]
        for i in range(1, len(mean), 2 if in_pairs else 1):
            before, after = min(max(mean[i - 1], low), high), min(max(mean[i], low), high)
            excess = max(abs(after - before) - abs(target[i] - target[i - 1]), ZERO)
            precision = exp(-TWO * targets[size + j, i]) if in_sigmas else ONE
            precision *= ONE if in_pairs else HALF * targets[-1, i]
            penalties[i] += excess * excess * precision
            gradient = (TWO if after > before else -TWO) * weight * excess * precision
            gradients[j, i] += gradient if after == mean[i] else ZERO
            gradients[j, i - 1] -= gradient if before == mean[i - 1] else ZERO


@inner
def clipped_surrogate(log_prob: Floats, targets: Floats, clip: np.float32, terms: Floats) -> Floats:
    """∂loss/∂log-probability. Targets: the action, its old log-probability, the advantage."""
    old, advantage, gradients = targets[-2], targets[-1], np.empty(len(log_prob), np.float32)
    loss, clips = terms[0], terms[2]
    for i in range(len(log_prob)):
        ratio = exp(log_prob[i] - old[i])
        clipped = ONE - clip if ratio < ONE - clip else ONE + clip if ratio > ONE + clip else ratio
        gain, clipped_gain = ratio * advantage[i], clipped * advantage[i]
        loss[i] -= clipped_gain if gain > clipped_gain else gain
        clips[i] += ONE if clipped != ratio else ZERO
        gradients[i] = ZERO if gain > clipped_gain else -gain
    return gradients


@inner
def gaussian_surrogate(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    size, count = len(result) // 2, result.shape[1]
    log_prob, entropy = np.zeros(count, np.float32), terms[1]
    clip, entropy_weight = hyper[0], hyper[1]
    for j in range(size):
        mean, log_sigma = result[j], result[size + j]
        d_mean, d_log_sigma = gradients[j], gradients[size + j]
        for i in range(count):
            inverse_sigma = exp(-log_sigma[i])
            z = (targets[j, i] - mean[i]) * inverse_sigma
            log_prob[i] -= HALF * z * z + log_sigma[i] + _HALF_LOG_2PI
            entropy[i] += log_sigma[i] + _HALF_LOG_2PI + HALF
            d_mean[i], d_log_sigma[i] = z * inverse_sigma, z * z - ONE
    d_log_prob = clipped_surrogate(log_prob, targets, clip, terms)
    for j in range(2 * size):
        bonus = ZERO if j < size else entropy_weight
        for i in range(count):
            gradients[j, i] = gradients[j, i] * d_log_prob[i] - bonus


@inner
def categorical_surrogate(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    count = result.shape[1]
    log_prob, entropy = np.zeros(count, np.float32), terms[1]
    clip, entropy_weight = hyper[0], hyper[1]
    for j in range(len(result)):
        for i in range(count):
            probability = exp(result[j, i])
            entropy[i] -= probability * result[j, i]
            gradients[j, i] = entropy_weight * probability * (result[j, i] + ONE)
    start = 0
    for g in range(len(groups)):
        for i in range(count):
            log_prob[i] += result[start + int(targets[g, i]), i]
        start += groups[g]
    d_log_prob, start = clipped_surrogate(log_prob, targets, clip, terms), 0
    for g in range(len(groups)):
        for i in range(count):
            gradients[start + int(targets[g, i]), i] += d_log_prob[i]
        start += groups[g]


@inner
def gaussian_kl(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    """Hyperparameters: whether it is the forward KL; the means' lower limits; their upper ones."""
    size, is_forward = len(result) // 2, hyper[0] != 0
    p, q = (targets, result) if is_forward else (result, targets)
    for j in range(size):
        mean, target, low, high = result[j], targets[j], hyper[1 + j], hyper[1 + size + j]
        log_p, log_q = p[size + j], q[size + j]
        d_mean, d_log_sigma = gradients[j], gradients[size + j]
        for i in range(len(mean)):
            error = mean_error(mean[i], target[i], low, high)
            log_ratio = log_p[i] - log_q[i]
            precision, ratio = exp(-TWO * log_q[i]), exp(TWO * log_ratio)
            squares = ratio + error * error * precision
            terms[0, i] += HALF * (squares - ONE) - log_ratio
            d_mean[i] = error * precision
            d_log_sigma[i] = ONE - squares if is_forward else ratio - ONE


@inner
def categorical_kl(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    is_forward = hyper[0] != 0
    p, q = (targets, result) if is_forward else (result, targets)
    for j in range(len(result)):
        for i in range(result.shape[1]):
            probability, log_ratio = exp(p[j, i]), p[j, i] - q[j, i]
            terms[0, i] += probability * log_ratio
            # The reverse KL's gradient has a further + probability, which the softmax cancels.
            gradients[j, i] = -probability if is_forward else probability * log_ratio

"""TRPL's compiled loss, for one diagonal σ that all states share.

The mean and the covariance each move along a line: y = c·x, where x is the displacement from the
old policy, and c ≤ 1 the largest share of it within the bound. Let n be the distance's gradient at
y. A gradient a at y becomes c·(a − n·(a·x)/(n·x)) at x if the bound binds, and a if it does not.
"""

import numpy as np

from distill.arrays import Array, Floats
from distill.kernels.activations import TWO
from distill.kernels.compiler import inner
from distill.kernels.losses import gaussian_surrogate

REGION_CODES = {"frobenius": 0, "wasserstein": 1, "kl": 2}
FROBENIUS, WASSERSTEIN, KL = REGION_CODES.values()
# Places among the hyperparameters, after the surrogate's two. SCALED: σ scales the mean's distance.
REGION, MEAN_BOUND, MEAN_WEIGHT, SCALED, COVARIANCE_BOUND, REGRESSION_WEIGHT = range(2, 8)


def projected_surrogate(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    """The surrogate of the projected policy. Targets: the old distribution, then PPO's."""
    old, taken = targets[: len(result)], targets[len(result) :]
    projected, shares = np.empty(result.shape, np.float32), np.empty(result.shape[1] + 1)
    project(result, old, hyper, projected, shares)
    gaussian_surrogate(projected, taken, groups, hyper, gradients, terms)
    backward(result, old, hyper, projected, shares, gradients, terms[2])


@inner
def displacement(region: int, log_sigma: float, old: float) -> tuple[float, float]:
    """One dimension's x, and its derivative in ln σ."""
    if region == FROBENIUS:
        return np.exp(2 * log_sigma) - np.exp(2 * old), 2 * np.exp(2 * log_sigma)
    power = 1.0 if region == WASSERSTEIN else -2.0
    return np.expm1(power * (log_sigma - old)), power * np.exp(power * (log_sigma - old))


@inner
def log_sigma_at(region: int, y: float, old: float) -> tuple[float, float]:
    """ln σ at y, and its derivative in y."""
    if region == FROBENIUS:
        return 0.5 * np.log(np.exp(2 * old) + y), 0.5 / (np.exp(2 * old) + y)
    power = 1.0 if region == WASSERSTEIN else -2.0
    return old + np.log1p(y) / power, 1 / (power * (1 + y))


@inner
def distance(region: int, y: float) -> tuple[float, float]:
    """One dimension's distance at y, and its derivative in y."""
    if region == KL:
        return 0.5 * (np.log1p(y) - y / (1 + y)), 0.5 * y / ((1 + y) * (1 + y))
    return y * y, 2 * y


@inner
def project(result: Floats, old: Floats, hyper: Floats, projected: Floats, shares: Array) -> None:
    """Fill `projected`, and `shares` with each sample's c for the mean, then the covariance's."""
    size, count, region = len(result) // 2, result.shape[1], int(hyper[REGION])
    squares, xs = np.zeros(count, np.float32), np.empty(size)
    for j in range(size):
        scale = hyper[MEAN_WEIGHT] * np.exp(-TWO * hyper[SCALED] * old[size + j, 0])
        for i in range(count):
            squares[i] += scale * (result[j, i] - old[j, i]) * (result[j, i] - old[j, i])
        now, before = np.float64(result[size + j, 0]), np.float64(old[size + j, 0])
        xs[j] = displacement(region, now, before)[0]
    for i in range(count):
        shares[i] = np.sqrt(hyper[MEAN_BOUND] / max(squares[i], hyper[MEAN_BOUND]))
    low, high, share = 0.0, 1.0, 1.0
    while high - low > 1e-9:
        total = 0.0
        for x in xs:
            total += distance(region, share * x)[0]
        low, high = (share, high) if total <= hyper[COVARIANCE_BOUND] else (low, share)
        share = (low + high) / 2
    shares[count] = low
    for j in range(size):
        log_sigma = log_sigma_at(region, low * xs[j], np.float64(old[size + j, 0]))[0]
        for i in range(count):
            projected[j, i] = old[j, i] + shares[i] * (result[j, i] - old[j, i])
            projected[size + j, i] = log_sigma


@inner
def backward(
    result: Floats,
    old: Floats,
    hyper: Floats,
    projected: Floats,
    shares: Array,
    gradients: Floats,
    regression: Floats,
) -> None:
    """Backpropagates the gradients through the projection, and adds the regression's."""
    size, count, region = len(result) // 2, result.shape[1], int(hyper[REGION])
    along, normal = np.zeros(count + 1), np.zeros(count + 1)  # a·x and n·x
    a, n = np.zeros(size), np.empty(size)  # of the covariance
    for j in range(size):
        before = np.float64(old[size + j, 0])
        scale = np.exp(-2 * hyper[SCALED] * before)
        x = displacement(region, np.float64(result[size + j, 0]), before)[0]
        for i in range(count):
            along[i] += gradients[j, i] * (result[j, i] - old[j, i])
            normal[i] += scale * (result[j, i] - old[j, i]) * (result[j, i] - old[j, i])
            a[j] += gradients[size + j, i]
        y = np.float64(shares[count] * x)
        a[j] *= log_sigma_at(region, y, before)[1] / count
        n[j] = distance(region, y)[1]
        along[count] += a[j] * x
        normal[count] += n[j] * x
    for i in range(count + 1):
        along[i] = along[i] / normal[i] if shares[i] < 1 else 0.0
    for j in range(size):
        now = np.float64(result[size + j, 0])
        before = np.float64(old[size + j, 0])
        after = np.float64(projected[size + j, 0])
        d_x = displacement(region, now, before)[1]
        through_sigma = shares[count] * (a[j] - n[j] * along[count]) * d_x
        away, d_away = displacement(region, now, after)
        gap, d_gap = distance(region, away)
        scale = np.exp(-2 * hyper[SCALED] * before)
        weight = hyper[MEAN_WEIGHT] * np.exp(-2 * hyper[SCALED] * after)
        for i in range(count):
            through = shares[i] * (gradients[j, i] - scale * (result[j, i] - old[j, i]) * along[i])
            miss = result[j, i] - projected[j, i]
            regression[i] += weight * miss * miss + gap
            gradients[j, i] = through + hyper[REGRESSION_WEIGHT] * 2 * weight * miss
            gradients[size + j, i] = through_sigma + hyper[REGRESSION_WEIGHT] * d_gap * d_away

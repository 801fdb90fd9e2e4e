"""The projection of distill.methods.trpl, for one diagonal σ that all states share.

Each part moves along a line: y = c·x, where x is its way from the old policy and c ≤ 1 the largest
share within the bound. With n the distance's slope at y, a slope a at y is c·(a − n·(a·x)/(n·x))
at x if the bound binds, and a if it does not.

Knobs, after the surrogate's two: the region, the mean's bound and weight, whether σ scales the
mean's distance, the covariance's bound, and the regression's weight.
"""

import numpy as np

from distill.arrays import Array, Floats
from distill.fused.activations import TWO
from distill.fused.compiler import inner

REGION_CODES = {"frobenius": 0, "wasserstein": 1, "kl": 2}
FROBENIUS, WASSERSTEIN, KL = REGION_CODES.values()


@inner
def way(region: int, log_sigma: float, old: float) -> tuple[float, float]:
    """x, and its slope in ln σ."""
    if region == FROBENIUS:
        return np.exp(2 * log_sigma) - np.exp(2 * old), 2 * np.exp(2 * log_sigma)
    power = 1.0 if region == WASSERSTEIN else -2.0
    return np.expm1(power * (log_sigma - old)), power * np.exp(power * (log_sigma - old))


@inner
def arrival(region: int, y: float, old: float) -> tuple[float, float]:
    """ln σ at y, and its slope in y."""
    if region == FROBENIUS:
        return 0.5 * np.log(np.exp(2 * old) + y), 0.5 / (np.exp(2 * old) + y)
    power = 1.0 if region == WASSERSTEIN else -2.0
    return old + np.log1p(y) / power, 1 / (power * (1 + y))


@inner
def distance(region: int, y: float) -> tuple[float, float]:
    """One dimension's, and its slope in y."""
    if region == KL:
        return 0.5 * (np.log1p(y) - y / (1 + y)), 0.5 * y / ((1 + y) * (1 + y))
    return y * y, 2 * y


@inner
def project(result: Floats, old: Floats, knobs: Floats, projected: Floats, shares: Array) -> None:
    """`shares` gets each sample's c for the mean, and then the covariance's."""
    size, count, region = len(result) // 2, result.shape[1], int(knobs[2])
    squares, ways = np.zeros(count, np.float32), np.empty(size)
    for j in range(size):
        scale = knobs[4] * np.exp(-TWO * knobs[5] * old[size + j, 0])
        for i in range(count):
            squares[i] += scale * (result[j, i] - old[j, i]) * (result[j, i] - old[j, i])
        ways[j] = way(region, np.float64(result[size + j, 0]), np.float64(old[size + j, 0]))[0]
    for i in range(count):
        shares[i] = np.sqrt(knobs[3] / max(squares[i], knobs[3]))
    low, high, share = 0.0, 1.0, 1.0
    while high - low > 1e-9:
        total = 0.0
        for x in ways:
            total += distance(region, share * x)[0]
        low, high = (share, high) if total <= knobs[6] else (low, share)
        share = (low + high) / 2
    shares[count] = low
    for j in range(size):
        log_sigma = arrival(region, low * ways[j], np.float64(old[size + j, 0]))[0]
        for i in range(count):
            projected[j, i] = old[j, i] + shares[i] * (result[j, i] - old[j, i])
            projected[size + j, i] = log_sigma


@inner
def pull_back(
    result: Floats,
    old: Floats,
    knobs: Floats,
    projected: Floats,
    shares: Array,
    slopes: Floats,
    regression: Floats,
) -> None:
    """Turns slopes at the projection into slopes at the result, and adds the regression's."""
    size, count, region = len(result) // 2, result.shape[1], int(knobs[2])
    along, normal = np.zeros(count + 1), np.zeros(count + 1)  # a·x and n·x
    a, n = np.zeros(size), np.empty(size)  # of the covariance
    for j in range(size):
        before = np.float64(old[size + j, 0])
        scale = np.exp(-2 * knobs[5] * before)
        x = way(region, np.float64(result[size + j, 0]), before)[0]
        for i in range(count):
            along[i] += slopes[j, i] * (result[j, i] - old[j, i])
            normal[i] += scale * (result[j, i] - old[j, i]) * (result[j, i] - old[j, i])
            a[j] += slopes[size + j, i]
        y = np.float64(shares[count] * x)
        a[j] *= arrival(region, y, before)[1] / count
        n[j] = distance(region, y)[1]
        along[count] += a[j] * x
        normal[count] += n[j] * x
    for i in range(count + 1):
        along[i] = along[i] / normal[i] if shares[i] < 1 else 0.0
    for j in range(size):
        now = np.float64(result[size + j, 0])
        before = np.float64(old[size + j, 0])
        after = np.float64(projected[size + j, 0])
        slope = shares[count] * (a[j] - n[j] * along[count]) * way(region, now, before)[1]
        away, steepness = way(region, now, after)
        gap, gap_slope = distance(region, away)
        scale, weight = np.exp(-2 * knobs[5] * before), knobs[4] * np.exp(-2 * knobs[5] * after)
        for i in range(count):
            through = shares[i] * (slopes[j, i] - scale * (result[j, i] - old[j, i]) * along[i])
            miss = result[j, i] - projected[j, i]
            regression[i] += weight * miss * miss + gap
            slopes[j, i] = through + knobs[7] * 2 * weight * miss
            slopes[size + j, i] = slope + knobs[7] * gap_slope * steepness

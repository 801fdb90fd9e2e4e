"""Statistics of a few runs that differ only in their seed.

Student's t is exact where results are normal across seeds. With a few seeds nothing does better.
"""

import numpy as np
from scipy.special import stdtr, stdtrit

from distill.arrays import Array

LEVEL = 0.95


def mean_and_margin(values: Array) -> tuple[Array, Array]:
    """Over the first axis, without NaNs. The confidence interval is the mean ± the margin.

    The margin is NaN where there are fewer than two values, and the mean where there are none.
    """
    is_known = np.isfinite(values)
    count = is_known.sum(0)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        mean = np.where(is_known, values, 0).sum(0) / count
        variance = np.where(is_known, (values - mean) ** 2, 0).sum(0) / (count - 1)
        margin = stdtrit(count - 1, (1 + LEVEL) / 2) * np.sqrt(variance / count)
    return mean, margin


def interquartile_mean(values: Array) -> float:
    """Without the lowest and the highest quarter, rounded down (Agarwal et al. 2021)."""
    cut = len(values) // 4
    return float(np.sort(values)[cut : len(values) - cut].mean())


def p_value(one: Array, other: Array) -> float:
    """Of a two-sided test that their means are equal, whatever their variances.

    It is Welch's t, with the smaller group's degrees of freedom (Hsu), which never overstates the
    evidence. With Welch's own, a few seeds of unequal spread differ by chance too often.
    """
    error = np.sqrt(sum(each.var(ddof=1) / len(each) for each in (one, other)))
    difference, freedom = abs(one.mean() - other.mean()), min(len(one), len(other)) - 1
    if not error:
        return 0.0 if difference else 1.0
    return float(2 * stdtr(freedom, -difference / error))


def adjusted(p_values: Array) -> Array:
    """Holm's: those below α then include a false one with a chance of at most α, in all."""
    order, result = np.argsort(p_values), np.empty(len(p_values))
    result[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return result.clip(max=1)

"""The score: how much of the way from random actions to the teacher a student gets."""

from typing import NamedTuple

import numpy as np

from distill.arrays import Array

_RESAMPLES = 2000


class Score(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # 95%; a single episode gives none


def is_ahead(one: Array, other: Array) -> bool:
    """Whether the lead of `one`, on the same episodes, is more than noise, at 95%."""
    return bool(np.percentile(_resampled_means(one - other), 2.5) > 0)


def score(student: Array, teacher: Array, random: Array) -> Score | None:
    """From returns on the same seeds, with a paired bootstrap. None if the teacher has no lead."""
    if not is_ahead(teacher, random):
        return None
    value = float((student - random).mean() / (teacher - random).mean())
    if len(student) == 1:
        return Score(value, None)
    leads = np.maximum(_resampled_means(teacher - random), np.finfo(np.float32).tiny)
    low, high = np.percentile(_resampled_means(student - random) / leads, [2.5, 97.5])
    return Score(value, (float(low), float(high)))


def _resampled_means(values: Array) -> Array:
    # A fixed seed draws the same episodes for every array, which is what pairs them.
    rng = np.random.default_rng(0)
    count = len(values)
    return np.array([values[rng.integers(count, size=count)].mean() for _ in range(_RESAMPLES)])


class Forecast(NamedTuple):
    value: float
    error: float  # the standard error of `value`
    spread: float  # σ of one episode's contribution to a paired score


def forecast(student: Array, teacher: Array, random: Array) -> Forecast:
    """The score from a student's first few episodes, where the teacher has played many more.

    Pairing helps only as far as the starts decide the return; the rest of the teacher's luck on
    those few episodes would be noise. So its returns serve as a control variate.
    """
    paired, lead = teacher[: len(student)], float((teacher - random).mean())
    centred = paired - paired.mean()
    slope = float(np.clip(centred @ student / max(centred @ centred, 1e-12), 0, 1))
    unexplained = student - slope * (paired - teacher.mean())
    variance = unexplained.var() / len(student) + (1 - slope) ** 2 * teacher.var() / len(teacher)
    value = 1 + float(unexplained.mean() - teacher.mean()) / lead
    return Forecast(value, float(np.sqrt(variance)) / lead, float((student - paired).std()) / lead)

"""The score: how much of the way from the floor's return to the teacher's a student gets."""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from distill.arrays import Array

_RESAMPLES, _DRAWS = 2000, 4000
_NUMBERS_AT_ONCE = 1 << 16
_TAIL = 0.025  # on each side of a 95% interval

GOOD_SCORE = 0.95  # the bar, unless the user or a search has set another
FLOOR_WORDS = {"random": "random actions", "idle": "doing nothing"}


class ScoredAgainst(StrEnum):
    """Whose return scores 1. Where there is no teacher, the policy takes its place."""

    TEACHER = "its teacher"
    POLICY = "the policy"  # for an exported file
    CALM_EPISODES = "its own calm episodes"  # for a policy under disturbances


class Score(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # 95%; a single episode gives none


def lowest(scores: Sequence[Score]) -> Score:
    """The lowest score, and the interval of the lowest true one, which may be another's."""
    value = min(each.value for each in scores)
    intervals = [each.interval for each in scores if each.interval]
    if not intervals:
        return Score(value, None)
    lows, highs = zip(*intervals, strict=True)
    return Score(value, (min(lows), min(highs)))


def is_ahead(one: Array, other: Array) -> bool:
    """Whether the lead of `one`, on the same episodes, is more than noise, at 95%."""
    return bool(np.percentile(_resampled_means(one - other), 2.5) > 0)


def score(
    student: Array, teacher: Array, floor: Array, failure: float = math.inf, among: int = 1
) -> Score | None:
    """The score from returns on the same seeds. None if the teacher does not beat the floor.

    `failure` is the return of an outright failure, where that is below the floor's mean. If the
    lowest `among` several scores is wanted, the upper end allows for that (Bonferroni).
    """
    if not is_ahead(teacher, floor):
        return None
    student, teacher = student - floor, teacher - floor
    value = float(student.mean() / teacher.mean())
    if len(student) == 1:
        return Score(value, None)
    below_floor = max(0.0, float(floor.mean()) - failure)
    return Score(value, _interval(student, teacher, below_floor, among))


def _interval(
    student: Array, teacher: Array, below_floor: float, among: int
) -> tuple[float, float]:
    """The score's 95% interval, by a Dirichlet bootstrap with one more episode (Gaffke 2005).

    Returns are measured from the floor. A plain bootstrap misses failures too rare to have been
    seen. So the lower end adds an episode that the student fails, and the upper end one that the
    teacher fails. Each is at least as bad as the worst that was seen.
    """
    lead, gaps = float(teacher.mean()), student - teacher
    loss = max(lead + below_floor, -gaps.min())
    gain = max(lead + below_floor, gaps.max())
    # Dirichlet weights are exponential ones over their sum, which cancels in a ratio.
    rng, leads = np.random.default_rng(0), np.column_stack([student, teacher])
    extra = rng.standard_exponential(_DRAWS)
    student_sums, teacher_sums = np.concatenate(
        [rng.standard_exponential(size) @ leads for size in _blocks(_DRAWS, len(student))]
    ).T
    teacher_sums = np.maximum(teacher_sums, 1e-3 * lead)
    low = (student_sums + extra * (lead - loss)) / (teacher_sums + extra * lead)
    high = (student_sums + extra * gain) / teacher_sums
    return float(np.quantile(low, _TAIL)), float(np.quantile(high, 1 - _TAIL / among))


def expected_margin(spread: float, episodes: int, failure_cost: float = 1.0) -> float:
    """About how far the interval will reach below the score.

    `spread` is as in `Forecast`, and `failure_cost` is how far below 1 a failed episode scores.
    """
    unseen = -math.log(_TAIL) - 1  # the added episode's weight at the tail, beyond its mean of 1
    noise = 1.96 * spread * math.sqrt(episodes)
    return (failure_cost + math.hypot(noise, failure_cost * unseen)) / episodes


def episodes_to_show(bar: float, share: float = 1.0, failure_cost: float = 1.0) -> int:
    """Episodes in which a perfect student's margin is `share` of the way from 1 down to `bar`."""
    return math.ceil(math.log(_TAIL) / math.log1p(-share * (1 - bar) / failure_cost))


def _resampled_means(values: Array) -> Array:
    rng, count = np.random.default_rng(0), len(values)
    blocks = _blocks(_RESAMPLES, count)
    return np.concatenate([values[rng.integers(count, size=size)].mean(1) for size in blocks])


def _blocks(rows: int, columns: int) -> list[tuple[int, int]]:
    """The shapes in which to draw a table of random numbers, so that it takes little memory."""
    step = max(1, _NUMBERS_AT_ONCE // columns)
    return [(min(step, rows - start), columns) for start in range(0, rows, step)]


class Forecast(NamedTuple):
    value: float
    error: float  # the standard error of `value`
    spread: float  # σ of one episode's contribution to a paired score


def forecast(student: Array, teacher: Array, floor: Array) -> Forecast:
    """The score from a student's first few episodes, where the teacher has played many more.

    Pairing helps only as far as the starts decide the return; the rest of the teacher's luck on
    those few episodes would be noise. So its returns serve as a control variate.
    """
    paired, lead = teacher[: len(student)], float((teacher - floor).mean())
    centred = paired - paired.mean()
    slope = float(np.clip(centred @ student / max(centred @ centred, 1e-12), 0, 1))
    unexplained = student - slope * (paired - teacher.mean())
    ours, theirs = float(unexplained.var()), (1 - slope) ** 2 * float(teacher.var())
    error = math.sqrt(ours / len(student) + theirs / len(teacher))
    value = 1 + float(unexplained.mean() - teacher.mean()) / lead
    return Forecast(value, error / lead, math.sqrt(ours + theirs) / lead)

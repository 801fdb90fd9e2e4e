"""Multipliers of a step size, as functions of the share of the run that is still to go."""

from collections.abc import Callable

from distill.settings.schema import Schedule

SCHEDULES: dict[Schedule, Callable[[float], float]] = {
    "constant": lambda remaining: 1.0,
    "linear": lambda remaining: remaining,
    "middle_drop": lambda remaining: 0.075 if remaining < 0.75 else remaining,
    "double_linear_con": lambda remaining: max(2 * remaining - 1, 0.125),
    "double_middle_drop": lambda remaining: (
        0.125 if remaining < 0.25 else 0.075 if remaining < 0.75 else remaining
    ),
}


def fading(remaining: float, share: float, shape: str = "linear") -> float:
    """A multiplier that falls from 1 at the start, and is 0 once `share` of the run has passed."""
    passed = (1 - remaining) / share
    if passed >= 1:
        return 0.0
    return {"linear": 1 - passed, "exponential": 0.5 ** (10 * passed), "constant": 1.0}[shape]

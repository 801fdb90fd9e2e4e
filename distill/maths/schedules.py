"""Multipliers of a step size, as functions of the share of the run that is still to go."""

from collections.abc import Callable

from distill.settings.schema import Schedule

SCHEDULES: dict[Schedule, Callable[[float], float]] = {
    "constant": lambda remaining: 1.0,
    "linear": lambda remaining: remaining,
}

"""How long a run is, and how much of it is used."""

import math
from dataclasses import dataclass

from distill.settings.schema import Settings, StudentSettings


@dataclass
class Used:
    steps: int = 0
    iterations: int = 0
    episodes: int = 0
    seconds: float = 0.0

    def remaining(self, settings: Settings) -> float:
        """The share still to go of whichever limit is nearest."""
        stop = settings.stop
        limits = (planned_steps(settings), stop.iterations, stop.episodes, stop.seconds)
        amounts = (self.steps, self.iterations, self.episodes, self.seconds)
        return max(
            0.0, min(1 - used / limit for used, limit in zip(amounts, limits, strict=True) if limit)
        )


def passes_multiple(before: int, now: int, interval: int) -> bool:
    """An interval of 0 is never passed."""
    return interval > 0 and before // interval < now // interval


def iteration_steps(settings: Settings) -> int:
    return settings.rollout.envs * settings.rollout.steps


def whole_iterations(steps: int, settings: Settings) -> int:
    """`steps`, rounded up."""
    return math.ceil(steps / iteration_steps(settings)) * iteration_steps(settings)


def planned_steps(settings: Settings) -> int:
    more = settings.finetune.steps if isinstance(settings, StudentSettings) else 0
    return whole_iterations(settings.steps, settings) + whole_iterations(more, settings)

"""How long a run is, and how much of it is done."""

import math
from dataclasses import dataclass

from distill.errors import InputError
from distill.settings.schema import Settings, StudentSettings, Table


@dataclass
class Progress:
    steps: int = 0
    iterations: int = 0
    episodes: int = 0
    seconds: float = 0.0

    def remaining(self, settings: Settings) -> float:
        """The share still to go of whichever limit is nearest."""
        stop = settings.stop
        limits = (planned_steps(settings), stop.iterations, stop.episodes, stop.seconds)
        amounts = (self.steps, self.iterations, self.episodes, self.seconds)
        pairs = zip(amounts, limits, strict=True)
        return max(0.0, min(1 - done / limit for done, limit in pairs if limit))


def passes_multiple(before: int, now: int, interval: int) -> bool:
    """Whether a multiple of `interval` lies after `before` and by `now`; never if it is 0."""
    return interval > 0 and before // interval < now // interval


def iteration_steps(settings: Settings) -> int:
    return settings.rollout.envs * settings.rollout.steps


def whole_iterations(steps: int, settings: Settings) -> int:
    """`steps`, rounded up to whole iterations."""
    return math.ceil(steps / iteration_steps(settings)) * iteration_steps(settings)


def planned_steps(settings: Settings) -> int:
    more = settings.finetune.steps if isinstance(settings, StudentSettings) else 0
    return whole_iterations(settings.steps, settings) + whole_iterations(more, settings)


def refuse_other_stages(trained: Table, settings: Settings, done: int) -> None:
    """Refuse new lengths that would move any of the `done` steps into another stage."""
    first, second = trained["steps"], trained.get("finetune.steps", 0)
    before, now = whole_iterations(first, settings), whole_iterations(settings.steps, settings)
    finetunes = isinstance(settings, StudentSettings) and settings.finetune.steps
    if done > planned_steps(settings) < before + whole_iterations(second, settings):
        raise InputError(
            f"the run has already taken {done:,} steps. --steps is the new total: give more."
        )
    if finetunes and not second:
        raise InputError(
            "fine-tuning must be planned from the start. Repeat the run with its config.toml as "
            "--config, and --finetune STEPS."
        )
    if second and (not finetunes or now != before) and done >= min(now, before):
        raise InputError(
            f"the run distils for {before:,} steps and then fine-tunes, and has taken {done:,}. "
            "Only the length of its fine-tuning can change now."
        )

"""Simulated sensor noise and delay, between an environment and a policy."""

from typing import Annotated

import numpy as np
from gymnasium import Space
from msgspec import Meta, Struct

from distill.arrays import Flags, Floats
from distill.envs.spaces import continuous, flat_size, mask_span
from distill.errors import InputError
from distill.maths.history import push_frame
from distill.settings.schema import MAX_HISTORY, NonNegative, SensorSettings
from distill.state import Stateful


class Sensors(Struct, frozen=True, forbid_unknown_fields=True):
    noise: tuple[NonNegative, ...] = ()  # σ of each element of the whole observation, or none
    delay: Annotated[int, Meta(ge=0, le=MAX_HISTORY)] = 0

    @classmethod
    def of(cls, settings: SensorSettings, space: Space, view: tuple[int, ...] | None) -> "Sensors":
        seen = list(view or range(flat_size(space)))
        if len(settings.noise) not in (0, 1, len(seen)):
            raise InputError(
                f"sensors.noise has {len(settings.noise)} numbers, and the student observes "
                f"{len(seen)}. Give one for each, or one for all."
            )
        noise = np.zeros(flat_size(space))
        noise[seen] = settings.noise or 0
        noise *= continuous(space)
        if any(settings.noise) and not noise.any():
            raise InputError(
                "sensors.noise applies to real numbers, and the student observes none."
            )
        if settings.delay and mask_span(space):
            raise InputError(
                "sensors.delay would also make the action mask late. Delay the observation in a "
                "wrapper instead, such as Gymnasium's DelayObservation."
            )
        return cls(tuple(noise.tolist()) if noise.any() else (), settings.delay)

    @property
    def are_exact(self) -> bool:
        return not (self.noise or self.delay)


class Readings(Stateful):
    """What the sensors of several environments report, step by step."""

    per_rank = ("queue",)

    def __init__(self, sensors: Sensors, rng: np.random.Generator) -> None:
        self.sensors, self.rng, self.sigma = sensors, rng, np.array(sensors.noise, np.float32)
        self.queue: Floats = np.zeros((0, 0, 0), np.float32)  # the last delay + 1 frames

    def __call__(self, observations: Floats, starts: Flags) -> Floats:
        """The noisy, delayed observations. Until the delay passes, an episode's first repeats."""
        if self.sensors.are_exact:
            return observations
        fresh = self._noisy(observations)
        if starts.all():
            self.queue = np.repeat(fresh[:, None], self.sensors.delay + 1, axis=1)
        else:
            push_frame(self.queue, fresh, starts)
        return self.queue[:, 0].copy()

    def last(self, reached: Floats, done: Flags) -> Floats:
        """What the episodes that end would have read next."""
        return self.queue[done, 1] if self.sensors.delay else self._noisy(reached[done])

    def keep_first(self, count: int) -> None:
        """Drop all environments but the first `count`, since their episodes are over."""
        self.queue = self.queue[:count]

    def _noisy(self, observations: Floats) -> Floats:
        if not self.sigma.size:
            return observations
        return observations + self.sigma * self.rng.standard_normal(observations.shape, np.float32)

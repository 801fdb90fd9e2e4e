"""Observations with the actions to learn for them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from gymnasium import Space

from distill.arrays import Array, Flags, Floats
from distill.policies.actions import Actions

_MIN_EPISODES = 5  # for the validation set to be whole episodes


@dataclass(frozen=True)
class Demonstrations:
    """A data set with one row for each step, in order of episode and then of time."""

    observation_space: Space
    action_map: Actions
    observations: Floats  # but bytes on their way to a recording, where that loses nothing
    actions: Array  # as the environment took them
    distributions: Floats
    starts: Flags
    values: Floats | None = None

    def split(self, share: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """The training set and the validation set, which is whole episodes or else the last rows.

        Consecutive steps are so correlated that a split by random rows would leak.
        """
        episodes, rows = np.cumsum(self.starts) - 1, len(self.starts)
        count = episodes[-1] + 1
        if count >= _MIN_EPISODES:
            held_episodes = rng.permutation(count)[: np.clip(round(share * count), 1, count - 1)]
            held = np.isin(episodes, held_episodes)
        else:
            held = np.arange(rows) >= rows - np.clip(round(share * rows), 1, rows - 1)
        return self._select(~held), self._select(held)

    def head(self, rows: int) -> Self:
        return self._select(np.arange(len(self.starts)) < rows)

    def _select(self, kept: Flags) -> Self:
        starts = self.starts[kept]
        starts[0] = True
        return replace(
            self,
            observations=self.observations[kept],
            actions=self.actions[kept],
            distributions=self.distributions[kept],
            starts=starts,
            values=None if self.values is None else self.values[kept],
        )

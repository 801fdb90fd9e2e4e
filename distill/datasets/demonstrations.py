"""Observations with the actions to learn for them."""

from dataclasses import dataclass, replace

import numpy as np
from gymnasium import Space

from distill.arrays import Array, Flags, Floats
from distill.policies.actions import Actions

_FEWEST_EPISODES = 5  # to hold out whole ones


@dataclass(frozen=True)
class Demonstrations:
    """A row a step, episode after episode."""

    observation_space: Space
    action_map: Actions
    observations: Floats
    actions: Array  # as the environment took them
    distributions: Floats
    starts: Flags
    values: Floats | None = None

    def split(
        self, share: float, rng: np.random.Generator
    ) -> tuple["Demonstrations", "Demonstrations"]:
        """Rows to train on, and rows held out: whole episodes, or else the last rows.

        Neighbours in time are too alike for one to test what the other taught.
        """
        episodes, rows = np.cumsum(self.starts) - 1, len(self.starts)
        if (count := episodes[-1] + 1) >= _FEWEST_EPISODES:
            held = np.isin(
                episodes, rng.permutation(count)[: np.clip(round(share * count), 1, count - 1)]
            )
        else:
            held = np.arange(rows) >= rows - np.clip(round(share * rows), 1, rows - 1)
        return self._part(~held), self._part(held)

    def head(self, rows: int) -> "Demonstrations":
        return self._part(np.arange(len(self.starts)) < rows)

    def _part(self, kept: Flags) -> "Demonstrations":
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

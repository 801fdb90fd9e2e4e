"""Statistics that follow the data, and that the networks' normalisers follow."""

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.maths.moments import Moments
from distill.policies.networks import Normaliser
from distill.training.team import SOLO, Team


class TeamMoments(Moments):
    """Of all ranks' rows, and so the same on each."""

    def __init__(self, size: int, team: Team) -> None:
        super().__init__(size)
        self.team = team

    def add(self, rows: Array) -> None:
        if self.team.size == 1:
            return super().add(rows)
        own = np.hstack([len(rows), rows.mean(0, dtype=np.float64), rows.var(0, dtype=np.float64)])
        for row in self.team.rows(own):
            self.merge(int(row[0]), *np.split(row[1:], 2))


class ObservationStatistics(TeamMoments):
    def __init__(self, normaliser: Normaliser, enabled: bool, team: Team = SOLO) -> None:
        self.columns = np.delete(np.arange(len(normaliser.mean)), normaliser.fixed)
        super().__init__(len(self.columns), team)
        self.normaliser, self.enabled = normaliser, enabled

    def follow(self, inputs: Floats) -> None:
        """`inputs` are a network's, of which an image and a cell's state are left alone."""
        if self.enabled:
            self.add(inputs.take(self.columns, axis=1))
            self.normaliser.set(self.mean, self.sigma, columns=self.columns)

    def snapshot(self) -> Tree:
        return super().snapshot() | {"enabled": self.enabled}

    def restore(self, saved: Tree) -> None:
        super().restore(saved)
        self.enabled = saved["enabled"]

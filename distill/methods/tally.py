"""Episodes' sums of each part of a reward that a method has rewritten."""

from collections.abc import Sequence

import numpy as np

from distill.arrays import Array, Flags, Tree
from distill.training.recent import RecentEpisodes
from distill.training.team import Team


class Tally:
    def __init__(self, names: Sequence[str], envs: int, window: int) -> None:
        self.running, self.episodes = np.zeros((envs, len(names))), RecentEpisodes(window, names)

    def add(self, parts: Sequence[Array], done: Flags) -> None:
        """Each part is [time, environment]."""
        for step, ended in zip(np.stack(parts, -1), done, strict=True):
            self.running += step
            self.episodes.add(self.running[ended].tolist())
            self.running[ended] = 0

    def snapshot(self) -> Tree:
        return {"running": self.running, "episodes": self.episodes.snapshot()}

    def restore(self, saved: Tree) -> None:
        self.running = saved["running"].copy()
        self.episodes.restore(saved["episodes"])

    def inherit(self, saved: Sequence[Tree], team: Team) -> None:
        self.episodes.restore(saved[team.rank % len(saved)]["episodes"])

"""Episodes' sums of each part of a reward that a method has rewritten."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from distill.arrays import Array, Flags, Tree
from distill.training.team import Team


class Tally:
    def __init__(self, names: Sequence[str], envs: int, window: int) -> None:
        self.names, self.running = names, np.zeros((envs, len(names)))
        self.recent: deque[list[float]] = deque(maxlen=window)

    def add(self, parts: Sequence[Array], done: Flags) -> None:
        """Each part is [time, environment]."""
        for step, ended in zip(np.stack(parts, -1), done, strict=True):
            self.running += step
            self.recent.extend(self.running[ended].tolist())
            self.running[ended] = 0

    def means(self) -> dict[str, float]:
        means = np.mean(self.recent or [[np.nan] * len(self.names)], axis=0)
        return dict(zip(self.names, means.tolist(), strict=True))

    def snapshot(self) -> Tree:
        return {"running": self.running, "recent": list(self.recent)}

    def restore(self, saved: Tree) -> None:
        self.running = saved["running"].copy()
        self.recent.extend(saved["recent"])

    def inherit(self, saved: Sequence[Tree], team: Team) -> None:
        self.recent.extend(saved[team.rank % len(saved)]["recent"])

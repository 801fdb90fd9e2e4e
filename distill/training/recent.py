"""The last few episodes, whose means go into the metrics."""

import math
from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from distill.arrays import Tree

RETURN_AND_LENGTH = ("return_mean", "length_mean")


class RecentEpisodes:
    def __init__(self, window: int, names: Sequence[str] = RETURN_AND_LENGTH) -> None:
        self.names, self.count = names, 0  # of all so far
        self.rows: deque[Sequence[float]] = deque(maxlen=window)

    def add(self, rows: Iterable[Sequence[float]]) -> None:
        """A row an episode, with a figure for each name."""
        for row in rows:
            self.count += 1
            if all(map(math.isfinite, row)):
                self.rows.append(row)

    def means(self) -> dict[str, float]:
        means = np.mean(self.rows or [[np.nan] * len(self.names)], axis=0)
        return dict(zip(self.names, means.tolist(), strict=True))

    def snapshot(self) -> Tree:
        return {"count": self.count, "rows": list(self.rows)}

    def restore(self, saved: Tree) -> None:
        self.count = saved["count"]
        self.rows.extend(saved["rows"])

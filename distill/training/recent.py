"""The last few episodes, whose means go into the metrics."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from distill.state import Stateful


class RecentEpisodes(Stateful):
    saved = ("count", "rows")

    def __init__(self, window: int, names: Sequence[str] = ("return_mean", "length_mean")) -> None:
        self.window, self.names, self.count = window, names, 0  # the count is of all so far
        self.rows: list[Sequence[float]] = []

    def add(self, rows: Iterable[Sequence[float]]) -> None:
        """A row for each episode, with a figure for each name."""
        for row in rows:
            self.count += 1
            if all(map(math.isfinite, row)):
                self.rows.append(row)

    def means(self) -> dict[str, float]:
        del self.rows[: -self.window]
        means = np.mean(self.rows or [[np.nan] * len(self.names)], axis=0)
        return dict(zip(self.names, means.tolist(), strict=True))

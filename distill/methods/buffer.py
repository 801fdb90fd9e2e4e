"""A bounded, first-in-first-out store of rows."""

from collections.abc import Sequence

import numpy as np

from distill.arrays import Floats, Tree
from distill.training.team import Team


class Buffer:
    def __init__(self, capacity: int, *widths: int) -> None:
        self.capacity, self.added = capacity, 0
        self._columns = [np.empty((0, width), np.float32) for width in widths]

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    @property
    def columns(self) -> list[Floats]:
        return [column[: len(self)] for column in self._columns]

    def add(self, *blocks: Floats) -> None:
        count = len(blocks[0])
        self._reserve(min(self.added + count, self.capacity))
        places = np.arange(self.added, self.added + count)[-self.capacity :] % self.capacity
        for column, block in zip(self._columns, blocks, strict=True):
            column[places] = block[-self.capacity :]
        self.added += count

    def newest(self, count: int) -> list[Floats]:
        places = np.arange(self.added - count, self.added) % self.capacity
        return [column[places] for column in self._columns]

    def snapshot(self) -> Tree:
        return {"added": self.added, "columns": self.columns}

    def restore(self, saved: Tree) -> None:
        self.added, self._columns = saved["added"], saved["columns"]

    def inherit(self, saved: Sequence[Tree], team: Team) -> None:
        """Whole buffers, oldest rows first, so that no sequence is cut."""
        self.restore({"added": 0, "columns": [column[:0] for column in self._columns]})
        for each in saved[team.rank % len(saved) :: team.size]:
            self.add(*(np.roll(column, -each["added"], 0) for column in each["columns"]))

    def _reserve(self, rows: int) -> None:
        """Grow by doubling, so that "keep everything" can be a huge capacity."""
        for i, column in enumerate(self._columns):
            if len(column) < rows:
                grown = np.empty((min(2 * rows, self.capacity), column.shape[1]), np.float32)
                grown[: len(column)] = column
                self._columns[i] = grown

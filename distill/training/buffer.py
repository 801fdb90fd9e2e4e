"""A bounded, first-in-first-out store of rows."""

import logging
from collections.abc import Sequence

import numpy as np

from distill.arrays import Floats, Tree
from distill.files import MIB
from distill.state import Stateful

log = logging.getLogger(__name__)

MOST_BYTES = 512 * MIB  # each checkpoint holds the whole buffer


def rows_that_fit(asked: int, width: int, default: int) -> int:
    """A capacity within MOST_BYTES. That limit scales up if `asked` exceeds `default`."""
    return min(asked, max(1, MOST_BYTES * max(asked, default) // (default * 4 * width)))


def note_if_fewer(setting: str, asked: int, rows: int, width: int) -> None:
    if rows < asked:
        log.info(
            f"{setting} is {asked:,}, but at most {rows:,} rows are kept: at {width:,} numbers "
            f"each they take {4 * width * rows / MIB:,.0f} MiB, in memory and in each checkpoint."
        )


class Buffer(Stateful):
    per_rank = ("added", "columns")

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

    def restore(self, saved: Tree) -> None:
        """From a buffer that had another capacity, it keeps the newest rows that fit."""
        self.added, self._columns = saved["added"], saved["columns"]
        stored = len(self._columns[0])
        if stored != len(self):
            self.added = min(stored, self.capacity)
            places = np.arange(saved["added"] - self.added, saved["added"]) % stored
            self._columns = [column[places] for column in self._columns]

    def redistribute(self, saved: Sequence[Tree], rank: int, ranks: int) -> None:
        """Each rank takes whole buffers, oldest rows first, so that no sequence is cut."""
        self.restore({"added": 0, "columns": [column[:0] for column in self._columns]})
        for each in saved[rank % len(saved) :: ranks]:
            self.add(*(np.roll(column, -each["added"], 0) for column in each["columns"]))

    def _reserve(self, rows: int) -> None:
        """Grow by doubling, so that "keep everything" can be a huge capacity."""
        for i, column in enumerate(self._columns):
            if len(column) < rows:
                grown = np.empty((min(2 * rows, self.capacity), column.shape[1]), np.float32)
                grown[: len(column)] = column
                self._columns[i] = grown

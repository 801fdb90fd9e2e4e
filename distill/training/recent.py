"""The last few episodes, whose means go into the metrics."""

import heapq
import math
from collections.abc import Iterable, Sequence

import numpy as np

from distill.arrays import Array, Flags, Tree
from distill.envs.success import Successes
from distill.state import Stateful

_LONGEST_WAIT = 10_000  # steps; with no time limit, an episode may never end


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


class RecentSuccesses(Stateful):
    """The share of the last few episodes that succeeded, in the order that they began."""

    def __init__(self, like: "EpisodesInOrder") -> None:
        self.under_way = Successes(like.copies)
        self.ended = EpisodesInOrder(like.window, like.copies, like.longest_wait)
        self.ended.began = like.began.copy()

    def end(self, done: Flags, is_partial: Flags, lengths: Array) -> None:
        self.ended.end(done, is_partial, np.nan_to_num(self.under_way.outcomes), lengths)
        self.under_way.restart(done)

    def restart(self) -> None:
        self.under_way = Successes(self.ended.copies)
        self.ended.restart()

    @property
    def rate(self) -> float:
        return self.ended.means()["return_mean"]  # each outcome stands in its return's place

    def snapshot(self) -> Tree:
        return {"under_way": self.under_way.snapshot(), "ended": self.ended.snapshot()}

    def restore(self, saved: Tree) -> None:
        self.under_way.restore(saved["under_way"])
        self.ended.restore(saved["ended"])


class EpisodesInOrder(RecentEpisodes):
    """The returns and lengths of copies that run side by side, in the order that episodes began.

    Short episodes end first, so the last few to end would favour them. Here an episode waits until
    all have ended that began before it, or with it.
    """

    def __init__(self, window: int, copies: int, time_limit: int | None) -> None:
        super().__init__(window)
        self.copies, self.longest_wait = copies, time_limit or _LONGEST_WAIT
        self.restart()

    def restart(self) -> None:
        """All copies begin anew. Those that wait are dropped: only the short ones had ended."""
        self.began = np.zeros(self.copies, np.int64)  # a higher number is a later start
        self.waiting: list[list[float]] = []  # a heap of [began, copy, return, length]

    def end(self, done: Flags, is_partial: Flags, returns: Array, lengths: Array) -> None:
        """Each argument has a value for every copy. A partial episode is not counted."""
        whole = np.flatnonzero(done & ~is_partial)
        self.count += len(whole)
        ended = np.column_stack([self.began[whole], whole, returns[whole], lengths[whole]])
        for row in ended.tolist():
            heapq.heappush(self.waiting, row)
        self.began[done] = self.began.max() + 1
        oldest = self.began[done | (lengths <= self.longest_wait)].min()
        while self.waiting and self.waiting[0][0] < oldest:
            _, _, episode_return, length = heapq.heappop(self.waiting)
            self.rows.append((episode_return, length))

    def snapshot(self) -> Tree:
        waiting = np.array(self.waiting, float).reshape(-1, 4)
        return super().snapshot() | {"began": self.began, "waiting": waiting}

    def restore(self, saved: Tree) -> None:
        super().restore(saved)
        self.began, self.waiting = saved["began"].copy(), saved["waiting"].tolist()

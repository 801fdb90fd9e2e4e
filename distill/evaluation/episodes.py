"""What is kept of some whole episodes of one policy."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from distill.arrays import Array, Flags


@dataclass(frozen=True)
class Episodes:
    """An entry for each episode in each array. Where only returns are known, the rest are empty."""

    cut_off: int  # how many had not ended by `eval.max_steps`
    returns: Array
    lengths: Array
    terminated: Flags  # ended by the environment, and not by a time limit alone
    ended_early: Flags  # terminated before the time limit
    action_changes: Array  # each episode's sum, over its steps, of the action's mean squared change
    # On made ground: the furthest that the robot got, as a share of how far it was told to go.
    progress: Array = field(default_factory=lambda: np.zeros(0))
    successes: Array = field(default_factory=lambda: np.zeros(0))  # NaN where nothing was said

    @classmethod
    def of_returns(cls, returns: Array) -> "Episodes":
        unknown = np.zeros(0, bool)
        return cls(0, returns, np.zeros(0, int), unknown, unknown, np.zeros(0))

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> "Episodes":
        cut_off, *columns = zip(*map(astuple, parts), strict=True)
        return cls(sum(cut_off), *map(np.concatenate, columns))

    def first(self, count: int) -> "Episodes":
        cut_off, *columns = astuple(self)
        return Episodes(min(cut_off, count), *(each[:count] for each in columns))

    def __len__(self) -> int:
        return len(self.returns)

    @property
    def return_mean(self) -> float:
        return float(self.returns.mean())

    @property
    def reward_per_step(self) -> float:
        return float(self.returns.sum() / self.lengths.sum())

    @property
    def early_ends(self) -> int | None:
        return int(self.ended_early.sum()) if len(self.ended_early) else None

    @property
    def success_rate(self) -> float | None:
        """Some environments speak only of successes, so silence counts as a failure."""
        return (
            float(np.nan_to_num(self.successes).mean())
            if np.isfinite(self.successes).any()
            else None
        )

    @property
    def mean_progress(self) -> float | None:
        return float(self.progress.clip(max=1).mean()) if len(self.progress) else None

    @property
    def action_rate(self) -> float | None:
        """The RMS change of the action in one step. None if no episode has two steps."""
        pairs = int((self.lengths - 1).sum())
        return math.sqrt(self.action_changes.sum() / pairs) if pairs > 0 else None

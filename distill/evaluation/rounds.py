"""Spending episodes on the conditions whose score is in doubt, a round at a time.

How many a condition gets depends on its first results, which could spoil its interval. The
interval has room for that, as tests/evaluation/test_rounds.py shows by simulation.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from distill.evaluation.comparison import Comparison

C = TypeVar("C")

ROUND = 25  # episodes, which are played at once
# A condition may get this many times the usual episodes. On rough ground returns vary so much that
# with fewer, a perfect student often cannot show its score.
MOST_TIMES = 4
_COST_OF_A_FALL = 0.5  # of its episode's score: on average, it comes halfway through


@dataclass(frozen=True)
class Rounds:
    """When a condition gets another round."""

    is_in_doubt: Callable[[Comparison], bool]
    most_each: int  # episodes in one condition
    most_on_average: float = math.inf  # over all conditions
    # Whether one condition's result makes those of the others pointless.
    settles_all: Callable[[Comparison], bool] = lambda comparison: False

    @classmethod
    def around(cls, bar: float, episodes: int) -> "Rounds":
        """For showing which side of `bar` each score is on, with at most `episodes` on average."""
        return cls(lambda each: _is_near(each, bar), MOST_TIMES * episodes, episodes)

    @classmethod
    def to_clear(cls, bar: float, episodes: int) -> "Rounds":
        """For bringing the lower end of each interval above `bar`, as a search's rule asks."""

        def is_below(each: Comparison) -> bool:
            return bool(each.score and each.score.interval and each.score.interval[0] < bar)

        return cls(is_below, episodes)

    def play(
        self, first: Mapping[C, Comparison], extended: Callable[[C, Comparison], Comparison]
    ) -> dict[C, Comparison]:
        """`extended` gives a condition's comparison with one more round."""
        played = dict(first)
        while not any(map(self.settles_all, played.values())):
            counts = {key: len(each.student) for key, each in played.items()}
            doubted = [
                key
                for key, each in played.items()
                if counts[key] < self.most_each and self.is_in_doubt(each)
            ]
            if not doubted or sum(counts.values()) + ROUND > self.most_on_average * len(counts):
                break
            key = min(doubted, key=counts.__getitem__)
            played[key] = extended(key, played[key])
        return played


def _is_near(comparison: Comparison, bar: float) -> bool:
    """Within two standard errors, which allow for a fall that has not been seen yet."""
    if comparison.score is None:
        return False
    gaps = comparison.gaps
    error = math.hypot(gaps.std() / math.sqrt(len(gaps)), _COST_OF_A_FALL / len(gaps))
    return abs(comparison.score.value - bar) < 2 * error

"""Finding the rare, huge values that would ruin a running σ for the rest of a run."""

import numpy as np

from distill.arrays import Array, Flags
from distill.maths.moments import SIGMA_FLOOR, Moments
from distill.state import Stateful

# A value that is rarer than this lies past the clip at 10σ, even if σ takes it into account.
_RARE = 0.01
_INPUT_FACTOR, _REWARD_FACTOR = 100, 30  # a glitch is so many times the usual size
# Huge rewards are the task's own, such as a prize for a goal, once they have come in so many
# rollouts, and make up this share of all rewards.
_ROLLOUTS_WITH_PRIZES, _SHARE_OF_PRIZES = 5, 1e-4


def usual_size(values: Array) -> Array:
    """For each column, the size that only rare values exceed."""
    return np.asarray(np.quantile(np.abs(values), 1 - _RARE, axis=0, method="lower"))


def without_glitches(rows: Array, earlier: Moments) -> Array:
    """The rows, with the column's median in place of each glitch. With none, the same array.

    A glitch is far outside the rest of its column, and would add more to the variance than all
    the earlier rows together. A column that is nearly always constant, as contact forces are,
    has none.
    """
    reach = np.sqrt(earlier.count * earlier.variance)
    furthest = np.maximum(rows.max(0) - earlier.mean, earlier.mean - rows.min(0))
    columns = np.flatnonzero(furthest > reach)
    if not len(columns):
        return rows
    values = rows[:, columns]
    median = np.median(values, axis=0)
    usual = usual_size(values - median)
    limit = np.maximum(_INPUT_FACTOR * usual, reach[columns])
    is_glitch = (np.abs(values - median) > limit) & (usual > SIGMA_FLOOR)
    if not is_glitch.any():
        return rows
    mended = rows.copy()
    mended[:, columns] = np.where(is_glitch, median, values)
    return mended


class RewardGlitches(Stateful):
    """Tells glitches from the rewards that a task pays now and then, which keep coming."""

    per_rank = ("largest", "seen", "huge", "rollouts_with_huge")

    def __init__(self) -> None:
        self.largest = 0.0  # the size of the largest reward that was no glitch
        self.seen = self.huge = self.rollouts_with_huge = 0

    def find(self, rewards: Array, valid: Flags) -> Flags:
        """Which of a rollout's rewards are glitches. Those that are not `valid` are 0."""
        sizes = np.abs(rewards)
        usual = self.largest or float(usual_size(sizes[valid]))
        is_huge: Flags = (sizes > _REWARD_FACTOR * usual) & (usual > 0)
        self.seen += int(valid.sum())
        self.huge += int(is_huge.sum())
        self.rollouts_with_huge += int(is_huge.any())
        are_common = self.huge >= _SHARE_OF_PRIZES * self.seen
        if are_common and self.rollouts_with_huge >= _ROLLOUTS_WITH_PRIZES:
            is_huge[:], self.huge, self.rollouts_with_huge = False, 0, 0
        self.largest = float(sizes[~is_huge].max(initial=self.largest))
        return is_huge

"""Where episodes begin, from the columns that mark them."""

from collections.abc import Mapping

import numpy as np

from distill.arrays import Array, Flags, Floats
from distill.datasets import roles


def marked_starts(optional: Mapping[str, Floats], rows: int) -> Flags | None:
    """The rows that start an episode, or None if no column says. Keys are in roles.OPTIONAL."""
    flags = []
    for name, column in optional.items():
        if name in roles.STARTS:
            flags.append(column != 0)
        elif name in roles.ENDS:
            flags.append(np.roll(column != 0, 1))
        elif name in roles.EPISODE_IDS:
            flags.append(column != np.roll(column, 1))
        elif name in roles.STEP_NUMBERS:
            flags.append((column == 0) | (column < np.roll(column, 1)))
    return np.any([np.arange(rows) == 0, *flags], axis=0) if flags else None


def time_order(optional: Mapping[str, Floats]) -> Array | None:
    """The rows by episode and then by step, if their numbers show that they were shuffled."""
    episodes = next((optional[name] for name in roles.EPISODE_IDS if name in optional), None)
    steps = next((optional[name] for name in roles.STEP_NUMBERS if name in optional), None)
    if episodes is None or steps is None:
        return None
    order = np.lexsort((steps, episodes))
    # Logs that were joined end to end repeat their numbers, and are in order as they are.
    repeats = (np.diff(episodes[order]) == 0) & (np.diff(steps[order]) == 0)
    return None if repeats.any() or (np.diff(order) == 1).all() else order


def rows_with_actions(starts: Flags) -> Array:
    """Each step's row among observations that hold one more at the end of every episode."""
    return np.arange(len(starts)) + np.cumsum(starts) - 1


def breaks_in(observations: Array, following: Array) -> Flags | None:
    """The rows that are not the next observation of the row before; None if most are not."""
    differs = (observations[1:] != following[:-1]).any(axis=1)
    return np.r_[True, differs] if 2 * differs.sum() < len(differs) else None


def cut_at_time_limit(starts: Flags, time_limit: int) -> Flags:
    rows = np.arange(len(starts))
    return (rows - np.maximum.accumulate(rows * starts)) % time_limit == 0

"""Whether an episode succeeded, where the environment says so in its `info`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from distill.arrays import Array, Flags
from distill.state import Stateful

# The first counts as it last stood, as in Stable-Baselines3. The second counts if it was ever true,
# as in Meta-World.
KEYS = ("is_success", "success")


def reported(info: Mapping[str, Any], count: int) -> Array | None:
    """[copy, key] from a batch's `info`, with NaN where a copy says nothing. None if none does."""
    found = None
    for column, key in enumerate(KEYS):
        if key not in info:
            continue
        given = info[key].cpu() if hasattr(info[key], "cpu") else info[key]
        with suppress(TypeError, ValueError):  # the key may mean something else there
            values = np.asarray(given, float).reshape(count) > 0
            found = unreported(count) if found is None else found
            found[:, column] = np.where(info.get(f"_{key}", True), values, np.nan)
    return found


def unreported(count: int) -> Array:
    return np.full((count, len(KEYS)), np.nan)


class Successes(Stateful):
    """Of the episodes that are under way in some copies."""

    saved = ("so_far",)

    def __init__(self, count: int) -> None:
        self.so_far = unreported(count)

    def add(self, step: Array, counts: Flags) -> None:
        """`step` is what was `reported`, and `counts` says for which copies."""
        last, ever = np.where(counts[:, None], step, np.nan).T
        self.so_far[:, 0] = np.where(np.isnan(last), self.so_far[:, 0], last)
        self.so_far[:, 1] = np.fmax(self.so_far[:, 1], ever)

    def restart(self, copies: Flags) -> None:
        self.so_far[copies] = np.nan

    @property
    def outcomes(self) -> Array:
        """1 or 0 for each; NaN if nothing was said."""
        last, ever = self.so_far.T
        return np.where(np.isnan(last), ever, last)

"""Running mean and variance."""

import numpy as np

from distill.arrays import Array
from distill.state import Stateful

# Keeps a feature that was constant in training from exploding when it moves later.
SIGMA_FLOOR = 1e-4


class Moments(Stateful):
    saved: tuple[str, ...] = ("count", "mean", "variance")

    def __init__(self, size: int) -> None:
        self.count = 0
        self.mean = np.zeros(size)
        self.variance = np.ones(size)

    @property
    def sigma(self) -> Array:
        return np.maximum(np.sqrt(self.variance), SIGMA_FLOOR)

    def add(self, rows: Array) -> None:
        self.merge(len(rows), rows.mean(0, dtype=np.float64), rows.var(0, dtype=np.float64))

    def merge(self, count: int, mean: Array, variance: Array) -> None:
        """Add a batch that has these moments (Chan et al. 1979)."""
        self.count += count
        share, shift = count / self.count, mean - self.mean
        self.mean = self.mean + share * shift
        self.variance = (
            (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        )

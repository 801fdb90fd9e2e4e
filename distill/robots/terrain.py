"""The shapes of the ground that distill makes: slopes, stairs and blocks, without end.

Each begins at the edge of a level landing, on which the robot starts. Positions are in metres from
the middle of that landing.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from distill.arrays import Array

TREAD, BLOCK = 0.3, 0.45  # the depth of a step and the side of a block, as in Isaac Lab's terrains
_PATTERN = np.random.default_rng(0).random((64, 64))  # the blocks' heights, which repeat


class Shape(IntEnum):
    FLAT = 0  # the model's own scene
    SLOPE = 1  # both ahead of the landing and behind it, as are stairs
    STAIRS = 2
    ROUGH = 3  # a chequerboard, in which every other square is raised


@dataclass(frozen=True)
class Terrain:
    """A terrain for each of some copies. Points are [copies, n, 2], in each one's own frame."""

    shape: Array
    size: Array  # a slope's gradient, a step's rise, or the highest block; negative leads down
    heading: Array  # radians from the way that the robot first faces to the x axis, across steps
    pattern: Array  # a whole number, which picks the blocks' heights
    landing: float  # half its length

    @classmethod
    def of(cls, rows: Array, landing: float) -> "Terrain":
        """Each row has the first four fields."""
        shape, size, heading, pattern = rows.T[:, :, None]
        return cls(shape, size, heading, pattern.astype(int), landing)

    def heights(self, points: Array) -> Array:
        beyond = np.abs(self.beyond_landing(points[..., 0]))
        shares = np.where(self.shape == Shape.STAIRS, np.ceil(beyond / TREAD), 0.0)
        shares = np.where(self.shape == Shape.SLOPE, beyond, shares)
        if (self.shape == Shape.ROUGH).any():
            blocks = self.block_shares(np.rint(points / BLOCK).astype(int))
            shares = np.where(self.shape == Shape.ROUGH, blocks, shares)
        return self.size * shares

    def beyond_landing(self, x: Array) -> Array:
        """The signed distance from the landing, and 0 on it."""
        return x - x.clip(-self.landing, self.landing)

    def block_shares(self, squares: Array) -> Array:
        """The heights of these squares, as shares of the highest block."""
        i, j = squares[..., 0], squares[..., 1]
        is_clear = (np.abs(squares).max(-1) - 0.5) * BLOCK < self.landing
        side = len(_PATTERN)
        shares = _PATTERN[(i + self.pattern) % side, (j + self.pattern // side) % side]
        return shares * ((i + j) % 2 == 1) * ~is_clear


def turned(points: Array, angles: Array) -> Array:
    """Points [copies, n, 2], turned about the origin by each copy's angle [copies, 1]."""
    cos, sin, x, y = np.cos(angles), np.sin(angles), points[..., 0], points[..., 1]
    return np.stack([cos * x - sin * y, sin * x + cos * y], -1)

"""Episodes in which a robot is given other ground, or other commands, than its task file's.

An episode has at most one scenario. The other disturbances come on top of it.
"""

import math
from collections.abc import Mapping

import numpy as np

from distill.arrays import Array, Flags
from distill.envs.disturbance_kinds import REVERSING_SECONDS
from distill.envs.interventions import Walker
from distill.robots.terrain import Shape

_COMMANDS = 12  # that an episode draws; a longer one repeats them
_CROSSING_SECONDS, _SLOWEST_CROSSING = 5.0, 0.4  # the latter is a share of the top speed
_MOST_ASKEW = math.radians(20)  # from straight across the steps


class Scenarios:
    """Each copy's scenario in the episode under way."""

    def __init__(
        self,
        sizes: Mapping[str, float],
        chances: Mapping[str, float],
        spreads: Mapping[str, float],
        walker: Walker,
        dt: float,
        time_limit: int,
        count: int,
    ) -> None:
        self.sizes, self.spreads, self.ranges = sizes, spreads, walker.commands
        self.kinds, self.edges = list(chances), np.cumsum(list(chances.values()))
        self.crossing_steps = max(1, min(round(_CROSSING_SECONDS / dt), time_limit // 2))
        self.crossing_seconds = self.crossing_steps * dt
        self.reversing_steps = max(1, round(REVERSING_SECONDS / dt))
        self.commands = np.full((count, _COMMANDS, 3), np.nan)
        self.command_steps = np.ones(count, int)
        self.terrain = np.zeros((count, 4))
        self.standing_push = np.zeros(count)  # 0 unless it stands

    def draw(self, i: int, rng: np.random.Generator) -> None:
        """For the episode that copy i begins."""
        self.commands[i], self.terrain[i], self.standing_push[i] = np.nan, 0, 0
        number = int(np.searchsorted(self.edges, rng.random(), "right"))
        if number == len(self.kinds):
            return
        name = self.kinds[number]
        size = self.sizes[name] * (1 + self.spreads.get(name, 0) * rng.uniform(-1, 1))
        if name == "standing":
            self.commands[i], self.standing_push[i] = 0, size
        elif name == "reversing":
            self.commands[i] = self._reversals(size, rng)
            self.command_steps[i] = self.reversing_steps
        else:
            self.commands[i], self.command_steps[i] = self._crossings(rng), self.crossing_steps
            x, y, _ = self.commands[i, 0]
            heading = math.atan2(y, x) + rng.uniform(-_MOST_ASKEW, _MOST_ASKEW)
            self.terrain[i] = *_shape_and_size(name, size, rng), heading, rng.integers(2**20)

    def commands_at(self, steps: Array) -> Array:
        """After these steps of each episode. NaN where the task file's own apply."""
        return self.commands[np.arange(len(steps)), steps // self.command_steps % _COMMANDS]

    def progress(self, crossed: Array) -> Array:
        """Metres across the ground, as a share of those that the first command asks for.

        It is 0 in the episodes of a mixture that are on the task file's own ground.
        """
        asked = np.linalg.norm(self.commands[:, 0, :2], axis=1) * self.crossing_seconds
        is_crossing = self.terrain[:, 0] != Shape.FLAT
        return np.divide(crossed[:, 0], asked, out=np.zeros(len(asked)), where=is_crossing)[:, None]

    def new_terrain(self, is_first: Flags) -> Array | None:
        rows = self.terrain * is_first[:, None]
        return rows if rows.any() else None

    def _crossings(self, rng: np.random.Generator) -> Array:
        """Straight ahead, and then any command, in turn.

        Under the task file's commands alone, a robot could circle on the landing and never climb.
        """
        commands = rng.uniform(self.ranges[0], self.ranges[1], (_COMMANDS, 3))
        (back, right, _), (ahead, left, _) = self.ranges
        ways = [(ahead, (1, 0, 0)), (-back, (-1, 0, 0)), (left, (0, 1, 0)), (-right, (0, -1, 0))]
        way = next(direction for top_speed, direction in ways if top_speed > 0)
        shares = rng.uniform(_SLOWEST_CROSSING, 1, (_COMMANDS // 2, 1))
        commands[::2] = self._of_top_speeds(shares * way)
        return commands

    def _reversals(self, share: float, rng: np.random.Generator) -> Array:
        """A command, its opposite, and none, in turn."""
        ways = rng.uniform(-1, 1, (_COMMANDS // 3, 3))
        ways *= share * rng.uniform(0.5, 1, (len(ways), 1)) / np.abs(ways).max(1, keepdims=True)
        commands = np.zeros((_COMMANDS, 3))
        commands[::3], commands[1::3] = self._of_top_speeds(ways), self._of_top_speeds(-ways)
        return commands

    def _of_top_speeds(self, shares: Array) -> Array:
        """From −1, the fastest backwards, to 1. A command stays within the task file's ranges."""
        lowest, highest = self.ranges
        top_speeds = np.where(shares > 0, highest.clip(0), (-lowest).clip(0))
        return (shares * top_speeds).clip(lowest, highest)


def _shape_and_size(name: str, size: float, rng: np.random.Generator) -> tuple[Shape, float]:
    if name == "slope":
        return Shape.SLOPE, math.tan(math.radians(size)) * rng.choice([-1, 1])
    if name == "rough":
        return Shape.ROUGH, size
    return Shape.STAIRS, size if name == "stairs_up" else -size

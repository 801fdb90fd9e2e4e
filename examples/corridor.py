"""A sparse-reward task: `distill train-teacher --env examples/corridor.py:Corridor`."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Corridor(gymnasium.Env):
    """Walk from the middle to the end that a sign points to. Only arriving there pays."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)

    def __init__(self, reach=16, time_limit=64):
        self.reach, self.time_limit = reach, time_limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time, self.sign = 0, 0, self.np_random.choice([-1, 1])
        return self._observe(), {}

    def step(self, action):
        self.place, self.time = self.place + 2 * int(action) - 1, self.time + 1
        has_arrived = abs(self.place) == self.reach
        reward = float(self.place == self.sign * self.reach)
        return self._observe(), reward, has_arrived, self.time == self.time_limit, {}

    def _observe(self):
        return np.float32([self.place / self.reach, self.sign])

"""An environment with action masks, which raises if it is given an action that they rule out."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete


class Doors(gymnasium.Env):
    """Sees four prizes, and takes the one behind an open door. It cannot see which are open."""

    observation_space, action_space = Box(0, 1, (4,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._draw(), {}

    def _draw(self):
        self.prizes = self.np_random.random(4, np.float32)
        self.open = self.np_random.permutation(4) < 2
        return self.prizes

    def action_masks(self):
        return self.open

    def step(self, action):
        door = int(np.ravel(action)[0])
        assert self.open[door]
        reward, self.time = float(self.prizes[door]), self.time + 1
        return self._draw(), reward, False, self.time == 10, {}


class DoorsAndBell(Doors):
    action_space = MultiDiscrete([4, 2])

    def action_masks(self):
        return [self.open, [False, True]]

    def step(self, action):
        assert action[1] == 1
        return super().step(action)

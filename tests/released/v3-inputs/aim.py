"""A task with sensors to spare, and its teacher."""

import numpy as np
from gymnasium.spaces import Box

import distill


class Aim(distill.Task):
    """It pays for the action goal − position. Its other terms are noise."""

    action_space, time_limit, episode_arrays = Box(-2, 2, (1,)), 10, {"seen": 7}

    def start(self, ids, rng):
        self.seen[ids] = rng.uniform(-1, 1, 7)

    def step(self, actions):
        self.errors = actions[:, 0] - (self.seen[:, 4] - self.seen[:, 3])
        self.seen[:] = np.sin(50 * self.seen + 1)

    def observe(self):
        seen = self.seen
        return {"wind": seen[:, :3], "position": seen[:, 3], "goal": seen[:, 4], "hum": seen[:, 5:]}

    def reward(self, actions):
        return -np.abs(self.errors)


def aim(observation):
    return observation[4:5] - observation[3:4]

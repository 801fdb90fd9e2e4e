import numpy as np
from gymnasium.spaces import Box

import distill


class Ledge(distill.Task):
    """A point that is to stay near 0. Its action is its velocity, and past ±1 it falls."""

    action_space, time_limit, episode_arrays = Box(-1, 1, (1,)), 40, {"x": 1}

    def start(self, ids, rng):
        self.x[ids] = rng.uniform(-0.002, 0.002, 1)

    def step(self, actions):
        self.x += actions

    def observe(self):
        return self.x

    def reward(self, actions):
        return 1 - np.abs(self.x[:, 0])

    def terminated(self):
        return np.abs(self.x[:, 0]) > 1


def steady(observation):
    """Does nothing near 0, so its calm episodes do not show how it recovers."""
    return np.clip(-0.8 * (observation - np.clip(observation, -0.05, 0.05)), -1, 1)

"""Environments that are seen as small pictures."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from distill.state import Stateful


class Blink(gymnasium.Env):
    """A dot drifts left or right across a still background, and naming its direction pays.

    No single frame shows the direction.
    """

    observation_space, action_space = Box(0, 255, (8, 8), np.uint8), Discrete(2)
    BACKGROUND = np.random.default_rng(0).integers(100, size=(8, 8), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.rightwards = self.np_random.integers([8, 8, 2])
        self.time = 0
        return self.picture(), {}

    def step(self, action):
        reward = float(self.time > 0 and action == self.rightwards)
        self.column, self.time = (self.column + 2 * self.rightwards - 1) % 8, self.time + 1
        return self.picture(), reward, self.time == 6, False, {}

    def picture(self):
        picture = self.BACKGROUND.copy()
        picture[self.row, self.column] = 255
        return picture


class BlinkWithState(Blink, Stateful):
    observation_space = Dict(pixels=Blink.observation_space, rightwards=Box(0, 1))

    def snapshot(self):
        place = [int(each) for each in (self.row, self.column, self.rightwards, self.time)]
        return {"place": place, "rng": self.np_random.bit_generator.state}

    def restore(self, saved):
        self.row, self.column, self.rightwards, self.time = saved["place"]
        self.np_random.bit_generator.state = saved["rng"]

    def picture(self):
        return {"pixels": super().picture(), "rightwards": np.float32([self.rightwards])}


def knows_the_direction(observation):
    return int(observation["rightwards"][0])

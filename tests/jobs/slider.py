"""A point that a motor steers to the origin, against a wind. The motor may be wired backwards."""

import numpy as np
from gymnasium.spaces import Box

import distill


class Slider(distill.Task):
    time_limit, episode_arrays = 30, {"x": 1}

    def __init__(self, gain=1.0, limit=2.0, wind=0.0):
        self.gain, self.wind, self.action_space = gain, wind, Box(-limit, limit, (1,))

    def start(self, ids, rng):
        self.x[ids] = rng.uniform(-1, 1, 1)

    def step(self, actions):
        self.x += 0.1 * (self.gain * actions + self.wind) + self.rng.normal(0, 0.03, 1)

    def observe(self):
        return self.x

    def reward(self, actions):
        return np.exp(-3 * np.abs(self.x[:, 0]))


def forward(x):
    return np.clip(-2 * x, -2, 2)


def backward(x):
    return -forward(x)

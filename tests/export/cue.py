"""A task whose scores can be worked out by hand, and linear policies for it."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box

from distill.policies.actions import actions_for
from distill.policies.architecture import Architecture
from distill.policies.network_policy import NetworkPolicy


class Cue(gymnasium.Env):
    """One step, which pays 1 − (action − cue)² for a cue of ±0.5. Doing nothing gets 0.75.

    The observation is the cue, and on the `hard` seeds the cue again.
    """

    observation_space, action_space = Box(-1, 1, (2,)), Box(-1, 1, (1,))

    def __init__(self, hard=(), seen=None):
        self.hard, self.seen = hard, seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.seen is not None and seed is not None:
            self.seen.add(seed)
        self.cue = self.np_random.choice([-0.5, 0.5])
        return np.float32([self.cue, self.cue * (seed is not None and seed in self.hard)]), {}

    def step(self, action):
        return np.zeros(2, np.float32), 1 - float(action[0] - self.cue) ** 2, True, False, {}


def linear(*weights, actions=Cue.action_space):
    space = Box(-1, 1, (len(weights),))
    policy = NetworkPolicy(space, actions_for(actions), None, Architecture((), "tanh"))
    policy.network.flat_weights().zero_()
    policy.network.flat_weights()[: len(weights)] = torch.tensor(weights)
    return policy


def with_gain(gain):
    """It scores 1 − (1 − gain)²."""
    return linear(gain, 0.0)


def idle_on_hard_seeds():
    """It scores the share of the other seeds."""
    return linear(1.0, -1.0)

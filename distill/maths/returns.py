"""Returns and advantages. Arrays are [time, environment]."""

import math

import numpy as np

from distill.arrays import Array, Flags
from distill.maths.compiled import compiled


@compiled
def generalised_advantages(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Flags,
    done: Flags,
    gamma: float,
    gae_lambda: float,
) -> Array:
    """GAE. At a time limit, `next_values` holds the value of the true last observation."""
    advantages = np.empty_like(values)
    for env in range(rewards.shape[1]):
        advantage = 0.0
        for t in range(rewards.shape[0] - 1, -1, -1):
            future = 0.0 if terminated[t, env] else gamma * next_values[t, env]
            delta = rewards[t, env] + future - values[t, env]
            advantage = delta if done[t, env] else delta + gamma * gae_lambda * advantage
            advantages[t, env] = advantage
    return advantages


def running_returns(
    rewards: Array, done: Flags, carried: Array, gamma: float
) -> tuple[Array, Array]:
    """Each episode's discounted sum of the rewards so far, and what the next rollout carries."""
    returns, goes_on = np.empty(rewards.shape), ~done
    for t in range(len(rewards)):
        returns[t] = so_far = gamma * carried + rewards[t]
        carried = so_far * goes_on[t]
    return returns, carried


def explained_variance(predicted: Array, actual: Array) -> float:
    actual = actual.astype(float)
    variance = float(actual.var())
    return 1 - float((actual - predicted).var()) / variance if variance > 0 else float("nan")


def returns_to_go(rewards: Array, terminated: bool, gamma: float) -> Array:
    """One episode's discounted returns. Past a time limit, its recent mean reward continues."""
    returns, future = np.empty(len(rewards)), 0.0
    if not terminated and gamma < 1:
        horizon = math.ceil(min(1 / (1 - gamma), len(rewards) / 2))
        future = float(rewards[-horizon:].mean()) / (1 - gamma)
    for t in reversed(range(len(rewards))):
        returns[t] = future = rewards[t] + gamma * future
    return returns

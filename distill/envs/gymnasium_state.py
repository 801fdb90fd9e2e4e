"""Saving and restoring classic control, and environments that declare their state."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from distill.arrays import Tree
from distill.envs.wrappers import layers
from distill.state import Stateful


def can_save(env: gymnasium.Env) -> bool:
    """Whether all the environment's state is known. A subclass or another wrapper may hold more."""
    *wrappers, base_env = map(type, layers(env))
    if issubclass(base_env, Stateful):
        return set(wrappers) <= {OrderEnforcing, PassiveEnvChecker}
    return (
        base_env.__module__.startswith("gymnasium.envs.classic_control.")
        and wrappers.count(TimeLimit) == 1
        and set(wrappers) <= {TimeLimit, OrderEnforcing, PassiveEnvChecker}
    )


def snapshot(env: gymnasium.Env) -> Tree:
    if isinstance(env.unwrapped, Stateful):
        return env.unwrapped.snapshot()
    return {
        "state": np.array(env.get_wrapper_attr("state")),
        "elapsed": env.get_wrapper_attr("_elapsed_steps"),
        "rng": env.unwrapped.np_random.bit_generator.state,
    }


def restore(env: gymnasium.Env, saved: Tree) -> None:
    base_env: Any = env.unwrapped
    if isinstance(base_env, Stateful):
        base_env.restore(saved)
        return
    base_env.state = saved["state"]
    base_env.np_random.bit_generator.state = saved["rng"]
    env.set_wrapper_attr("_elapsed_steps", saved["elapsed"])

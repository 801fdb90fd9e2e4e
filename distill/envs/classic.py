"""Saving and restoring classic control, and environments that declare their state."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from distill.arrays import Tree
from distill.envs.wrappers import layers
from distill.state import Stateful


def can_save(env: gymnasium.Env) -> bool:
    """Subclasses and other wrappers may hold state that we do not know of."""
    *wrappers, core = map(type, layers(env))
    if issubclass(core, Stateful):
        return set(wrappers) <= {OrderEnforcing, PassiveEnvChecker}
    return (
        core.__module__.startswith("gymnasium.envs.classic_control.")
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
    core: Any = env.unwrapped
    if isinstance(core, Stateful):
        core.restore(saved)
        return
    core.state = saved["state"]
    core.np_random.bit_generator.state = saved["rng"]
    env.set_wrapper_attr("_elapsed_steps", saved["elapsed"])

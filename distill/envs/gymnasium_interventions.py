"""Disturbing the simulator inside one Gymnasium environment, through any wrappers."""

from dataclasses import replace
from typing import Any

import gymnasium
import mujoco
import numpy as np

from distill.envs.interventions import Intervention, Simulator, push_dofs
from distill.envs.physics import PhysicsWrapper, mujoco_model
from distill.envs.task_view import TaskEnv
from distill.envs.wrappers import layers
from distill.settings.schema import RandomizeSettings


def simulator_of(env: gymnasium.Env) -> Simulator:
    base = env.unwrapped
    if isinstance(base, TaskEnv):
        is_unchanged = env.observation_space is base.observation_space
        return base.envs.simulator if is_unchanged else replace(base.envs.simulator, sensors=None)
    model = mujoco_model(env)
    if model is None:
        return Simulator()
    dt, has_data = getattr(base, "dt", 0), isinstance(getattr(base, "data", None), mujoco.MjData)
    return Simulator(True, len(push_dofs(model)) if has_data and dt else 0, dt)


def intervene(env: gymnasium.Env, intervention: Intervention) -> gymnasium.Env:
    """Returns the environment to use from now on, since changing its physics takes a wrapper."""
    base: Any = env.unwrapped
    if isinstance(base, TaskEnv):
        action = intervention.issued[0]
        for layer in layers(env):
            action = layer.action(action) if isinstance(layer, gymnasium.ActionWrapper) else action
        base.envs.intervene(intervention._replace(issued=np.array([action])))
        return env
    if intervention.pushes.any():
        base.data.qvel[push_dofs(base.model)] += intervention.pushes[0]
    if (intervention.factors != 1).any():
        if not isinstance(env, PhysicsWrapper):
            env = PhysicsWrapper(env, RandomizeSettings())
        env.physics.scale(intervention.factors)
    return env

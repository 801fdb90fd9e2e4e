"""Stepping and resetting a batch of one MuJoCo task, as Gymnasium would each copy."""

import logging
from collections.abc import Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.base import Envs, Step
from distill.envs.mujoco.task import Task
from distill.envs.mujoco.tasks import TASKS
from distill.envs.physics import BatchedPhysics, RandomPhysics, physics_rng
from distill.envs.vector import time_limit

log = logging.getLogger(__name__)

_DIVERGENCE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{x}")) for x in ("QPOS", "QVEL", "QACC")]


def task_for(env_id: str) -> type[Task] | None:
    """The batched task that reproduces an environment: only Gymnasium's, with default arguments."""
    spec = gymnasium.registry.get(env_id)
    if spec is None or spec.kwargs or spec.additional_wrappers or spec.id == "Pusher-v4":
        return None
    module = str(spec.entry_point).partition(":")[0]
    is_stock = module.startswith("gymnasium.envs.mujoco.") and module.endswith(f"_v{spec.version}")
    return TASKS.get(spec.name) if is_stock and spec.version in (4, 5) else None


class BatchedMujoco(Envs):
    backend = "batched MuJoCo"

    def __init__(self, env: gymnasium.Env, count: int, threads: int) -> None:
        base_env: Any = env.unwrapped
        self.name, self.count = base_env.spec.id, count
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.time_limit = time_limit(env)
        self.task = TASKS[base_env.spec.name](base_env, count, min(threads, count))
        self.sim = self.task.sim
        self.ctrl = self.sim.bind("ctrl")
        self.substeps = base_env.frame_skip
        self.elapsed = np.zeros(count, np.int64)
        self.tracked_before = np.zeros(count)
        self.rngs: list[np.random.Generator] = []
        self.has_diverged = False
        self.physics = BatchedPhysics(env, self.sim) if isinstance(env, RandomPhysics) else None

    def _reset(self, seeds: Sequence[int]) -> Floats:
        self.rngs = [np.random.default_rng(seed) for seed in seeds]
        if self.physics:
            self.physics.rngs = [physics_rng(seed) for seed in seeds]
        return self._reset_some(np.arange(self.count))

    def _step(self, actions: Array) -> Step:
        self.ctrl[:] = actions
        self.sim.step(nstep=self.substeps)
        if self.task.reads_contacts:
            self.task.refresh_contact_forces()
        rewards, terminated = self.task.reward_and_termination(actions, self.tracked_before)
        if self.sim.warning.any():
            diverged = self._diverged()
            rewards, terminated = np.where(diverged, 0.0, rewards), terminated | diverged
        self.tracked_before[:] = self.task.tracked_value()
        self.elapsed += 1
        truncated = self.elapsed >= (self.time_limit or np.inf)
        observations = reached = self.task.observe().astype(np.float32)
        if (done := terminated | truncated).any():
            observations = reached.copy()
            observations[done] = self._reset_some(np.flatnonzero(done))
        return Step(observations, rewards, terminated, truncated, reached)

    def snapshot(self) -> Tree:
        return {
            "state": self.sim.state.copy(),
            "elapsed": self.elapsed.copy(),
            "landmarks": self.tracked_before.copy(),  # released checkpoints have this key
            "rngs": [rng.bit_generator.state for rng in self.rngs],
            "physics": self.physics and self.physics.snapshot(),
        }

    def restore(self, saved: Tree) -> bool:
        if "state" not in saved:
            return False
        if self.physics:
            self.physics.restore(saved["physics"])
        self.sim.state[:] = saved["state"]
        self.elapsed[:], self.tracked_before[:] = saved["elapsed"], saved["landmarks"]
        for rng, state in zip(self.rngs, saved["rngs"], strict=True):
            rng.bit_generator.state = state
        return True

    def _reset_some(self, ids: Array) -> Floats:
        if self.physics:
            self.physics.draw(ids)
        self.sim.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        for i in ids:
            self.task.qpos[i], self.task.qvel[i] = self.task.start_state(self.rngs[i])
        self.sim.forward(ids)
        self.task.contact_forces[ids] = 0
        self.elapsed[ids] = 0
        self.tracked_before[ids] = self.task.tracked_value()[ids]
        return self.task.observe()[ids].astype(np.float32)

    def _diverged(self) -> Flags:
        """Which simulations diverged. MuJoCo silently resets them, so their episodes must end."""
        diverged = self.sim.warning[:, _DIVERGENCE, 1].any(1)
        if diverged.any() and not self.has_diverged:
            self.has_diverged = True
            log.warning("a simulation of %s diverged. Such episodes end there.", self.name)
        return diverged

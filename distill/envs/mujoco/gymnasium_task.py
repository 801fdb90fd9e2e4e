"""The base of the tasks that reproduce Gymnasium's MuJoCo environments, step for step."""

from typing import Any

import mujoco
import numpy as np

from distill.arrays import Array, Flags
from distill.envs.mujoco.task import MujocoTask
from distill.envs.physics import PhysicsWrapper
from distill.envs.task import Generators
from distill.envs.vector import time_limit


class GymnasiumTask(MujocoTask):
    """Takes its model, spaces and time limit from one copy of Gymnasium's environment."""

    episode_arrays = {"tracked": ()}  # noqa: RUF012  (`tracked_value` after the last step)
    tracked: Array
    reset_noise: float  # the scale of the noise on the initial state
    gaussian_velocity_noise = False
    contact_versions: tuple[int, ...] = ()  # the versions of the task that use contact forces

    def __init__(self, env: Any) -> None:
        base = env.unwrapped
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.model, self.substeps, self.time_limit = base.model, base.frame_skip, time_limit(env)
        self.init_qpos, self.init_qvel = base.init_qpos.copy(), base.init_qvel.copy()
        self.v5, self._keeps_data = (
            base.spec.version == 5,
            base.spec.version in self.contact_versions,
        )
        if isinstance(env, PhysicsWrapper):
            self._randomize = env.physics.spread

    def load_model(self) -> Any:
        """Turns off the stages that change nothing here. They take up to a fifth of the time."""
        model, stages = self.model, mujoco.mjtDisableBit
        if not (model.npair or (model.geom_contype[:, None] & model.geom_conaffinity).any()):
            model.opt.disableflags |= int(stages.mjDSBL_CONTACT)
        if model.ntree == 1:
            model.opt.disableflags |= int(stages.mjDSBL_ISLAND)
        return model

    def setup(self) -> None:
        self.qpos, self.qvel = self.sim.qpos, self.sim.qvel
        self.contact_forces = np.zeros((self.count, self.model.nbody, 6))
        self._scratch = mujoco.MjData(self.model)
        self._bodies = {self.model.body(i).name: i for i in range(self.model.nbody)}

    def start(self, ids: Array, rng: Generators) -> None:
        for i, generator in zip(ids, rng, strict=True):
            self.qpos[i], self.qvel[i] = self.start_state(generator)

    def after_start(self, ids: Array) -> None:
        self.contact_forces[ids], self.tracked[ids] = 0, self.tracked_value()[ids]

    def start_state(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """One episode's positions and velocities, drawn in Gymnasium's order."""
        qpos = self.init_qpos + rng.uniform(-self.reset_noise, self.reset_noise, self.model.nq)
        if self.gaussian_velocity_noise:
            return qpos, self.init_qvel + self.reset_noise * rng.standard_normal(self.model.nv)
        return qpos, self.init_qvel + rng.uniform(
            -self.reset_noise, self.reset_noise, self.model.nv
        )

    def step(self, actions: Array) -> None:
        super().step(actions)
        # The batch's cfrc_ext is not computed after the last substep, as Gymnasium's is.
        # The nominal model serves: each simulation's masses and frictions act through its data.
        stepped = range(self.count) if self._needed is None else self._needed.tolist()
        if self._keeps_data:
            for i in stepped:
                self.sim.get_data(i, self._scratch)
                mujoco.mj_rnePostConstraint(self.model, self._scratch)
                self.contact_forces[i] = self._scratch.cfrc_ext
        self.tracked_before, self.tracked = self.tracked, self.tracked_value().copy()

    def tracked_value(self) -> Array:
        """The quantity that the reward needs from before the step; by default, the x position."""
        return self.qpos[:, 0]

    def position(self, body: str) -> Array:
        return self.sim.bind("xpos")[:, self._bodies[body]]

    def _keep_only(self, ids: Array) -> None:
        self._needed = ids


def join(*blocks: Array) -> Array:
    return np.concatenate([block.reshape(len(block), -1) for block in blocks], axis=1)


def squared_norm(values: Array) -> Array:
    return np.square(values).reshape(len(values), -1).sum(1)


def between(low: float, values: Array, high: float) -> Flags:
    return (low < values) & (values < high)

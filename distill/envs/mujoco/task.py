"""What a MuJoCo task adds to the physics: initial states, observations, rewards, terminations."""

from abc import ABC, abstractmethod
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from distill.arrays import Array, Flags


class Task(ABC):
    """Gymnasium's task with its default arguments, over every simulation at once.

    Derived fields such as `xpos` lag the state by a substep, exactly as they do in Gymnasium.
    """

    reset_noise: float  # the scale of the noise on the initial state
    gaussian_velocity_noise = False
    contact_versions: tuple[int, ...] = ()  # the versions of the task that use contact forces

    def __init__(self, env: Any, count: int, threads: int) -> None:
        self.v5 = env.spec.version == 5
        self.reads_contacts = env.spec.version in self.contact_versions
        self.model, self.dt = env.model, env.dt
        self.init_qpos, self.init_qvel = env.init_qpos.copy(), env.init_qvel.copy()
        self.sim = Batch(self.model, count, threads, persistent=self.reads_contacts)
        self.qpos, self.qvel = self.sim.bind("qpos"), self.sim.bind("qvel")
        self.contact_forces = np.zeros((count, self.model.nbody, 6))
        self.none_terminated = np.zeros(count, bool)
        self._positions: dict[str, Array] = {}
        self._scratch = mujoco.MjData(self.model)
        # A derived field is filled only by calls made after it is first bound.
        self.observe()
        self.reward_and_termination(self.sim.bind("ctrl"), self.tracked_value())

    def start_state(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """One episode's positions and velocities, drawn in Gymnasium's order."""
        qpos = self.init_qpos + rng.uniform(-self.reset_noise, self.reset_noise, self.model.nq)
        if self.gaussian_velocity_noise:
            return qpos, self.init_qvel + self.reset_noise * rng.standard_normal(self.model.nv)
        return qpos, self.init_qvel + rng.uniform(
            -self.reset_noise, self.reset_noise, self.model.nv
        )

    @abstractmethod
    def observe(self) -> Array:
        """The observations, [simulations, features]."""

    def tracked_value(self) -> Array:
        """The quantity that the reward needs from before the step; by default, the x position."""
        return self.qpos[:, 0]

    @abstractmethod
    def reward_and_termination(self, actions: Array, before: Array) -> tuple[Array, Flags]:
        """The rewards and terminations of the last step. `before` is `tracked_value` before it."""

    def refresh_contact_forces(self) -> None:
        # The batch's cfrc_ext is not computed after the last substep, as Gymnasium's is.
        # The nominal model serves: each simulation's masses and frictions act through its data.
        for i in range(self.sim.nsim):
            self.sim.get_data(i, self._scratch)
            mujoco.mj_rnePostConstraint(self.model, self._scratch)
            self.contact_forces[i] = self._scratch.cfrc_ext

    def position(self, body: str) -> Array:
        """The body's position, [simulations, 3], as a view that follows the simulations."""
        if body not in self._positions:
            self._positions[body] = self.sim.bind("xpos")[:, self.model.body(body).id]
        return self._positions[body]


def join(*blocks: Array) -> Array:
    return np.concatenate([block.reshape(len(block), -1) for block in blocks], axis=1)


def squared_norm(values: Array) -> Array:
    return np.square(values).reshape(len(values), -1).sum(1)


def between(low: float, values: Array, high: float) -> Flags:
    return (low < values) & (values < high)

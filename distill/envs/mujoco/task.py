"""What a MuJoCo task adds to the physics: start states, observations, rewards and endings."""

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

    noise: float  # of the start state
    gaussian_velocity_noise = False

    def __init__(self, env: Any, count: int, threads: int) -> None:
        self.v5 = env.spec.version == 5
        self.model, self.dt = env.model, env.dt
        self.rest_qpos, self.rest_qvel = env.init_qpos.copy(), env.init_qvel.copy()
        self.sim = Batch(self.model, count, threads, persistent=self.reads_contacts)
        self.qpos, self.qvel = self.sim.bind("qpos"), self.sim.bind("qvel")
        self.contact_forces = np.zeros((count, self.model.nbody, 6))
        self.never = np.zeros(count, bool)
        self._positions: dict[str, Array] = {}
        self._scratch = mujoco.MjData(self.model)
        # A derived field is filled only by calls made after it is first bound.
        (
            self.observe(),
            self.tracked_value(),
            self.outcome(self.sim.bind("ctrl"), self.tracked_value()),
        )

    @property
    def reads_contacts(self) -> bool:
        return False

    def start_state(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """One episode's positions and velocities, drawn in Gymnasium's order."""
        qpos = self.rest_qpos + rng.uniform(-self.noise, self.noise, self.model.nq)
        if self.gaussian_velocity_noise:
            return qpos, self.rest_qvel + self.noise * rng.standard_normal(self.model.nv)
        return qpos, self.rest_qvel + rng.uniform(-self.noise, self.noise, self.model.nv)

    @abstractmethod
    def observe(self) -> Array:
        """[simulations, features]"""

    def tracked_value(self) -> Array:
        """The one number per simulation that a reward needs from before the step."""
        return self.qpos[:, 0]

    @abstractmethod
    def outcome(self, actions: Array, before: Array) -> tuple[Array, Flags]:
        """The rewards and terminations of the step just taken from the tracked value `before`."""

    def refresh_contact_forces(self) -> None:
        # The batch's own cfrc_ext is not computed after the last substep, as Gymnasium's is.
        # The nominal model serves: a simulation's own masses and frictions act through its data.
        for i in range(self.sim.nsim):
            self.sim.get_data(i, self._scratch)
            mujoco.mj_rnePostConstraint(self.model, self._scratch)
            self.contact_forces[i] = self._scratch.cfrc_ext

    def masses(self) -> Array:
        """[simulations, bodies] where they are randomised; otherwise the model's [bodies]."""
        own = self.sim.expanded("body_mass")
        return self.model.body_mass if own is None else own

    def position(self, body: str) -> Array:
        """A live view."""
        if body not in self._positions:
            self._positions[body] = self.sim.bind("xpos")[:, self.model.body(body).id]
        return self._positions[body]


def join(*blocks: Array) -> Array:
    return np.concatenate([block.reshape(len(block), -1) for block in blocks], axis=1)


def squares(values: Array) -> Array:
    return np.square(values).reshape(len(values), -1).sum(1)


def between(low: float, values: Array, high: float) -> Flags:
    return (low < values) & (values < high)

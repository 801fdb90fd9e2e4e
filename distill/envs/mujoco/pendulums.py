"""Poles balanced on a cart."""

import numpy as np

from distill.arrays import Array, Flags
from distill.envs.mujoco.task import Task, join


class InvertedPendulum(Task):
    noise = 0.01

    def observe(self) -> Array:
        return join(self.qpos, self.qvel)

    def outcome(self, actions: Array, before: Array) -> tuple[Array, Flags]:
        fallen = np.abs(self.qpos[:, 1]) > 0.2
        return 1.0 - (fallen & self.v5), fallen


class InvertedDoublePendulum(Task):
    noise = 0.1
    gaussian_velocity_noise = True

    def observe(self) -> Array:
        cart, angles = self.qpos[:, :1], self.qpos[:, 1:]
        forces = self.sim.bind("qfrc_constraint")[:, : 1 if self.v5 else None]
        limited = join(self.qvel, forces).clip(-10, 10)
        return join(cart, np.sin(angles), np.cos(angles), limited)

    def outcome(self, actions: Array, before: Array) -> tuple[Array, Flags]:
        tip_x, _, tip_height = self.sim.bind("site_xpos")[:, 0].T
        fallen = tip_height <= 1
        distance = 0.01 * tip_x**2 + (tip_height - 2) ** 2
        spin = 1e-3 * self.qvel[:, 1] ** 2 + 5e-3 * self.qvel[:, 2] ** 2
        return 10.0 * ~(fallen & self.v5) - distance - spin, fallen

"""Bodies that are paid for moving forward."""

import numpy as np

from distill.arrays import Array, Flags
from distill.envs.mujoco.task import Task, between, join, squares


class Runner(Task):
    hidden_positions = 1  # the leading coordinates, which say only where it is
    speed_limit = np.inf  # on the velocities that it observes
    forward_weight = 1.0
    control_weight: float
    healthy_reward = 0.0

    def observe(self) -> Array:
        velocities = np.minimum(np.maximum(self.qvel, -self.speed_limit), self.speed_limit)
        return join(self.qpos[:, self.hidden_positions :], velocities)

    def healthy(self) -> Flags:
        return ~self.never

    def cost(self, actions: Array) -> Array:
        return self.control_weight * squares(actions)

    def outcome(self, actions: Array, before: Array) -> tuple[Array, Flags]:
        healthy = self.healthy()
        speed = (self.tracked_value() - before) / self.dt
        bonus = self.healthy_reward * (healthy if self.v5 else 1.0)  # v4 pays for the fall too
        return self.forward_weight * speed + bonus - self.cost(actions), ~healthy


class Swimmer(Runner):
    noise = 0.1
    hidden_positions = 2
    control_weight = 1e-4


class HalfCheetah(Runner):
    noise = 0.1
    gaussian_velocity_noise = True
    control_weight = 0.1


class Walker2d(Runner):
    noise = 5e-3
    speed_limit = 10.0
    control_weight = 1e-3
    healthy_reward = 1.0

    def healthy(self) -> Flags:
        return between(0.8, self.qpos[:, 1], 2.0) & between(-1.0, self.qpos[:, 2], 1.0)


class Hopper(Walker2d):
    def healthy(self) -> Flags:
        bounded = np.abs(join(self.qpos[:, 2:], self.qvel)).max(1) < 100
        return bounded & (self.qpos[:, 1] > 0.7) & between(-0.2, self.qpos[:, 2], 0.2)


class Ant(Runner):
    noise = 0.1
    gaussian_velocity_noise = True
    hidden_positions = 2
    control_weight = 0.5
    healthy_reward = 1.0

    @property
    def reads_contacts(self) -> bool:
        return self.v5

    def observe(self) -> Array:
        body = super().observe()
        return join(body, self.contact_forces[:, 1:].clip(-1, 1)) if self.v5 else body

    def tracked_value(self) -> Array:
        return self.position("torso")[:, 0]

    def healthy(self) -> Flags:
        return (self.qpos[:, 2] >= 0.2) & (self.qpos[:, 2] <= 1.0)

    def cost(self, actions: Array) -> Array:
        contacts = 5e-4 * squares(self.contact_forces.clip(-1, 1)) if self.v5 else 0.0
        return super().cost(actions) + contacts


class Humanoid(Runner):
    noise = 0.01
    hidden_positions = 2
    forward_weight = 1.25
    control_weight = 0.1
    healthy_reward = 5.0

    @property
    def reads_contacts(self) -> bool:
        return True

    def observe(self) -> Array:
        # v5 leaves out the world body and the free joint, whose entries are always zero.
        body, joint = (1, 6) if self.v5 else (0, 0)
        return join(
            super().observe(),
            self.sim.bind("cinert")[:, body:],
            self.sim.bind("cvel")[:, body:],
            self.sim.bind("qfrc_actuator")[:, joint:],
            self.contact_forces[:, body:],
        )

    def tracked_value(self) -> Array:
        masses = self.masses()
        return (self.sim.bind("xipos")[:, :, 0] * masses).sum(1) / masses.sum(-1)

    def healthy(self) -> Flags:
        return between(1.0, self.qpos[:, 2], 2.0)

    def cost(self, actions: Array) -> Array:
        contacts = np.minimum(5e-7 * squares(self.contact_forces), 10) if self.v5 else 0.0
        return super().cost(actions.astype(float)) + contacts

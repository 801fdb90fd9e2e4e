"""Gymnasium's five classic-control tasks, on arrays."""

from typing import Any

import numpy as np

from distill.arrays import Array, Flags, Tree
from distill.envs.task import Generators, Task
from distill.envs.vector import time_limit


class ClassicTask(Task):
    """Takes its spaces, time limit and constants from one copy of Gymnasium's environment."""

    state: Array  # as in Gymnasium, with a row for each copy

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.time_limit, self.env = time_limit(env), env.unwrapped

    def observe(self) -> Array:
        return self.state

    def _own_snapshot(self, saved: Tree) -> Tree:
        if "copies" not in saved:
            return saved
        # Gymnasium's own environments were stepped until then.
        state, elapsed, rngs = (
            [each[key] for each in saved["copies"]] for key in ("state", "elapsed", "rng")
        )
        return {"arrays": {"state": np.array(state)}, "elapsed": elapsed, "rngs": rngs}


class CartPole(ClassicTask):
    episode_arrays = {"state": 4}  # noqa: RUF012  (position and velocity; angle and its velocity)

    def start(self, ids: Array, rng: Generators) -> None:
        self.state[ids] = rng.uniform(-0.05, 0.05, 4)

    def step(self, actions: Array) -> None:
        env, (_, _, angle, spin) = self.env, self.state.T
        sin, cos, rates = np.sin(angle), np.cos(angle), np.empty_like(self.state)
        force = np.where(actions == 1, env.force_mag, -env.force_mag)
        push = (force + env.polemass_length * spin**2 * sin) / env.total_mass
        inertia = env.length * (4 / 3 - env.masspole * cos**2 / env.total_mass)
        rates[:, ::2] = self.state[:, 1::2]
        rates[:, 3] = turning = (env.gravity * sin - cos * push) / inertia
        rates[:, 1] = push - env.polemass_length * turning * cos / env.total_mass
        self.state += env.tau * rates

    def reward(self, actions: Array) -> Array:
        return np.ones(self.count)

    def terminated(self) -> Flags:
        is_out = np.abs(self.state[:, 0]) > self.env.x_threshold
        return is_out | (np.abs(self.state[:, 2]) > self.env.theta_threshold_radians)


class Pendulum(ClassicTask):
    episode_arrays = {"state": 2}  # noqa: RUF012  (the angle from upright, and its velocity)

    def start(self, ids: Array, rng: Generators) -> None:
        self.state[ids] = rng.uniform([-np.pi, -1], [np.pi, 1])

    def step(self, actions: Array) -> None:
        env, angle, spin = self.env, self.state[:, 0], self.state[:, 1]
        torque = _within(env.max_torque, actions[:, 0])
        self.cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        turning = 1.5 * env.g / env.l * np.sin(angle) + 3 / (env.m * env.l**2) * torque
        spin[:] = _within(env.max_speed, spin + turning * env.dt)
        angle += spin * env.dt

    def observe(self) -> Array:
        angle = self.state[:, 0]
        return np.array([np.cos(angle), np.sin(angle), self.state[:, 1]]).T

    def reward(self, actions: Array) -> Array:
        return -self.cost


class Acrobot(ClassicTask):
    """Two links of length 1, mass 1 and moment of inertia 1, with a motor between them."""

    episode_arrays = {"state": 4}  # noqa: RUF012  (two angles, and their velocities)

    def start(self, ids: Array, rng: Generators) -> None:
        self.state[ids] = rng.uniform(-0.1, 0.1, 4).astype(np.float32)

    def step(self, actions: Array) -> None:
        """One step of fourth-order Runge-Kutta."""
        state, dt, torque = self.state.T, self.env.dt, actions - 1.0
        slopes = [self._rates(state, torque)]
        for share in (0.5, 0.5, 1):
            slopes.append(self._rates(state + share * dt * slopes[-1], torque))
        state += dt / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])
        state[:2] = _wrapped(state[:2])
        state[2:] = _within(np.array([[self.env.MAX_VEL_1], [self.env.MAX_VEL_2]]), state[2:])

    def _rates(self, state: Array, torque: Array) -> Array:
        """Solves M·acceleration = force, where M is [[upper, shared], [shared, 1.25]]."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        sin, cos, lower_weight = np.sin(elbow), np.cos(elbow), 4.9 * np.sin(shoulder + elbow)
        upper, shared = 3.5 + cos, 1.25 + 0.5 * cos
        coriolis = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
        on_shoulder = coriolis - 14.7 * np.sin(shoulder) - lower_weight
        on_elbow = torque - 0.5 * sin * shoulder_spin**2 - lower_weight
        at_elbow = (upper * on_elbow - shared * on_shoulder) / (1.25 * upper - shared**2)
        at_shoulder = (on_shoulder - shared * at_elbow) / upper
        return np.array([shoulder_spin, elbow_spin, at_shoulder, at_elbow])

    def observe(self) -> Array:
        observed = np.empty((self.count, 6))
        observed[:, 0:4:2], observed[:, 1:4:2] = (
            np.cos(self.state[:, :2]),
            np.sin(self.state[:, :2]),
        )
        observed[:, 4:] = self.state[:, 2:]
        return observed

    def reward(self, actions: Array) -> Array:
        return self.terminated() - 1.0

    def terminated(self) -> Flags:
        shoulder, elbow = self.state[:, 0], self.state[:, 1]
        return np.cos(shoulder) + np.cos(shoulder + elbow) < -1


class MountainCar(ClassicTask):
    episode_arrays = {"state": 2}  # noqa: RUF012  (position and velocity)

    def start(self, ids: Array, rng: Generators) -> None:
        self.state[ids, 0] = rng.uniform(-0.6, -0.4)

    def step(self, actions: Array) -> None:
        self._drive((actions - 1) * self.env.force)

    def _drive(self, force: Array) -> None:
        env, position, velocity = self.env, self.state[:, 0], self.state[:, 1]
        velocity[:] = _within(env.max_speed, velocity + (force - 0.0025 * np.cos(3 * position)))
        position[:] = np.minimum(
            np.maximum(position + velocity, env.min_position), env.max_position
        )
        velocity[(position == env.min_position) & (velocity < 0)] = 0

    def reward(self, actions: Array) -> Array:
        return np.full(self.count, -1.0)

    def terminated(self) -> Flags:
        return (self.state[:, 0] >= self.env.goal_position) & (self.state[:, 1] >= 0)


class MountainCarContinuous(MountainCar):
    def step(self, actions: Array) -> None:
        self._drive(_within(1.0, actions[:, 0]) * self.env.power)
        self.state[:] = self.state.astype(np.float32)  # as Gymnasium keeps it

    def reward(self, actions: Array) -> Array:
        return 100.0 * self.terminated() - 0.1 * actions[:, 0].astype(float) ** 2


TASKS: dict[str, type[ClassicTask]] = {
    "CartPole-v1": CartPole,
    "Pendulum-v1": Pendulum,
    "Acrobot-v1": Acrobot,
    "MountainCar-v0": MountainCar,
    "MountainCarContinuous-v0": MountainCarContinuous,
}


def _within(limit: float | Array, values: Array) -> Array:
    return np.minimum(np.maximum(values, -limit), limit)  # np.clip takes three times as long


def _wrapped(angles: Array) -> Array:
    return (angles + np.pi) % (2 * np.pi) - np.pi

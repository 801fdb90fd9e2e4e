"""Gymnasium's five classic-control tasks, with its default constants.

Their steps are compiled: on a few copies, NumPy's calls cost far more than their arithmetic.
"""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy import float32 as f32

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.task import Generators, Task
from distill.envs.vector import time_limit
from distill.maths.compiled import compiled

Four = tuple[float, float, float, float]


class ClassicTask(Task):
    """Takes its spaces and time limit from one copy of Gymnasium's environment."""

    state: Array  # as in Gymnasium, with a row for each copy
    angles = 0  # the leading elements of the state, which are observed as a cosine and a sine

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.time_limit = time_limit(env)

    @staticmethod
    @abstractmethod
    def advance(states: Array, actions: Array, rewards: Array, terminated: Flags) -> None:
        """Step the `states` in place, and fill in the step's `rewards` and `terminated`."""

    def setup(self) -> None:
        self._rewards, self._terminated = np.zeros(self.count), np.zeros(self.count, bool)
        self._observed = np.zeros((self.count, self.state.shape[1] + self.angles), f32)

    def step(self, actions: Array) -> None:
        self.advance(self.state, actions, self._rewards, self._terminated)

    def observe(self) -> Array:
        if not self.angles:
            return self.state
        _with_cosines_and_sines(self.state, self.angles, self._observed)
        return self._observed

    def reward(self, actions: Array) -> Array:
        return self._rewards

    def terminated(self) -> Flags:
        return self._terminated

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

    @staticmethod
    @compiled
    def advance(states: Array, actions: Array, rewards: Array, terminated: Flags) -> None:
        """A cart of mass 1, and a pole of mass 0.1 and length 1, by Euler's method."""
        for i in range(len(states)):
            x, speed, angle, spin = states[i, 0], states[i, 1], states[i, 2], states[i, 3]
            sin, cos = math.sin(angle), math.cos(angle)
            push = ((10.0 if actions[i] == 1 else -10.0) + 0.05 * (spin * spin) * sin) / 1.1
            turning = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * (cos * cos) / 1.1))
            states[i, 0] = x = x + 0.02 * speed
            states[i, 1] = speed + 0.02 * (push - 0.05 * turning * cos / 1.1)
            states[i, 2] = angle = angle + 0.02 * spin
            states[i, 3] = spin + 0.02 * turning
            rewards[i], terminated[i] = 1.0, abs(x) > 2.4 or abs(angle) > 12 * 2 * math.pi / 360


class Pendulum(ClassicTask):
    episode_arrays = {"state": 2}  # noqa: RUF012  (the angle from upright, and its velocity)
    angles = 1

    def start(self, ids: Array, rng: Generators) -> None:
        self.state[ids] = rng.uniform([-np.pi, -1], [np.pi, 1])

    @staticmethod
    @compiled
    def advance(states: Array, actions: Array, rewards: Array, terminated: Flags) -> None:
        """A rod of mass 1 and length 1. The torque stays a float32, as it does in Gymnasium."""
        for i in range(len(states)):
            angle, spin, torque = states[i, 0], states[i, 1], f32(_within(2.0, actions[i, 0]))
            error = _wrapped(angle)
            rewards[i] = -(error * error + 0.1 * (spin * spin) + f32(0.001) * (torque * torque))
            spin = _within(8.0, spin + (15.0 * math.sin(angle) + f32(3) * torque) * 0.05)
            states[i, 0], states[i, 1] = angle + spin * 0.05, spin


class Acrobot(ClassicTask):
    """Two links of length 1, mass 1 and moment of inertia 1, with a motor between them."""

    episode_arrays = {"state": 4}  # noqa: RUF012  (two angles, and their velocities)
    angles = 2

    def start(self, ids: Array, rng: Generators) -> None:
        self.state[ids] = rng.uniform(-0.1, 0.1, 4).astype(np.float32)

    @staticmethod
    @compiled
    def advance(states: Array, actions: Array, rewards: Array, terminated: Flags) -> None:
        """One step of 0.2 s, by fourth-order Runge-Kutta."""
        for i in range(len(states)):
            state, torque = (states[i, 0], states[i, 1], states[i, 2], states[i, 3]), actions[i] - 1
            end = between = state
            for weight, seconds in ((1, 0.1), (2, 0.1), (2, 0.2), (1, 0.0)):
                rates = _acrobot_rates(between, torque)
                end, between = _moved(end, rates, 0.2 * weight / 6), _moved(state, rates, seconds)
            states[i, 0], states[i, 1] = _wrapped(end[0]), _wrapped(end[1])
            states[i, 2], states[i, 3] = _within(4 * math.pi, end[2]), _within(9 * math.pi, end[3])
            terminated[i] = math.cos(end[0]) + math.cos(end[0] + end[1]) < -1
            rewards[i] = 0.0 if terminated[i] else -1.0


class MountainCar(ClassicTask):
    episode_arrays = {"state": 2}  # noqa: RUF012  (position and velocity)

    def start(self, ids: Array, rng: Generators) -> None:
        self.state[ids, 0] = rng.uniform(-0.6, -0.4)

    @staticmethod
    @compiled
    def advance(states: Array, actions: Array, rewards: Array, terminated: Flags) -> None:
        for i in range(len(states)):
            position, velocity = _driven(states[i, 0], states[i, 1], (actions[i] - 1) * 0.001)
            states[i, 0], states[i, 1] = position, velocity
            rewards[i], terminated[i] = -1.0, position >= 0.5 and velocity >= 0


class MountainCarContinuous(MountainCar):
    @staticmethod
    @compiled
    def advance(states: Array, actions: Array, rewards: Array, terminated: Flags) -> None:
        for i in range(len(states)):
            action = np.float64(actions[i, 0])
            position, velocity = _driven(states[i, 0], states[i, 1], _within(1.0, action) * 0.0015)
            states[i, 0], states[i, 1] = f32(position), f32(velocity)  # as Gymnasium keeps them
            terminated[i] = position >= 0.45 and velocity >= 0
            rewards[i] = 100.0 * terminated[i] - 0.1 * action * action


TASKS: dict[str, type[ClassicTask]] = {
    "CartPole-v1": CartPole,
    "Pendulum-v1": Pendulum,
    "Acrobot-v1": Acrobot,
    "MountainCar-v0": MountainCar,
    "MountainCarContinuous-v0": MountainCarContinuous,
}


@register_jitable
def _acrobot_rates(state: Four, torque: float) -> Four:
    """Solves M·acceleration = force, where M is [[upper, shared], [shared, 1.25]]."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    sin, cos, lower_weight = math.sin(elbow), math.cos(elbow), 4.9 * math.sin(shoulder + elbow)
    upper, shared = 3.5 + cos, 1.25 + 0.5 * cos
    coriolis = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
    on_shoulder = coriolis - 14.7 * math.sin(shoulder) - lower_weight
    on_elbow = torque - 0.5 * sin * shoulder_spin * shoulder_spin - lower_weight
    at_elbow = (upper * on_elbow - shared * on_shoulder) / (1.25 * upper - shared * shared)
    return shoulder_spin, elbow_spin, (on_shoulder - shared * at_elbow) / upper, at_elbow


@register_jitable
def _moved(x: Four, rates: Four, dt: float) -> Four:
    return x[0] + dt * rates[0], x[1] + dt * rates[1], x[2] + dt * rates[2], x[3] + dt * rates[3]


@register_jitable
def _driven(position: float, velocity: float, force: float) -> tuple[float, float]:
    """The mountain car's next position and velocity. The wall on its left stops it."""
    velocity = _within(0.07, velocity + (force - 0.0025 * math.cos(3 * position)))
    position += velocity
    return (-1.2, 0.0) if position <= -1.2 else (0.6 if position > 0.6 else position, velocity)


@register_jitable
def _within(limit: float, value: float) -> float:
    return limit if value > limit else -limit if value < -limit else value


@register_jitable
def _wrapped(angle: float) -> float:
    return (angle + math.pi) % (2 * math.pi) - math.pi


@compiled
def _with_cosines_and_sines(states: Array, angles: int, observed: Floats) -> None:
    for i in range(len(states)):
        for j in range(angles):
            observed[i, 2 * j] = math.cos(states[i, j])
            observed[i, 2 * j + 1] = math.sin(states[i, j])
        for j in range(angles, states.shape[1]):
            observed[i, angles + j] = states[i, j]

"""Pushes, changed physics, late and noisy actions, and noisy sensors, on any batch of environments.
For a robot's task file, also the ground and the commands of `Scenarios`.

An episode's disturbances depend on its seed alone, so two policies can be given the same ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from gymnasium.spaces import Box, MultiBinary
from scipy.special import ndtr

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs import spaces
from distill.envs.base import CROSSED, LATENESS, PROGRESS, Envs, Step
from distill.envs.disturbance_kinds import COMBINING, KINDS, refuse_if_impossible
from distill.envs.interventions import Intervention, SensorNoise
from distill.envs.scenarios import Scenarios
from distill.maths.history import HistoryLayout, push_frame
from distill.seeds import Stream

_COLUMN = {name: column for column, name in enumerate(COMBINING)}  # of `sizes` and `amounts`
_PUSH, _MASS, _FRICTION = _COLUMN["push"], _COLUMN["mass"], _COLUMN["friction"]
_DELAY, _ACTION_NOISE = _COLUMN["delay"], _COLUMN["action_noise"]
_SENSOR_NOISE = _COLUMN["sensor_noise"]
_FACTORS = np.flatnonzero([KINDS[name].is_factor for name in COMBINING])
_MOST_STEPS, _MOST_NUMBERS = 64, 8192  # that an episode draws at once
_SAVED = ("episodes", "steps", "queue", "noise_frames")


@dataclass(frozen=True)
class Disturbances:
    sizes: Mapping[str, float]  # by kind, as in the settings' `robust`
    push_seconds: float = 2.0
    sensor_sigma: Sequence[float] = ()  # what a sensor_noise of 1 adds; empty: the task file's
    share: float = 1.0  # the chance that an episode has each of them, but for the scenarios
    # By kind: an episode's size is uniform within ± this share of it.
    spreads: Mapping[str, float] = field(default_factory=dict)
    chances: Mapping[str, float] = field(default_factory=dict)  # of each scenario

    @property
    def has_ground(self) -> bool:
        return any(KINDS[name].is_ground for name in self.chances)


class DisturbedEnvs(Envs):
    """Its steps give exact observations, for a teacher to label. `sensed` adds the noise."""

    def __init__(self, envs: Envs, disturbances: Disturbances) -> None:
        self.envs, self.disturbances, simulator = envs, disturbances, envs.simulator
        self.name, self.backend, self.count = envs.name, envs.backend, envs.count
        self.observation_space, self.action_space = envs.observation_space, envs.action_space
        self.time_limit, self.identity, self.simulator = envs.time_limit, envs.identity, simulator
        self.has_seeds, self.can_reset = envs.has_seeds, envs.can_reset
        self.resets_together, self.is_only_copy = envs.resets_together, envs.is_only_copy
        self.device, self.shared, self.seconds = envs.device, envs.shared, envs.seconds
        self.task = envs.task
        self.sizes = np.array([disturbances.sizes.get(kind, 0) for kind in COMBINING], float)
        self.spreads = np.array([disturbances.spreads.get(kind, 0) for kind in COMBINING], float)
        self.has_exact_sensors = not self.sizes[_SENSOR_NOISE]
        self.push_steps = max(1, round(disturbances.push_seconds / (simulator.dt or 1)))
        self.sensors = self._sensor_noise()
        self.bounds = spaces.integer_bounds(self.observation_space)
        shape = self.action_space.shape or ()
        # Each step has normal numbers for: being late, a push, action noise and sensor noise.
        self.edges = np.cumsum([1, simulator.push_axes, 2 * np.prod(shape, dtype=int)])
        width = self.edges[-1] + len(self.sensors.sigma)
        self.block = int(np.clip(_MOST_NUMBERS // width, 1, _MOST_STEPS))
        self.normals = np.zeros((self.count, self.block, width), np.float32)
        self.copies, self.seeds = np.arange(self.count), list(range(self.count))
        self.episodes, self.steps, self.first_push = np.zeros((3, self.count), np.int64)
        self.amounts = np.zeros((self.count, len(COMBINING)))  # in the episodes under way
        depth = int(np.ceil(self.sizes[_DELAY])) + 1
        self.queue = np.zeros((self.count, depth, *shape), self.action_space.dtype)
        frames = self.count, self.sensors.layout.depth, len(self.sensors.sigma)
        self.noise_frames = np.zeros(frames, np.float32)
        self.scenarios = self._scenarios()

    def _reset(self, seeds: Sequence[int]) -> Floats:
        self.seeds, self.episodes[:], self.steps[:] = list(seeds), 0, 0
        self._prepare_step()
        return self.envs._reset(seeds)

    def _step(self, actions: Array) -> Step:
        jitter, direction, action_noise, _ = self._normals()
        amounts, is_first = self.amounts, self.steps == 0
        applied = self._late(actions, is_first, jitter[:, 0]) if self.sizes[_DELAY] else actions
        if self.sizes[_ACTION_NOISE]:
            applied = self._noisy(applied, action_noise)
        speeds = amounts[:, _PUSH] * (self.steps % self.push_steps == self.first_push)
        factors = 1 + amounts[:, [_MASS, _FRICTION]] * is_first[:, None]
        if self.scenarios or applied is not actions or speeds.any() or (factors != 1).any():
            lengths = np.maximum(np.linalg.norm(direction, axis=1), 1e-9)
            pushes = direction * (speeds / lengths)[:, None]
            intervention = Intervention(actions, pushes, factors)
            if self.scenarios:
                commands = self.scenarios.commands_at(self.steps + 1)
                terrain = self.scenarios.new_terrain(is_first)
                intervention = intervention._replace(commands=commands, terrain=terrain)
            self.envs.intervene(intervention)
        step = self.envs._step(applied)
        if self.sizes[_DELAY]:
            step = step._replace(
                info=step.info | {LATENESS: amounts[:, [_DELAY]].astype(np.float32)}
            )
        if self.scenarios and CROSSED in step.info:
            step = step._replace(
                info=step.info | {PROGRESS: self.scenarios.progress(step.info[CROSSED])}
            )
        starts = step.terminated | step.truncated if step.resetting is None else step.resetting
        self.episodes += starts
        self.steps = np.where(starts, 0, self.steps + 1)
        self._prepare_step()
        return step

    def stagger(self, rng: np.random.Generator) -> Flags:
        return self.envs.stagger(rng)

    def shorten(self, limits: Array) -> Flags:
        return self.envs.shorten(limits)

    def keep_only(self, needed: Flags) -> None:
        self.envs.keep_only(needed)

    def sensed(self, observations: Floats) -> Floats:
        if self.has_exact_sensors:
            return observations
        noisy = observations + self.sensors.layout.observations(self.noise_frames)
        is_integer, low, high = self.bounds
        if is_integer.any():
            noisy[:, is_integer] = noisy[:, is_integer].round().clip(low, high)
        return noisy

    def snapshot(self) -> Tree | None:
        saved = self.envs.snapshot()
        if saved is None:
            return None
        ours = {name: getattr(self, name).copy() for name in _SAVED}
        return saved | {"disturbances": ours | {"seeds": self.seeds}}

    def restore(self, saved: Tree) -> bool:
        if not self.envs.restore(saved):
            return False
        self.seeds = list(saved["disturbances"]["seeds"])
        for name in _SAVED:
            setattr(self, name, saved["disturbances"][name].copy())
        for i in range(self.count):
            self._draw_amounts(i)
            self._draw_normals(i)
        return True

    def refuse_if_unstable(self) -> None:
        self.envs.refuse_if_unstable()

    def explain(self, error: BaseException) -> None:
        self.envs.explain(error)

    def close(self) -> None:
        self.envs.close()

    def _scenarios(self) -> Scenarios | None:
        given, simulator = self.disturbances, self.simulator
        if not given.chances:
            return None
        for name in given.chances:
            refuse_if_impossible(name, self.envs)
        assert simulator.walker is not None and self.time_limit is not None
        timing = simulator.dt, self.time_limit
        return Scenarios(
            given.sizes, given.chances, given.spreads, simulator.walker, *timing, self.count
        )

    def _sensor_noise(self) -> SensorNoise:
        if self.has_exact_sensors:
            return _without_history(np.zeros(0, bool))
        sensors = self.simulator.sensors or _without_history(spaces.numeric(self.observation_space))
        given = self.disturbances.sensor_sigma
        if not given:
            return sensors
        sigma = np.zeros(len(sensors.sigma))
        newest_last = np.argsort(-sensors.layout.ages, kind="stable")  # so that its σ counts
        sigma[sensors.layout.columns[newest_last]] = np.resize(given, len(newest_last))[newest_last]
        return sensors._replace(sigma=sigma * sensors.is_measured)

    def _prepare_step(self) -> None:
        is_first = self.steps == 0
        for i in np.flatnonzero(self.steps % self.block == 0).tolist():
            if is_first[i]:
                self._draw_amounts(i)
            self._draw_normals(i)
        if not self.has_exact_sensors:
            noise = self._normals()[-1] * self.sensors.sigma * self.amounts[:, [_SENSOR_NOISE]]
            self.sensors.layout.push(self.noise_frames, noise, is_first)

    def _generator(self, i: int, number: int) -> np.random.Generator:
        return Stream.DISTURBANCES.generator(self.seeds[i], self.episodes[i], number)

    def _draw_amounts(self, i: int) -> None:
        rng = self._generator(i, 0)
        widths = self.spreads * self.sizes
        # A factor must stay above 0.
        widths[_FACTORS] = np.minimum(widths[_FACTORS], (1 - self.sizes[_FACTORS]) / 2)
        is_present = rng.random(len(COMBINING)) < self.disturbances.share
        self.amounts[i] = (self.sizes + widths * rng.uniform(-1, 1, len(COMBINING))) * is_present
        self.amounts[i, _FACTORS] *= rng.choice([-1, 1], len(_FACTORS))
        self.first_push[i] = rng.integers(self.push_steps)
        if self.scenarios:
            self.scenarios.draw(i, rng)
            self.amounts[i, _PUSH] = self.scenarios.standing_push[i] or self.amounts[i, _PUSH]

    def _draw_normals(self, i: int) -> None:
        rng = self._generator(i, 1 + self.steps[i] // self.block)
        rng.standard_normal(dtype=np.float32, out=self.normals[i])

    def _normals(self) -> list[Array]:
        row, (a, b, c) = self.normals[self.copies, self.steps % self.block], self.edges
        return [row[:, :a], row[:, a:b], row[:, b:c], row[:, c:]]

    def _late(self, actions: Array, is_first: Flags, normals: Array) -> Array:
        """A delay of 1.25 is 2 steps a quarter of the time, and else 1."""
        push_frame(self.queue, actions, is_first)
        fractions, whole = np.modf(self.amounts[:, _DELAY])
        ages = whole.astype(int) + (ndtr(normals) < fractions)
        return self.queue[self.copies, -1 - ages]

    def _noisy(self, actions: Array, normals: Array) -> Array:
        space = self.action_space
        amounts = self.amounts[:, _ACTION_NOISE].reshape(-1, *[1] * (actions.ndim - 1))
        first, second = (half.reshape(actions.shape) for half in np.hsplit(normals, 2))
        if isinstance(space, Box):
            noisy = actions + amounts * first * spaces.span(space)[1].reshape(space.shape)
            noisy = noisy if space.dtype.kind == "f" else noisy.round()
            return noisy.clip(space.low, space.high).astype(space.dtype)
        counts = 2 if isinstance(space, MultiBinary) else getattr(space, "nvec", None)
        counts = space.n if counts is None else counts  # type: ignore[attr-defined]
        at_random = np.minimum(ndtr(second) * counts, counts - 1).astype(int)
        at_random += getattr(space, "start", 0)
        return np.where(ndtr(first) < amounts, at_random, actions).astype(space.dtype)


def _without_history(is_measured: Flags) -> SensorNoise:
    """Sensors of an observation that is one frame, with no stated noise."""
    count = len(is_measured)
    layout = HistoryLayout(ages=np.zeros(count, int), columns=np.arange(count))
    return SensorNoise(np.zeros(count, int), is_measured, layout)

"""The reward models of a motion prior: by a discriminator, or by the nearest reference frame."""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy.spatial import KDTree

from distill.arrays import Array, Floats
from distill.envs.make import make_envs
from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.methods.discriminator import Discriminator
from distill.methods.motion import MotionSettings
from distill.methods.ppo.rewards import RewardModel
from distill.policies.heads import Head
from distill.policies.networks import Network, Normaliser
from distill.policies.view import parse_view
from distill.training.buffer import Buffer, note_if_fewer, rows_that_fit
from distill.training.fingerprint import Fingerprint
from distill.training.method import Setup
from distill.training.rollout import Rollout

_MOST_TREE_FEATURES = 8  # with more, a k-d tree is slower than comparing with every frame
_DISTANCES_AT_ONCE = 1 << 20
_CHECKED_FRAMES = 512


def build(setup: Setup[Any], settings: MotionSettings, frames: Floats, place: str) -> RewardModel:
    """The motion prior for these reference frames. `place` names their file, for errors."""
    assert setup.envs is not None and setup.source is not None
    space, columns, reference = setup.envs.observation_space, None, frames
    if settings.features == "info":
        with make_envs(setup.source, 1) as envs:
            envs.reset(range(envs.count))
            step = envs.step(np.array([envs.action_space.sample() for _ in range(envs.count)]))
        width, whose = step.info["motion"].shape[1], 'info["motion"]'
    else:
        view = parse_view(settings.features, space, "motion.features")
        columns = list(view or range(flat_size(space)))
        width, whose = len(columns), "motion.features" if view else "an observation"
        if frames.shape[1] == flat_size(space) != width:  # whole observations, from `record`
            reference = frames[:, columns]
    if reference.shape[1] != width:
        raise InputError(
            f"{place} has {frames.shape[1]} columns, and {whose} of {setup.envs.name} has {width}. "
            "Check --env, or say which columns the file holds with --set motion.features=0:8."
        )
    if setup.settings.start.discriminator:  # it needs no head start
        settings = replace(settings, first_epochs=0)
    if settings.bonus == "distance":
        prior: MotionPrior = NearestFrame(reference, columns, settings)
    else:
        prior = Adversarial(reference, columns, settings, setup)
    prior.data = Fingerprint(frames)
    return prior


class MotionPrior(RewardModel):
    saved: tuple[str, ...] = ("data",)

    def __init__(
        self, reference: Floats, columns: list[int] | None, settings: MotionSettings
    ) -> None:
        """The policy's features are these `columns` of its observation, or else info["motion"]."""
        self.reference, self.columns, self.settings = reference, columns, settings
        self.data = Fingerprint(reference)
        self.mean, sigma = reference.mean(0, np.float64), reference.std(0, np.float64)
        self.sigma = np.where(sigma > 1e-6, sigma, 1.0)  # a constant column must not drown the rest

    def __call__(self, rollout: Rollout) -> tuple[Array, dict[str, float]]:
        columns = self.columns
        frames = rollout.info["motion"] if columns is None else rollout.reached()[..., columns]
        bonus = np.zeros(rollout.valid.shape)
        bonus[rollout.valid], metrics = self.bonuses(rollout.rows(frames))
        rewards = self.settings.task_weight * rollout.rewards + self.settings.scale * bonus
        return rewards, {"bonus": float(bonus[rollout.valid].mean()), **metrics}

    def bonuses(self, frames: Floats) -> tuple[Floats, dict[str, float]]:
        """Each frame's bonus, and metrics."""
        raise NotImplementedError


class NearestFrame(MotionPrior):
    def __init__(
        self, reference: Floats, columns: list[int] | None, settings: MotionSettings
    ) -> None:
        super().__init__(reference, columns, settings)
        self.points = self._standardised(reference)
        self.tree = KDTree(self.points) if reference.shape[1] <= _MOST_TREE_FEATURES else None
        # |x − p|² = |x|² + (x, 1)·(−2p, |p|²), so one product finds the nearest.
        self.planes = np.column_stack([-2 * self.points, np.square(self.points).sum(1)]).T.copy()

    def bonuses(self, frames: Floats) -> tuple[Floats, dict[str, float]]:
        points = self._standardised(frames)
        if self.tree is not None:
            nearest = self.tree.query(points)[1]
        else:
            rows = np.pad(points, ((0, 0), (0, 1)), constant_values=1)
            count = math.ceil(len(rows) * len(self.points) / _DISTANCES_AT_ONCE)
            blocks = np.array_split(rows, count)
            nearest = np.concatenate([(block @ self.planes).argmin(1) for block in blocks])
        return np.exp(-np.square(points - self.points[nearest]).mean(1)), {}

    def _standardised(self, frames: Floats) -> Floats:
        return ((frames - self.mean) / self.sigma).astype(np.float32)


class Adversarial(MotionPrior):
    saved = ("data", "replay")

    def __init__(
        self,
        reference: Floats,
        columns: list[int] | None,
        settings: MotionSettings,
        setup: Setup[Any],
    ) -> None:
        super().__init__(reference, columns, settings)
        network = Network(Normaliser(reference.shape[1]), settings.hidden, "elu", Head(1))
        network.normaliser.set(self.mean, self.sigma)
        network.initialise(setup.rng, last_gain=1.0)
        self.discriminator = Discriminator("discriminator", network, setup.engine, settings.lr)
        width = reference.shape[1]
        rows = rows_that_fit(settings.replay, width, MotionSettings().replay)
        note_if_fewer("motion.replay", settings.replay, rows, width)
        self.rng, self.replay = setup.rng, Buffer(rows, width)
        self.discriminators = [self.discriminator]

    def bonuses(self, frames: Floats) -> tuple[Floats, dict[str, float]]:
        """Score the frames, then train the discriminator. On the first rollout it trains first."""
        motion, discriminator = self.settings, self.discriminator
        if not len(self.replay) and motion.first_epochs:
            passes = [self.rng.permutation(frames) for _ in range(motion.first_epochs)]
            self._train(np.concatenate(passes))
        scores = discriminator.scores(frames)
        bonus, real = discriminator.bonus(scores), discriminator.scores(self._real(_CHECKED_FRAMES))
        metrics = {"discriminator_accuracy": discriminator.accuracy(real, scores)}
        kept = math.ceil(motion.replay_share * len(frames))
        self.replay.add(self.rng.permutation(frames)[:kept])
        group = discriminator.engine.group
        if motion.updates and group.mean(float(bonus.mean())) >= motion.threshold:
            picks = self.rng.integers(len(self.replay), size=motion.updates * motion.minibatch)
            metrics |= self._train(self.replay.columns[0][picks])
        return bonus, metrics

    def _real(self, count: int) -> Floats:
        return self.reference[self.rng.integers(len(self.reference), size=count)]

    def _train(self, generated: Floats) -> dict[str, float]:
        motion, real = self.settings, self._real(len(generated))
        return self.discriminator.train(real, generated, motion.minibatch, self.rng, motion.blend)

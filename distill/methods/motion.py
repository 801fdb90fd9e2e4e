"""A bonus for moving as reference frames do (Ho and Ermon 2016; Merel et al. 2017)."""

import math
from abc import abstractmethod

import numpy as np
from scipy.spatial import KDTree

from distill.arrays import Array, Floats
from distill.methods.buffer import Buffer, note_if_fewer, rows_that_fit
from distill.methods.discriminator import Discriminator
from distill.methods.rewards import Rewriter
from distill.policies.heads import Head
from distill.policies.networks import Network, Normaliser
from distill.settings.schema import MotionSettings
from distill.training.engine import Engine
from distill.training.rollout import Rollout

_MOST_TREE_FEATURES = 8  # with more, a k-d tree is slower than comparing with every frame
_DISTANCES_AT_ONCE = 1 << 20
_CHECKED_FRAMES = 512


class MotionPrior(Rewriter):
    def __init__(
        self, reference: Floats, columns: list[int] | None, settings: MotionSettings
    ) -> None:
        """The policy's features are these `columns` of its observation, or else info["motion"]."""
        self.reference, self.columns, self.settings, self.parts = reference, columns, settings, {}
        self.mean, sigma = reference.mean(0, np.float64), reference.std(0, np.float64)
        self.sigma = np.where(sigma > 1e-6, sigma, 1.0)  # a constant column must not drown the rest

    def __call__(self, rollout: Rollout) -> tuple[Array, dict[str, float]]:
        frames = rollout.motion if self.columns is None else rollout.reached()[..., self.columns]
        bonus = np.zeros(rollout.real.shape)
        bonus[rollout.real], metrics = self.judge(rollout.rows(frames))
        rewards = self.settings.task_weight * rollout.rewards + self.settings.scale * bonus
        return rewards, {"bonus": float(bonus[rollout.real].mean()), **metrics}

    @abstractmethod
    def judge(self, frames: Floats) -> tuple[Floats, dict[str, float]]:
        """Each frame's bonus, and metrics."""


class NearestFrame(MotionPrior):
    def __init__(
        self, reference: Floats, columns: list[int] | None, settings: MotionSettings
    ) -> None:
        super().__init__(reference, columns, settings)
        self.points = self._standardised(reference)
        self.tree = KDTree(self.points) if reference.shape[1] <= _MOST_TREE_FEATURES else None
        # |x − p|² = |x|² + (x, 1)·(−2p, |p|²), so one product finds the nearest.
        self.planes = np.column_stack([-2 * self.points, np.square(self.points).sum(1)]).T.copy()

    def judge(self, frames: Floats) -> tuple[Floats, dict[str, float]]:
        points = self._standardised(frames)
        if self.tree is not None:
            nearest = self.tree.query(points)[1]
        else:
            rows = np.pad(points, ((0, 0), (0, 1)), constant_values=1)
            blocks = np.array_split(
                rows, math.ceil(len(rows) * len(self.points) / _DISTANCES_AT_ONCE)
            )
            nearest = np.concatenate([(block @ self.planes).argmin(1) for block in blocks])
        return np.exp(-np.square(points - self.points[nearest]).mean(1)), {}

    def _standardised(self, frames: Floats) -> Floats:
        return ((frames - self.mean) / self.sigma).astype(np.float32)


class Adversarial(MotionPrior):
    def __init__(
        self,
        reference: Floats,
        columns: list[int] | None,
        settings: MotionSettings,
        engine: Engine,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(reference, columns, settings)
        network = Network(Normaliser(reference.shape[1]), settings.hidden, "elu", Head(1))
        network.normaliser.set(self.mean, self.sigma)
        network.initialise(rng, last_gain=1.0)
        self.discriminator = Discriminator("discriminator", network, engine, settings.lr)
        width = reference.shape[1]
        rows = rows_that_fit(settings.replay, width, MotionSettings().replay)
        note_if_fewer("motion.replay", settings.replay, rows, width)
        self.rng, self.replay = rng, Buffer(rows, width)
        self.discriminators = [self.discriminator]
        self.parts = {"discriminator": self.discriminator.learner, "replay": self.replay}

    def judge(self, frames: Floats) -> tuple[Floats, dict[str, float]]:
        """A rollout is judged before the discriminator has seen any of it, but for the first."""
        own, judge, is_first = self.settings, self.discriminator, not len(self.replay)
        if is_first and own.first_epochs:
            passes = [self.rng.permutation(frames) for _ in range(own.first_epochs)]
            self._train(np.concatenate(passes))
        scores = judge.scores(frames)
        bonus = judge.bonus(scores)
        metrics = {
            "discriminator_accuracy": judge.accuracy(
                judge.scores(self._real(_CHECKED_FRAMES)), scores
            )
        }
        self.replay.add(self.rng.permutation(frames)[: math.ceil(own.replay_share * len(frames))])
        if own.updates and judge.engine.team.mean(float(bonus.mean())) >= own.threshold:
            picks = self.rng.integers(len(self.replay), size=own.updates * own.minibatch)
            metrics |= self._train(self.replay.columns[0][picks])
        return bonus, metrics

    def _real(self, count: int) -> Floats:
        return self.reference[self.rng.integers(len(self.reference), size=count)]

    def _train(self, generated: Floats) -> dict[str, float]:
        own = self.settings
        return self.discriminator.train(
            self._real(len(generated)), generated, own.minibatch, self.rng, own.blend
        )

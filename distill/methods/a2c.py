"""Advantage actor-critic (Mnih et al. 2016): one gradient step on each short rollout."""

from dataclasses import replace

import numpy as np

from distill.arrays import Array, Floats
from distill.methods.ppo import ClippedSurrogate, Ppo
from distill.training.learner import Learner
from distill.training.lesson import Lesson, Loss


class A2c(Ppo):
    def surrogate(self) -> ClippedSurrogate:
        """Before its first step the ratio is 1, so this has the gradient of −log π·A."""
        return ClippedSurrogate(self.family, np.inf, self.ppo.entropy_weight)

    def lesson(
        self, learner: Learner, loss: Loss, inputs: Floats, targets: Floats, order: Array
    ) -> Lesson:
        lesson = super().lesson(learner, loss, inputs, targets, order)
        return replace(lesson, minibatch=len(lesson.order))

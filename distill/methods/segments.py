"""PPO on segments that someone else played: one step an epoch, on the mean of their gradients."""

import numpy as np

from distill.arrays import Array, Floats
from distill.methods.ppo import Ppo
from distill.training.learner import Learner
from distill.training.lesson import Lesson, Loss
from distill.training.rollout import Rollout


class SegmentPpo(Ppo):
    """Each of the rollout's environments is one segment."""

    def rewards_of(self, rollout: Rollout) -> Array:
        self.reward_scaler.carried = np.zeros(rollout.real.shape[1])
        return super().rewards_of(rollout)

    def lesson(
        self, learner: Learner, loss: Loss, inputs: Floats, targets: Floats, order: Array
    ) -> Lesson:
        numbers, begins = self.rollout.by_episode()
        parts = np.split(numbers, np.flatnonzero(begins)[1:])
        if learner.network.state_size:
            parts = [part[None] for part in parts]  # one sequence
        return Lesson(learner, loss, inputs, targets, order, len(order), parts)

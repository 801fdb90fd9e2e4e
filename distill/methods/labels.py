"""A teacher's verdict on the states that someone else visited."""

import numpy as np

from distill.arrays import Floats, Tree
from distill.envs.spaces import first_non_finite
from distill.errors import RunError
from distill.policies.actions import MIN_LOG_PROBABILITY, BoxActions
from distill.policies.policy import Forward, Policy
from distill.training.collector import Rollout


class Labeller:
    def __init__(self, teacher: Policy, forward: Forward, envs: int, clip_mean: bool) -> None:
        self.teacher, self.forward = teacher, forward
        self.state = teacher.initial_state(envs)
        self.limits: Floats | None = None  # on the mean; None for discrete actions
        if isinstance(teacher.actions, BoxActions):
            limits = teacher.actions.limits
            self.limits = limits if clip_mean else np.full_like(limits, [[-np.inf], [np.inf]])

    def __call__(self, rollout: Rollout) -> Floats:
        """The teacher's distribution for each transition, [transitions, width]."""
        labels = self._distributions(rollout)
        if place := first_non_finite(labels):
            raise RunError(f"the teacher gave {labels[place]}. Check it with `distill evaluate`.")
        if self.limits is None:
            return np.maximum(labels, MIN_LOG_PROBABILITY)
        means = self.teacher.actions.family.mode(labels)
        means[:] = means.clip(*self.limits)
        return labels

    def snapshot(self) -> Tree:
        return {"state": self.state}

    def restore(self, saved: Tree) -> None:
        self.state = saved["state"].copy()

    def _distributions(self, rollout: Rollout) -> Floats:
        if not self.teacher.state_size:
            rows = rollout.rows(rollout.observations)
            return self.forward(rows, self.teacher.initial_state(len(rows)))[0]
        labels = []
        for observations, starts in zip(rollout.observations[:-1], rollout.starts, strict=True):
            self.state[starts] = 0
            parameters, self.state = self.forward(observations, self.state)
            labels.append(parameters)
        return rollout.rows(np.array(labels))

"""A teacher's verdict on the states that someone else visited."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from distill.arrays import Flags, Floats, Tree
from distill.envs.spaces import first_non_finite
from distill.errors import RunError
from distill.policies.actions import MIN_LOG_PROBABILITY, Actions, BoxActions
from distill.policies.graph_policy import GraphPolicy
from distill.policies.policy import Forward, Policy
from distill.training.rollout import Rollout
from distill.training.team import Team


def mean_limits(actions: Actions, clip_mean: bool) -> Floats | None:
    """The lowest and highest means worth telling apart; None for discrete actions."""
    if not isinstance(actions, BoxActions):
        return None
    return actions.limits if clip_mean else np.full_like(actions.limits, [[-np.inf], [np.inf]])


def bounded(distributions: Floats, limits: Floats | None) -> Floats:
    """As labels: means within their limits, or log-probabilities above a floor."""
    if limits is None:
        return np.maximum(distributions, MIN_LOG_PROBABILITY)
    means, log_sigmas = np.hsplit(distributions, 2)
    return np.hstack([means.clip(*limits), log_sigmas])


class Labeller:
    """The teacher's state follows the trajectory, with the actions that were really taken."""

    def __init__(self, teacher: Policy, forward: Forward, envs: int, clip_mean: bool) -> None:
        self.teacher, self.forward = teacher, forward
        self.state = teacher.initial_state(envs)
        self.limits = mean_limits(teacher.actions, clip_mean)

    def __call__(self, rollout: Rollout, pilot: "TeacherPilot | None" = None) -> Floats:
        """The teacher's distribution for each transition. A pilot has already asked for them."""
        if pilot is not None:
            distributions = rollout.rows(np.array(pilot.distributions))
        elif isinstance(teacher := self.teacher, GraphPolicy):  # along the student's own nodes
            return self._checked(teacher.network.infer(rollout.inputs(teacher)))
        elif self.teacher.state_size:
            steps = []
            for t, starts in enumerate(rollout.starts):
                steps.append(self.look(rollout.observations[t], starts))
                self.remember(rollout.choices[t])
            distributions = rollout.rows(np.array(steps))
        else:
            rows = rollout.rows(rollout.observations)
            distributions = self._checked(
                self.forward(rows, self.teacher.initial_state(len(rows)))[0]
            )
        return bounded(distributions, self.limits)

    def pilot(self, beta: float, rng: np.random.Generator, samples: bool) -> "TeacherPilot":
        return TeacherPilot(self, beta, rng, samples)

    def look(self, observations: Floats, starts: Flags) -> Floats:
        self.state[starts] = 0
        distributions, self.state = self.forward(observations, self.state)
        return self._checked(distributions)

    def remember(self, choices: Floats) -> None:
        self.teacher.remember(self.state, self.teacher.actions(choices))

    def snapshot(self) -> Tree:
        return {"state": self.state}

    def restore(self, saved: Tree) -> None:
        self.state = saved["state"].copy()

    def inherit(self, saved: Sequence[Tree], team: Team) -> None:
        """The episodes start afresh, and so does the teacher's state."""

    def _checked(self, distributions: Floats) -> Floats:
        if place := first_non_finite(distributions):
            raise RunError(
                f"the teacher gave {distributions[place]}. Check it with `distill evaluate`."
            )
        return self.teacher.as_label(distributions)


@dataclass
class TeacherPilot:
    """For one rollout, the teacher takes each step with probability β."""

    labeller: Labeller
    beta: float
    rng: np.random.Generator
    samples: bool
    distributions: list[Floats] = field(default_factory=list)

    def steer(self, observations: Floats, starts: Flags, choices: Floats) -> Floats:
        self.distributions.append(distribution := self.labeller.look(observations, starts))
        family = self.labeller.teacher.actions.family
        theirs = (
            family.sample(distribution, self.rng) if self.samples else family.mode(distribution)
        )
        choices = np.where(self.rng.random((len(choices), 1)) < self.beta, theirs, choices)
        self.labeller.remember(choices)
        return choices

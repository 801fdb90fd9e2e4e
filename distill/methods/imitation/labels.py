"""Labelling the states that a student visited with its teacher's distributions."""

from dataclasses import dataclass, field

import numpy as np

from distill.arrays import Array, Flags, Floats
from distill.envs.base import LATENESS
from distill.envs.spaces import first_non_finite
from distill.errors import InputError, RunError
from distill.maths.distributions import Categorical
from distill.policies import scores
from distill.policies.actions import MIN_LOG_PROBABILITY, Actions, BoxActions
from distill.policies.masks import RULED_OUT
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.settings.schema import StudentSettings
from distill.state import Stateful
from distill.training.engine import Engine
from distill.training.rollout import Rollout

_NO_SCORES = (
    "student.temperature is for a teacher that gives scores for discrete actions, and this one "
    "does not. Leave it out."
)


def mean_limits(actions: Actions, clip_mean: bool) -> Floats | None:
    """The lowest and highest means worth telling apart; None for discrete actions."""
    if not isinstance(actions, BoxActions):
        return None
    return actions.limits if clip_mean else np.full_like(actions.limits, [[-np.inf], [np.inf]])


def bounded(distributions: Floats, limits: Floats | None) -> Floats:
    """Distributions as labels: means within their limits, or log-probabilities above a floor."""
    if limits is None:
        return np.maximum(distributions, MIN_LOG_PROBABILITY)
    means, log_sigmas = np.hsplit(distributions, 2)
    return np.hstack([means.clip(*limits), log_sigmas])


def ahead(labels: Floats, steps: Array, rollout: Rollout, is_discrete: bool) -> Floats:
    """Each row's label from that many steps later, or from the last step of its episode here.

    Between two steps it interpolates: a Gaussian's parameters, or discrete actions' probabilities.
    """
    order, begins = rollout.by_episode()
    lasts = np.append(np.flatnonzero(begins)[1:], len(order))[np.cumsum(begins) - 1] - 1
    shares, wholes = np.modf(np.minimum(np.arange(len(order)) + steps[order], lasts))
    before, after = (order[np.minimum(wholes.astype(int) + n, lasts)] for n in (0, 1))
    values, mixed = np.exp(labels) if is_discrete else labels, np.empty_like(labels)
    mixed[order] = values[before] + shares[:, None] * (values[after] - values[before])
    return np.log(mixed) if is_discrete else mixed


class Labeller(Stateful):
    """Runs the teacher on a student's rollouts. Its memory follows the actions really taken."""

    per_rank = ("state",)

    def __init__(
        self,
        teacher: Policy,
        engine: Engine,
        envs: int,
        clip_mean: bool,
        anticipation: float = 0,
        temperature: float = 0,
    ) -> None:
        self.teacher, self.forward, self.anticipation = (
            teacher,
            engine.forward(teacher),
            anticipation,
        )
        self.state = teacher.initial_state(envs)
        self.limits, self.temperature = mean_limits(teacher.actions, clip_mean), temperature
        if temperature and self.limits is not None:
            raise InputError(_NO_SCORES)

    @classmethod
    def of(cls, teacher: Policy, engine: Engine, settings: StudentSettings) -> "Labeller":
        student = settings.student
        options = student.clip_mean, settings.robust.anticipation, student.temperature
        return cls(teacher, engine, settings.rollout.envs, *options)

    def __call__(self, rollout: Rollout, forcing: "BetaMixing | None" = None) -> Floats:
        """The teacher's distribution for each transition. `forcing` has already computed them."""
        teacher = self.teacher
        if forcing is not None:
            distributions = rollout.rows(np.array(forcing.distributions))
        elif teacher.is_generative:  # its later choices are conditioned on the student's first
            assert isinstance(teacher, NetworkPolicy)
            return self._checked(teacher.network.infer(rollout.inputs(teacher)))
        elif teacher.state_size:
            steps = []
            for t, starts in enumerate(rollout.starts):
                steps.append(self.step(rollout.observations[t], starts))
                self.remember(rollout.actions[t])
            distributions = rollout.rows(np.array(steps))
        else:
            rows = rollout.rows(rollout.observations)
            distributions = self._checked(self.forward(rows, teacher.initial_state(len(rows)))[0])
        labels = bounded(distributions, self.limits)
        if self.anticipation and LATENESS in rollout.info:
            later = self.anticipation * rollout.rows(rollout.info[LATENESS])[:, 0]
            return ahead(labels, later, rollout, is_discrete=self.limits is None)
        return labels

    def step(self, observations: Floats, starts: Flags) -> Floats:
        self.state[starts] = 0
        distributions, self.state = self.forward(observations, self.state)
        return self._checked(distributions)

    def remember(self, unclipped: Floats) -> None:
        self.teacher.remember(self.state, self.teacher.actions(unclipped))

    def _checked(self, distributions: Floats) -> Floats:
        place = first_non_finite(distributions)
        if place:
            raise RunError(
                f"the teacher gave {distributions[place]}. Check it with `distill evaluate`."
            )
        labels, family = self.teacher.as_label(distributions), self.teacher.actions.family
        if self.temperature and isinstance(family, Categorical):
            if self.teacher.gives_only_actions:  # which a user's code shows only once it is called
                raise InputError(_NO_SCORES)
            own = scores.temperature_of(self.teacher.assumptions)
            logits = np.where(labels == RULED_OUT, -1e30, labels * (own / self.temperature))
            return scores.normalised(logits, family)
        return labels


@dataclass
class BetaMixing:
    """DAgger's teacher forcing, for one rollout: the teacher takes each step with probability β."""

    labeller: Labeller
    beta: float
    rng: np.random.Generator
    samples: bool
    distributions: list[Floats] = field(default_factory=list)

    def override(self, observations: Floats, starts: Flags, actions: Floats) -> Floats:
        distribution = self.labeller.step(observations, starts)
        self.distributions.append(distribution)
        family = self.labeller.teacher.actions.family
        theirs = (
            family.sample(distribution, self.rng) if self.samples else family.mode(distribution)
        )
        actions = np.where(self.rng.random((len(actions), 1)) < self.beta, theirs, actions)
        self.labeller.remember(actions)
        return actions

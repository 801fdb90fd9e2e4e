"""How closely a student's actions follow its teacher's, and where."""

from dataclasses import dataclass

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.evaluation.evaluator import Evaluator
from distill.methods.imitation.labels import BetaMixing, Labeller
from distill.policies.actions import Actions, BoxActions, is_same_map
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy

_STATES = 24_000


@dataclass(frozen=True)
class Labelled:
    """The states that one policy visited, as the student sees them, with the teacher's labels."""

    observations: Floats
    inputs: Floats
    labels: Floats
    held_out: Array  # whole environments' worth: neighbours in time are too alike to test on

    @classmethod
    def visited(
        cls, evaluator: Evaluator, student: NetworkPolicy, teacher: Policy, by_teacher: bool
    ) -> "Labelled":
        """Whoever acts, the other's memory follows along."""
        if not is_same_map(student.actions, teacher.actions):  # as a data set's student may have
            teacher = ActionsOnly(teacher, student.actions)
        count = evaluator.envs.count
        label = Labeller(teacher, evaluator.engine, count, clip_mean=True)
        forcing = (
            BetaMixing(label, 1.0, np.random.default_rng(0), samples=False) if by_teacher else None
        )
        steps = max(evaluator.envs.time_limit or 0, _STATES // count) if count > 1 else 4000
        rollout = evaluator.visit(student, steps, forcing)
        labels = label(rollout, forcing)
        times, copies = np.indices(rollout.valid.shape)
        held_out = np.where(count > 1, copies % 4 == 1, times > 0.75 * len(rollout.valid))
        picks = np.random.default_rng(0).permutation(rollout.size)[:_STATES]
        return cls(
            rollout.rows(rollout.observations)[picks],
            rollout.inputs(student)[picks],
            labels[picks],
            rollout.rows(held_out)[picks, 0],
        )


class ActionsOnly(Policy):
    """A policy's deterministic actions, in the units of another map."""

    def __init__(self, policy: Policy, actions: Actions) -> None:
        super().__init__(policy.observation_space, actions, policy.source)
        self.policy, self.state_size = policy, policy.state_size

    @property
    def parameters(self) -> int | None:
        return self.policy.parameters

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        parameters, state = self.policy.forward(observations, state)
        return self.actions.centred_on(
            self.policy.actions(self.policy.choose(parameters, None))
        ), state

    def remember(self, state: Floats, actions: Array) -> None:
        self.policy.remember(state, actions)

    def details(self) -> Tree:
        return self.policy.details()


def action_errors(student: NetworkPolicy, own: Labelled) -> list[Tree]:
    """For each dimension, on the student's own states, in the environment's units."""
    ours, theirs = (
        student.actions(student.choose(parameters, None)).reshape(len(parameters), -1).astype(float)
        for parameters in (student.network.infer(own.inputs), own.labels)
    )
    if not isinstance(student.actions, BoxActions):
        return [{"disagreement": float(share)} for share in (ours != theirs).mean(0)]
    errors = np.abs(ours - theirs)
    columns = (
        np.sqrt((errors**2).mean(0)),
        np.percentile(errors, 99, axis=0),
        errors.max(0),
        theirs.std(0),
    )
    return [
        dict(zip(("rms", "p99", "max", "teacher_sigma"), row, strict=True))
        for row in np.transpose(columns).tolist()
    ]

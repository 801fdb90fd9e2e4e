"""How closely a student's actions follow its teacher's, and where."""

from dataclasses import dataclass

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.envs.names import names_of
from distill.evaluation.evaluator import Evaluator
from distill.methods.imitation.labels import BetaMixing, Labeller
from distill.policies.actions import Actions, BoxActions, is_same_scaling
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy

_STATES, _MOST_STEPS = 24_000, 2400  # the second keeps a few copies from playing for long


@dataclass(frozen=True)
class LabelledStates:
    """The states that one policy visited, as the student sees them, with the teacher's labels."""

    observations: Floats
    inputs: Floats
    labels: Floats
    held_out: Array  # whole environments, since consecutive states are too alike to test on

    @classmethod
    def visited(
        cls, evaluator: Evaluator, student: NetworkPolicy, teacher: Policy, by_teacher: bool
    ) -> "LabelledStates":
        """Roll out the student or the teacher. The other's state is updated at every step too."""
        teacher, count = in_units_of(student, teacher), evaluator.envs.count
        label = Labeller(teacher, evaluator.engine, count, clip_mean=True)
        rng = np.random.default_rng(0)
        forcing = BetaMixing(label, 1.0, rng, samples=False) if by_teacher else None
        steps = max(evaluator.envs.time_limit or 0, min(_STATES // count, _MOST_STEPS))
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


def in_units_of(student: Policy, teacher: Policy) -> Policy:
    """A student of a data set may scale its actions otherwise than the teacher."""
    is_same = is_same_scaling(student.actions, teacher.actions)
    return teacher if is_same else ActionsOnly(teacher, student.actions)


class ActionsOnly(Policy):
    """A policy's deterministic actions, as distributions under another action scaling."""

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
        actions = self.policy.actions(self.policy.choose(parameters, None))
        return self.actions.centred_on(actions), state

    def remember(self, state: Floats, actions: Array) -> None:
        self.policy.remember(state, actions)

    def details(self) -> Tree:
        return self.policy.details()


def action_errors(student: NetworkPolicy, states: LabelledStates) -> list[Tree]:
    """The student's error in each action dimension, on `states`, in the environment's units."""
    predicted, target = (
        student.actions(student.choose(parameters, None)).reshape(len(parameters), -1).astype(float)
        for parameters in (student.network.infer(states.inputs), states.labels)
    )
    if not isinstance(student.actions, BoxActions):
        return [{"disagreement": float(share)} for share in (predicted != target).mean(0)]
    errors = np.abs(predicted - target)
    columns = {
        "rms": np.sqrt((errors**2).mean(0)),
        "p99": np.percentile(errors, 99, axis=0),
        "max": errors.max(0),
        "teacher_sigma": target.std(0),
    }
    rows: list[Tree] = [
        {key: float(each[i]) for key, each in columns.items()} for i in range(errors.shape[1])
    ]
    for row, name in zip(rows, names_of(student.action_space), strict=False):
        row["name"] = name
    return rows

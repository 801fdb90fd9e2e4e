"""How closely a student's actions follow its teacher's, and where."""

from dataclasses import dataclass

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.evaluation.evaluator import Evaluator
from distill.methods.imitation.labels import BetaMixing, Labeller
from distill.names import names_of
from distill.policies.actions import BoxActions
from distill.policies.converted import in_units_of
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.training.rollout import Rollout

_STATES, _MOST_STEPS = 24_000, 2400  # the second keeps a few copies from playing for long


@dataclass(frozen=True)
class LabelledStates:
    """The states that one policy visited, as the student sees them, with the teacher's labels."""

    observations: Floats
    inputs: Floats
    labels: Floats
    held_out: Array

    @classmethod
    def visited(
        cls, evaluator: Evaluator, student: NetworkPolicy, teacher: Policy, by_teacher: bool
    ) -> "LabelledStates":
        """Roll out the student or the teacher. The other's state is updated at every step too."""
        teacher, count = in_units_of(student.actions, teacher), evaluator.envs.count
        label = Labeller(teacher, evaluator.engine, count, clip_mean=True)
        rng = np.random.default_rng(0)
        forcing = BetaMixing(label, 1.0, rng, samples=False) if by_teacher else None
        steps = max(evaluator.envs.time_limit or 0, min(_STATES // count, _MOST_STEPS))
        rollout = evaluator.visit(student, steps, forcing)
        labels = label(rollout, forcing)
        picks = np.random.default_rng(0).permutation(rollout.size)[:_STATES]
        return cls(
            rollout.rows(rollout.observations)[picks],
            rollout.inputs(student)[picks],
            labels[picks],
            held_out_rows(rollout)[picks],
        )


def held_out_rows(rollout: Rollout) -> Array:
    """Flags a quarter: whole environments, since consecutive states are too alike to test on."""
    (steps, count), (times, copies) = rollout.valid.shape, np.indices(rollout.valid.shape)
    return rollout.rows(np.where(count > 1, copies % 4 == 1, times > 0.75 * steps))[:, 0]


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

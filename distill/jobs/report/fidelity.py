"""How closely a student's actions follow its teacher's, and where."""

from dataclasses import dataclass

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.jobs.arena import Arena
from distill.methods.labels import Labeller
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy

_STATES = 24_000


@dataclass(frozen=True)
class Labelled:
    """The states that one policy visited, as the student sees them, with the teacher's labels."""

    inputs: Floats
    labels: Floats
    held_out: Array  # whole environments' worth: neighbours in time are too alike to test on

    @classmethod
    def visited_by(cls, actor: Policy, arena: Arena, teacher: Policy) -> "Labelled":
        count = arena.envs.count
        rollout = arena.visit(
            actor, max(arena.envs.time_limit or 0, _STATES // count) if count > 1 else 4000
        )
        labels = Labeller(teacher, arena.engine.forward(teacher), count, clip_mean=True)(rollout)
        times, copies = np.indices(rollout.real.shape)
        held_out = np.where(count > 1, copies % 4 == 1, times > 0.75 * len(rollout.real))
        picks = np.random.default_rng(0).permutation(rollout.size)[:_STATES]
        return cls(
            rollout.rows(rollout.observations)[picks],
            labels[picks],
            rollout.rows(held_out)[picks, 0],
        )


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

"""Signs that a robot's task file is not the task that its policy was trained on."""

import shlex

import numpy as np

from distill.evaluation.episodes import Episodes
from distill.policies.policy import Policy
from distill.robots.identity import changes
from distill.robots.task_file import RobotFile

_FALLING_SHARE = 0.25  # of the episodes
_POOR_TRACKING = 0.75  # a step, which is half of the most that tracking pays
_WHAT_IS_ASKED = ("command", "reward", "episode_seconds")


def task_changes(policy: Policy, file: RobotFile, apart_from: tuple[str, ...] = ()) -> str | None:
    """The keys in which the task differs from the policy's own; None if that is not recorded."""
    trained_on = policy.source.task_identity if policy.source and policy.format == "distill" else {}
    return changes(trained_on, file.identity, apart_from) if trained_on else None


def is_own_robot(policy: Policy, file: RobotFile) -> bool:
    """Whether the policy was trained on this very robot, though perhaps with other commands."""
    return task_changes(policy, file, _WHAT_IS_ASKED) == ""


def failure(file: RobotFile, played: Episodes, changed: str | None, role: str) -> str | None:
    """Sentences on a robot that falls often, or does not follow its command."""
    falls, tracking = played.ended_early, played.returns.sum() / played.lengths.sum()
    if np.mean(falls) > _FALLING_SHARE:
        sign = f"falls in {falls.sum()} of {len(falls)} episodes"
    elif file.rewards == {"tracking": 1} and tracking < _POOR_TRACKING:
        sign = f"follows its command badly: it earns {tracking:.2f} a step, of a possible 1.5"
    else:
        return None
    cause = (
        f"the change of {changed}"
        if changed
        else "the terms' order, scales or frames; the joints' order, default angles or gains; "
        "action.scale; control_hz; or the command"
    )
    return (
        f"the {role} {sign}. Likely: {cause}. "
        f"Compare `distill inspect {shlex.quote(str(file.path))}` with its training."
    )

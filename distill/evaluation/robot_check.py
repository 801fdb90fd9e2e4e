"""Signs that a robot's task file is not the task that its policy was trained on."""

import logging

import numpy as np

from distill.arrays import Floats
from distill.envs.names import terms
from distill.envs.robot.file import RobotFile
from distill.envs.robot.identity import changes
from distill.evaluation.episodes import Episodes
from distill.policies.policy import Policy

log = logging.getLogger(__name__)

_FALLING_SHARE = 0.25  # of the episodes
_POOR_TRACKING = 0.75  # a step, which is half of the most that tracking pays
_NARROW_SIGMAS = 0.1  # of the stored σ


def task_changes(policy: Policy, file: RobotFile) -> str | None:
    """The keys in which the task differs from the policy's own; None if that is not recorded."""
    trained_on = policy.source.task_identity if policy.source and policy.format == "distill" else {}
    return changes(trained_on, file.identity) if trained_on else None


def warn_of_a_narrow_term(names: list[str], sigmas: Floats) -> str:
    """A term that varies far less than in training may lack its scale. Returns its name, if any.

    `sigmas` are the policy's inputs, which have these `names`, in σ from their stored means.
    """
    spreads = {term: sigmas[:, span].std(0).max() for term, span in terms(names).items()}
    narrow = [term for term in spreads if spreads[term] < _NARROW_SIGMAS and term != "gravity"]
    if len(narrow) != 1 or narrow == ["command"]:  # the robot may simply stand, or lie
        return ""
    log.warning(
        "the teacher's input %s varies only %.2g times as much as in its stored statistics. "
        "Likely: too small a scale on that term.",
        narrow[0],
        spreads[narrow[0]],
    )
    return narrow[0]


def warn_if_it_fails(file: RobotFile, played: Episodes, changed: str | None, inputs: str) -> bool:
    """If the robot falls often, or does not follow its command. `inputs` were warned of."""
    falls, tracking = played.ended_early, played.returns.sum() / played.lengths.sum()
    if np.mean(falls) > _FALLING_SHARE:
        sign = f"falls in {falls.sum()} of {len(falls)} episodes"
    elif file.rewards == {"tracking": 1} and tracking < _POOR_TRACKING:
        sign = f"follows its command badly: it earns {tracking:.2f} a step, of a possible 1.5"
    else:
        return False
    # A robot that falls for another reason takes its inputs out of range too.
    cause = f"{inputs}, as above; or else" if inputs else "the terms' order, scales or frames;"
    cause += " the joints' order, default angles or gains; action.scale; control_hz; or the command"
    log.warning(
        "the teacher %s. Likely: %s. Compare `distill inspect %s` with its training.",
        sign,
        f"the change of {changed}" if changed else cause,
        file.path,
    )
    return True

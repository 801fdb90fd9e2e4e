"""A policy's examination as described; and where it fails, the search for the mistake."""

import copy
import dataclasses
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from distill.checking.description import Description
from distill.checking.examination import Examination, examine
from distill.checking.mending import Mending, find_mend
from distill.checking.mistakes import KINDS, command_scale, history_layout
from distill.envs.source import EnvSource
from distill.envs.spaces import flat_size
from distill.envs.traits import traits_of
from distill.errors import InputError
from distill.evaluation.command_table import on_flat_ground
from distill.evaluation.following import Following, too_many_falls
from distill.evaluation.settling import Values, settled
from distill.importers.function import CodePolicy
from distill.names import names_of
from distill.policies.policy import Policy
from distill.robots.schema import Command
from distill.robots.task_file import RobotFile
from distill.settings.schema import MAX_HISTORY, Settings, Table
from distill.training.engine import Engine

_WALKING_SPEED = 0.5  # m/s, which is beyond the dead zone of any policy that we know
_MODERATE = Command(x=[-_WALKING_SPEED, 0.8], y=[-0.3, 0.3], yaw=[-0.3, 0.3])
_IT_FOLLOWS = "It does follow commands from -0.5 to 0.8 m/s, so"
_TOO_SLOW = f"{_IT_FOLLOWS} those of [command] lie in its dead zone. Widen them."
_TOO_FAST = f"{_IT_FOLLOWS} those of [command] may lie beyond its training. Narrow them."


def unfitted(read: Callable[[Values], Policy], file: RobotFile, chosen: Table) -> Policy:
    """The policy with its guesses settled, and not yet tied to the names in this description."""
    values: Values = {}
    if _frames_taken(read({}), file) is None and not file.contradiction:
        fitted = settled(read, lambda _: EnvSource.of_robot(file), chosen, writes=False)
        values = fitted.assumptions.settled
    policy = read(values)
    if isinstance(policy, CodePolicy) and names_of(policy.observation_space):
        policy = copy.copy(policy)  # its spaces are only those of the file that it was read with
        policy.knows_spaces = False
    return policy


def judge(
    description: Description, policy: Policy, engine: Engine, settings: Settings
) -> tuple[Examination, Mending | None]:
    """A description that works is never changed."""
    file = description.file
    frames, fitted = _frames_taken(policy, file), []
    if frames is None:
        examination = examine(file, policy, engine, settings)
        if examination.works:
            return examination, None
        is_slow = np.abs(file.commands[:, 0]).max() < _WALKING_SPEED
        stays_up = examination.following and not too_many_falls(examination.following.responses)
        if is_slow and stays_up and _follows_moderate_commands(file, policy, engine, settings):
            return _with_fault(examination, _TOO_SLOW), None
        usual = [(kind, mend) for kind, mends in KINDS.items() for mend in mends(file)]
        if examination.following:  # fitted to how it walks, so any usual value comes first
            fitted = [("scales", each) for each in command_scale(file, examination.following.gains)]
    else:
        examination = Examination([f"it takes {frames} frames of the observation."])
        terms = [replace(term, history=frames) for term in file.keys.observation]
        stacked = file.with_keys(replace(file.keys, observation=terms))
        usual = [("the layout of the history", mend) for mend in history_layout(stacked)]
    makers = [("the maker's own values", description.makers)] if description.makers else []
    mending = find_mend(file, [makers, usual, fitted], policy, engine, settings)
    if mending.mend is None and file.contradiction:
        raise InputError(f"{file.label}: {file.contradiction}")
    is_open = mending.mend is None and frames is None
    if is_open and _follows_moderate_commands(file, policy, engine, settings):
        examination = _with_fault(examination, _TOO_FAST)
    return examination, mending


def _follows_moderate_commands(
    file: RobotFile, policy: Policy, engine: Engine, settings: Settings
) -> bool:
    """If so, it is the file's ranges of commands that it fails at."""
    flat = on_flat_ground(file)
    if flat.contradiction:
        return False
    moderate = flat.with_keys(replace(flat.keys, command=_MODERATE))
    return not Following.of(moderate, policy, engine, settings.eval.seed).faults


def _with_fault(examination: Examination, words: str) -> Examination:
    return dataclasses.replace(examination, faults=[*examination.faults, words])


def _frames_taken(policy: Policy, file: RobotFile) -> int | None:
    """How many frames the policy seems to take, if the task file gives it only one."""
    if any(term.history != 1 for term in file.keys.observation):
        return None
    frame = flat_size(traits_of(EnvSource.of_robot(file)).observation_space)
    frames, rest = divmod(flat_size(policy.observation_space), frame)
    return frames if 1 < frames <= MAX_HISTORY and not rest else None

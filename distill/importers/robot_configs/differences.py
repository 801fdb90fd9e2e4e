"""Where a task file differs from what a policy's maker states."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from distill.errors import InputError, listed
from distill.importers.robot_configs.config import MakersTerm, RobotConfig
from distill.importers.robot_configs.find import joints_in
from distill.robots.controller import ages_of
from distill.robots.schema import History, TermTable
from distill.robots.task_file import RobotFile

# Configs are often rounded by hand, to two decimals or to three digits.
_RELATIVE, _ABSOLUTE = 0.01, 0.006
_NO_CLIP = 50.0  # a clip this wide is never reached, and is as good as none


class Difference(NamedTuple):
    key: str  # of the task file
    ours: object
    theirs: object

    def __str__(self) -> str:
        return f"{self.key} has {self.ours}, against {self.theirs}"


def differences(config: RobotConfig, file: RobotFile) -> list[Difference]:
    found = [*_of_observation(config, file), *_of_joints(config, file)]
    hz = config.values.get("control_hz")
    if hz and not np.isclose(hz.value, file.keys.control_hz):
        found.append(Difference("control_hz", f"{file.keys.control_hz:g}", f"{hz.value:g}"))
    return found


def _of_observation(config: RobotConfig, file: RobotFile) -> Iterator[Difference]:
    entries, terms, history = file.keys.observation, config.terms, file.keys.history
    if len(entries) != len(terms):
        names = listed([term.name[:40] for term in terms], 12)
        yield Difference("observation", f"{len(entries)} terms", f"{len(terms)}: {names}")
        return
    for i, (entry, term) in enumerate(zip(entries, terms, strict=True)):
        yield from _of_term(f"observation[{i}]", entry, term, history)
    if any(term.options.get("history", 1) != 1 for term in terms):
        for name in ("whole_frames", "starts_as_zeros"):
            stated = config.values.get(f"history.{name}")
            ours, theirs = getattr(history, name), bool(stated and stated.value)
            if ours != theirs:
                yield Difference(f"history.{name}", str(ours).lower(), str(theirs).lower())


def _of_term(
    key: str, entry: TermTable, term: MakersTerm, history: History
) -> Iterator[Difference]:
    # A sensor or a function of the user's may well stand for one of the maker's terms.
    is_comparable = entry.term != "sensor" and ":" not in entry.term
    if term.meaning and is_comparable and term.meaning["term"] != entry.term:
        yield Difference(key, entry.term, term.name[:40])
        return
    stated = (term.meaning or {}) | term.options
    for name in ("scale", "clip", "hz"):
        ours, theirs = getattr(entry, name), stated.get(name)
        if ours is not None and theirs is not None and not _are_alike(ours, theirs, name):
            yield Difference(f"{key}.{name}", _short(ours), _short(theirs))
    if "history" in stated:
        ours = ages_of(entry, history)
        theirs = ages_of(TermTable("", history=stated["history"]), History())
        if ours != theirs:
            yield Difference(f"{key}.history", f"the ages {_short(ours)}", _short(theirs))


def _are_alike(ours: Any, theirs: Any, name: str) -> bool:
    if name == "clip":
        ours, theirs = np.minimum(ours, _NO_CLIP), np.minimum(theirs, _NO_CLIP)
    if np.size(ours) != np.size(theirs) and 1 not in (np.size(ours), np.size(theirs)):
        return False
    return np.allclose(ours, theirs, _RELATIVE, _ABSOLUTE / 10)  # scales are often small


def _of_joints(config: RobotConfig, file: RobotFile) -> Iterator[Difference]:
    control = file.joint_control
    try:
        names = joints_in(config, file.model).value
    except InputError:  # the model calls them otherwise, so only their places can be compared
        names = control.names
    if len(names) != len(control.names):
        yield Difference("action.joints", f"{len(control.names)} joints", len(names))
    elif names != control.names:
        place = next(i for i, name in enumerate(names) if name != control.names[i])
        yield Difference("action.joints", f"{control.names[place]} in place {place}", names[place])
    stated = {key: each.value for key, each in config.values.items()}
    if "start.angles" in stated and file.keys.action.offset is not None:
        stated.setdefault("action.offset", stated["start.angles"])
    ours = {
        "start.angles": control.default_angles,
        "action.offset": control.offset,
        "action.scale": control.scale,
        "action.lower": control.lower,
        "action.upper": control.upper,
        "action.kp": control.kp,
        "action.kd": control.kd,
        "action.torque_limit": np.abs(file.joints.force_limits).max(1),
    }
    for key, values in ours.items():
        if key not in stated or np.size(stated[key]) not in (1, len(names)):
            continue
        theirs = dict(zip(names, np.broadcast_to(stated[key], len(names)), strict=True))
        unlike = [
            i
            for i, name in enumerate(control.names)
            if name in theirs and not _is_as_stated(file, key, i, values[i], theirs[name])
        ]
        if unlike:
            name, more = control.names[unlike[0]], len(unlike) - 1
            others = f", and {more} more differ" if more else ""
            yield Difference(
                key, f"{values[unlike[0]]:.4g} for {name}", f"{theirs[name]:.4g}{others}"
            )


def _is_as_stated(file: RobotFile, key: str, joint: int, ours: float, theirs: float) -> bool:
    if file.joints.takes_velocity[joint] and key in ("action.kp", "action.offset"):
        return True
    if key in ("action.lower", "action.upper"):
        ours, theirs = np.clip([ours, theirs], -_NO_CLIP, _NO_CLIP)
    if key == "action.torque_limit":  # the model's own limit may be the lower one
        given = np.broadcast_to(file.keys.action.torque_limit or ours, len(file.joints.names))
        ours = given[joint] if file.keys.action.torque_limit else max(ours, theirs)
    return bool(np.isclose(ours, theirs, _RELATIVE, _ABSOLUTE))


def _short(values: Any) -> str:
    return listed([f"{each:g}" for each in np.ravel(values)], 6)

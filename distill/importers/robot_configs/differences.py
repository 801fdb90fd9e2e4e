"""Where a task file differs from what a policy's maker states."""

from typing import Any, NamedTuple

import numpy as np

from distill.errors import InputError, listed
from distill.importers.robot_configs.config import RobotConfig
from distill.importers.robot_configs.find import joints_in
from distill.robots.controller import ages_of
from distill.robots.task_file import RobotFile

# Configs are often rounded by hand, to two decimals or to three digits.
_RELATIVE, _ABSOLUTE = 0.01, 0.006


class Difference(NamedTuple):
    key: str  # of the task file
    words: str


def differences(config: RobotConfig, file: RobotFile) -> list[Difference]:
    control = file.joint_control
    found = _of_terms(config, file)
    hz = config.values.get("control_hz")
    if hz and not np.isclose(hz.value, file.keys.control_hz):
        found.append(_difference("control_hz", f"{file.keys.control_hz:g}", f"{hz.value:g}"))
    try:
        names = joints_in(config, file.model).value
    except InputError:  # the model calls them otherwise, so only their places can be compared
        names = control.names
    if names != control.names:
        found.append(_first_of("action.joints", control.names, names))
    ours = {
        "start.angles": control.default_angles,
        "action.scale": control.scale,
        "action.kp": control.kp,
        "action.kd": control.kd,
    }
    for key, values in ours.items():
        stated = config.values.get(key)
        if stated is None or np.size(stated.value) not in (1, len(names)):
            continue
        theirs = dict(zip(names, np.broadcast_to(stated.value, len(names)), strict=False))
        unlike = [
            (name, value)
            for name, value, is_wheel in zip(
                control.names, values, control.takes_velocity, strict=True
            )
            if name in theirs
            and not (is_wheel and key == "action.kp")
            and not np.isclose(value, theirs[name], _RELATIVE, _ABSOLUTE)
        ]
        if unlike:
            name, value = unlike[0]
            more = f", and {len(unlike) - 1} more differ" if unlike[1:] else ""
            found.append(_difference(key, f"{value:.4g} for {name}", f"{theirs[name]:.4g}{more}"))
    return found


def _of_terms(config: RobotConfig, file: RobotFile) -> list[Difference]:
    entries, terms = file.keys.observation, config.terms
    if len(entries) != len(terms):
        names = listed([term.name[:40] for term in terms], 12)
        return [_difference("observation", f"{len(entries)} terms", f"{len(terms)}: {names}")]
    found = []
    for i, (entry, term) in enumerate(zip(entries, terms, strict=True)):
        key = f"observation[{i}]"
        # A sensor or a function of the user's may well stand for one of the maker's terms.
        is_comparable = entry.term != "sensor" and ":" not in entry.term
        if term.meaning and is_comparable and term.meaning["term"] != entry.term:
            found.append(_difference(key, entry.term, term.name[:40]))
            continue
        scale = term.options["scale"] or 1.0
        is_same_size = 1 in (np.size(scale), np.size(entry.scale)) or np.size(scale) == np.size(
            entry.scale
        )
        if not (is_same_size and np.allclose(entry.scale, scale, _RELATIVE, _ABSOLUTE / 10)):
            found.append(_difference(f"{key}.scale", _short(entry.scale), _short(scale)))
        frames, stated = len(ages_of(entry, file.keys.history)), term.options["history"] or 1
        stated = len(stated) if isinstance(stated, list) else stated
        if frames != stated:
            found.append(_difference(f"{key}.history", f"{frames} frames", stated))
    return found


def _first_of(key: str, ours: list[str], theirs: list[str]) -> Difference:
    for i, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if one != other:
            return _difference(key, f"{one} in place {i}", other)
    return _difference(key, f"{len(ours)} joints", len(theirs))


def _difference(key: str, ours: object, theirs: object) -> Difference:
    return Difference(key, f"{key} has {ours}, against {theirs}")


def _short(values: Any) -> str:
    return listed([f"{each:g}" for each in np.ravel(values)], 4)

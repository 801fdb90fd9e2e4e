"""A robot in the metadata that mjlab writes, and that controllers for its policies read.

Lists are joined by commas, and a list within a list by semicolons.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from distill.arrays import Array
from distill.errors import InputError
from distill.export.controller.robot import Robot
from distill.importers.robot_configs import mjlab
from distill.importers.robot_configs.config import RobotConfig
from distill.robots.terms import Part, Quantity

TERMS_KEY = "observation_names"
_THEIR_NAMES = {ours: theirs for theirs, ours in reversed(mjlab.TERMS.items())}


def is_of_observation(key: str) -> bool:
    return key.startswith("observation_")


def config_in(metadata: Mapping[str, str]) -> RobotConfig | None:
    with suppress(InputError):  # it only lends its names
        return mjlab.read(metadata, Path())
    return None


def joint_keys(robot: Robot) -> tuple[dict[str, str], str]:
    """Also a note on what they leave out."""
    control = robot.file.joint_control
    keys = {
        "run_path": "local",
        "joint_names": _names(control.names),
        "joint_stiffness": _numbers(control.kp),
        "joint_damping": _numbers(control.kd),
        "default_joint_pos": _numbers(control.default_angles),
        "command_names": "twist",
        "action_scale": _numbers(control.scale),
    }
    unstated = {
        "joints that take a velocity": control.takes_velocity.any(),
        "action.offset": (control.offset != control.first_targets).any(),
        "limits on the targets": control.target_bounds is not None,
        "a filter or a rate limit": control.remembers_targets,
    }
    lacking = ", ".join(filter(unstated.get, unstated))
    return keys, lacking and f"mjlab's metadata has no key for its {lacking}: see the task file."


def observation_keys(
    robot: Robot, elements: tuple[int, ...], names: list[str] | None = None
) -> tuple[dict[str, str], str]:
    """None, and a note, unless these are whole terms in turn, each with its frames oldest first."""
    spec, layout = robot.observation, robot.observation.layout
    note = f"Its metadata lacks {TERMS_KEY}, since mjlab's keys cannot describe its observation."
    if max(elements) >= len(layout.ages):
        return {}, note
    taken = list(
        zip(layout.ages[[*elements]].tolist(), layout.columns[[*elements]].tolist(), strict=True)
    )
    rows, at = [], 0
    while at < len(taken):
        oldest, column = taken[at]
        number = next(n for n, span in enumerate(spec.term_columns) if column in span)
        term, span = spec.terms[number], spec.term_columns[number]
        expected = [(age, each) for age in range(oldest, -1, -1) for each in span]
        scale, clip = spec.scale[span], _clip_before_scale(spec.clip[span], spec.scale[span])
        is_whole = taken[at : at + len(expected)] == expected and not isinstance(term, Part)
        if not is_whole or clip is None or (oldest and layout.starts_as_zeros):
            return {}, note
        name = spec.labels[number]
        if isinstance(term, Quantity):
            name = _THEIR_NAMES.get(term.name, name)
        rows.append(
            {
                TERMS_KEY: _names([names[number] if names else name]),
                "observation_terms_scale": _numbers(scale if np.ptp(scale) else scale[:1], ";"),
                "observation_terms_clip": _numbers([-clip, clip], ";"),
                "observation_terms_history_length": str(oldest + 1 if oldest else 0),
                "observation_terms_flatten_history_dim": "1",
            }
        )
        at += len(expected)
    return {key: ",".join(row[key] for row in rows) for key in rows[0]}, ""


def _clip_before_scale(clips: Array, scales: Array) -> float | None:
    """mjlab has one for a whole term."""
    before = (clips / np.where(scales, np.abs(scales), 1))[scales != 0]
    if not len(before):
        return np.inf
    return float(before[0]) if np.allclose(before, before[0], 1e-6, 0) else None


def _names(names: Iterable[str]) -> str:
    return ",".join(re.sub(r"[,\[\]]", "_", name) for name in names)


def _numbers(values: Iterable[float], separator: str = ",") -> str:
    return separator.join(f"{each:.9g}" for each in values)

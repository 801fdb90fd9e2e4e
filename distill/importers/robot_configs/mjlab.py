"""mjlab and BeyondMimic: lists in the ONNX file's metadata, as comma-separated text."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distill.errors import InputError
from distill.importers.robot_configs.config import (
    MakersTerm,
    RobotConfig,
    Stated,
    check_lengths,
    symmetric_clip,
)
from distill.robots.schema import MAX_TERMS
from distill.settings.schema import MAX_HISTORY

TERMS = {
    "base_lin_vel": "linear_velocity",
    "base_ang_vel": "angular_velocity",
    "projected_gravity": "gravity",
    "joint_pos": "joint_positions",
    "joint_vel": "joint_velocities",
    "actions": "last_action",
    "command": "command",
    "velocity_commands": "command",
}
_VELOCITY_COMMANDS = ("twist", "base_velocity")  # a tracking policy's `command` is its motion
_PER_JOINT = {
    "start.angles": "default_joint_pos",
    "action.scale": "action_scale",
    "action.kp": "joint_stiffness",
    "action.kd": "joint_damping",
}
_HISTORIES = ("observation_terms_history_length", "observation_history_lengths")
# Older versions print an inner list as Python does, and newer ones join it with semicolons.
_ITEM = re.compile(r"\[[^\[\]]*\]|[^,\[\]]+")


def read(metadata: Mapping[str, str], path: Path) -> RobotConfig | None:
    if not {"joint_names", "observation_names"} <= metadata.keys():
        return None
    where = f"the metadata of {path}"
    joints = [name.rpartition("/")[2] for name in _items(metadata["joint_names"])]
    values = {}
    for ours, key in _PER_JOINT.items():
        if key in metadata:
            numbers = [_number(each, key, where) for each in _items(metadata[key])]
            given = numbers[0] if len(numbers) == 1 else numbers
            check_lengths(where, len(joints), **{key: given})
            values[ours] = Stated(given, f"metadata: {key}")
    names = Stated(joints, "metadata: joint_names")
    return RobotConfig([path], _terms(metadata, where), values, names, may_hide_wheels=True)


def _terms(metadata: Mapping[str, str], where: str) -> list[MakersTerm]:
    names = _items(metadata["observation_names"])
    if not 0 < len(names) <= MAX_TERMS:
        raise InputError(f"{where} has {len(names):,} terms, and the limit is 1 to {MAX_TERMS}.")

    def per_term(key: str, default: list[float]) -> list[list[float]]:
        items = _items(metadata.get(key, ""))
        if items and len(items) != len(names):
            raise InputError(f"{where}: {key} has {len(items)} values for {len(names)} terms.")
        inner = [re.split("[;,]", item.strip("[]")) for item in items]
        numbers = [[_number(each, key, where) for each in item] for item in inner]
        return numbers or [default] * len(names)

    keys = {"scale": "observation_terms_scale", "clip": "observation_terms_clip"}
    keys["history"] = next((key for key in _HISTORIES if key in metadata), "")
    scales, histories = per_term(keys["scale"], [1.0]), per_term(keys["history"], [1.0])
    clips = per_term(keys["clip"], [-float("inf"), float("inf")])
    commands = _items(metadata.get("command_names", _VELOCITY_COMMANDS[0]))
    follows_velocity = len(commands) == 1 and commands[0] in _VELOCITY_COMMANDS
    terms = []
    for name, factors, bounds, (frames, *_) in zip(names, scales, clips, histories, strict=True):
        if not 0 <= frames <= MAX_HISTORY:
            raise InputError(
                f"{where}: a history has {frames:g} frames; the limit is {MAX_HISTORY}."
            )
        scale: Any = factors[0] if len(factors) == 1 else factors
        clip = symmetric_clip(bounds, scale, f"{where}: the term {name[:80]}")
        is_known = name in TERMS and (name != "command" or follows_velocity)
        options = {"scale": scale, "clip": clip, "history": int(frames) or 1}
        meaning = {"term": TERMS[name]} if is_known else None
        stated = {option: value for option, value in options.items() if keys[option] in metadata}
        unscaled = "" if "scale" in stated else "; it gives no scale, so distill chose 1"
        terms.append(MakersTerm(name, meaning, stated, f"metadata: {name}{unscaled}"))
    return terms


def _items(text: str) -> list[str]:
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def _number(text: str, key: str, where: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{where}: {key} has {text[:40]!r}, which is no number.") from None

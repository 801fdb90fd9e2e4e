"""unitree_rl_lab and unitree_rl_mjlab: params/deploy.yaml beside exported/policy.onnx."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from distill.arrays import Tree
from distill.errors import InputError, listed
from distill.importers.reading import read_yaml
from distill.importers.robot_configs.config import (
    MakersTerm,
    RobotConfig,
    Stated,
    check_lengths,
    checked,
    finite,
    picked,
    symmetric_clip,
)
from distill.robots.schema import Index, Number, PerJoint, Range
from distill.settings.schema import Positive

_TERMS = {
    "base_lin_vel": "linear_velocity",
    "base_ang_vel": "angular_velocity",
    "projected_gravity": "gravity",
    "velocity_commands": "command",
    "keyboard_velocity_commands": "command",
    "joint_pos_rel": "joint_positions",
    "joint_vel_rel": "joint_velocities",
    "last_action": "last_action",
}
_COMMANDS = {"lin_vel_x": "command.x", "lin_vel_y": "command.y", "ang_vel_z": "command.yaw"}
_POSITIONS = "JointPositionAction"
_BY_HAND = "Write the task file yourself (`distill manual task-files`), and check it with --env."


class _Command(Struct):
    ranges: dict[str, Range | None] = field(default_factory=dict)


class _Action(Struct):
    scale: PerJoint = 1.0
    offset: PerJoint | None = None
    clip: list[tuple[float, float]] | None = None  # of each joint's target
    joint_ids: list[Index | None] | None = None  # or a Python slice, which reads as three nulls


class _Term(Struct):
    params: dict[str, Any] | None = None
    scale: PerJoint | None = None
    clip: list[float] | None = None
    history_length: Index = 1


class _Config(Struct):
    joint_ids_map: Annotated[list[Index], Meta(min_length=1)]
    step_dt: Positive
    stiffness: list[Number]  # in the SDK's order, as is the damping
    damping: list[Number]
    default_joint_pos: list[Number]
    actions: dict[str, _Action]
    observations: Annotated[dict[str, Any], Meta(min_length=1)]
    commands: dict[str, _Command] | None = None


def find(policy: Path) -> RobotConfig | None:
    folders = policy.absolute().parents[:2]
    places = [policy.with_name("deploy.yaml"), *(each / "params/deploy.yaml" for each in folders)]
    path = next(filter(Path.is_file, places), None)
    if path is None:
        return None
    config = checked(read_yaml(path), _Config, path)
    mapping = config.joint_ids_map
    check_lengths(path, len(mapping), default_joint_pos=config.default_joint_pos)
    values = {
        "control_hz": _stated(round(1 / config.step_dt, 9), "1 / step_dt"),
        "start.angles": _stated(config.default_joint_pos, "default_joint_pos"),
        **_action_values(config, path),
    }
    for ours, key in (("action.kp", "stiffness"), ("action.kd", "damping")):
        gains = picked(getattr(config, key), mapping, key, path)
        values[ours] = _stated(gains, f"{key}, by joint_ids_map")
    ranges = (config.commands or {}).get("base_velocity", _Command()).ranges
    values |= {
        ours: _stated(ranges[key], key) for key, ours in _COMMANDS.items() if ranges.get(key)
    }
    terms, is_by_frame = _terms(config, path)
    if is_by_frame:
        values["history.whole_frames"] = _stated(True, "use_gym_history")
    joints = Stated(mapping, "the model's actuators, by deploy.yaml: joint_ids_map")
    return RobotConfig(
        [path],
        terms,
        values,
        sdk_indices=joints,
        sdk_motors=len(config.stiffness),
        wheels=_stated([], _POSITIONS),
    )


def _stated(value: Any, key: str) -> Stated:
    return Stated(value, f"deploy.yaml: {key}")


def _action_values(config: _Config, path: Path) -> dict[str, Stated]:
    action, count = config.actions.get(_POSITIONS), len(config.joint_ids_map)
    if action is None or len(config.actions) > 1:
        found = listed([name[:40] for name in config.actions], 4) or "none"
        raise InputError(f"{path} has the actions {found}, not one {_POSITIONS}. {_BY_HAND}")
    if action.joint_ids not in (None, [None] * 3, list(range(count))):
        raise InputError(f"{path}: its policy drives only some of the joints. {_BY_HAND}")
    check_lengths(path, count, scale=action.scale, offset=action.offset, clip=action.clip)
    values = {"action.scale": _stated(action.scale, "the action's scale")}
    if action.offset != config.default_joint_pos:
        values["action.offset"] = _stated(action.offset or 0.0, "the action's offset")
    if action.clip:
        for side, bounds in zip(("lower", "upper"), zip(*action.clip, strict=True), strict=True):
            values[f"action.target_{side}"] = _stated(finite(bounds), "the action's clip")
    return values


def _terms(config: _Config, path: Path) -> tuple[list[MakersTerm], bool]:
    """Also whether the history is of whole frames."""
    tables = config.observations
    first = next(iter(tables.values()))
    if isinstance(first, dict) and not first.keys() & set(_Term.__struct_fields__):
        if len(tables) > 1:
            raise InputError(f"{path} has several groups of observations. {_BY_HAND}")
        tables = first  # the one group, named after the network's input
    terms, switches = [], {"scale_first": False, "use_gym_history": False}
    for name, table in tables.items():
        where = f"{path}: the term {str(name)[:80]}"
        if name in switches:  # as in Unitree's program, scale_first holds for the terms after it
            switches[name] = checked(table, bool, where)
            continue
        term = checked(table, _Term, where)
        scale = 1.0 if term.scale is None else term.scale
        clip = symmetric_clip(term.clip, 1.0 if switches["scale_first"] else scale, where)
        options = {"scale": scale, "clip": clip, "history": term.history_length or 1}
        meaning = _meaning(name, term.params or {}, where)
        origin = f"deploy.yaml: {name}"
        if name == "gait_phase" and meaning:
            is_mjlab = _is_limb_by_limb(config.joint_ids_map)
            meaning |= {"stopped": 0.0, "stops_below": 0.1} if is_mjlab else {}
            program = "unitree_rl_mjlab" if is_mjlab else "unitree_rl_lab"
            origin += f"; as in {program}, which the order of the joints suggests"
        terms.append(MakersTerm(str(name), meaning, options, origin))
    return terms, switches["use_gym_history"]


def _is_limb_by_limb(indices: list[int]) -> bool:
    """As mjlab orders joints, where Isaac Lab takes the limbs in turn.

    Nothing else tells the two programs' files apart, and only mjlab's stops its clock.
    """
    return 2 * sum(after == before + 1 for before, after in pairwise(indices)) >= len(indices)


def _meaning(name: str, parameters: Tree, where: str) -> Tree | None:
    if name == "gait_phase":
        return {"term": "clock", "hz": 1 / checked(parameters.get("period"), Positive, where)}
    asset = parameters.get("asset_cfg")
    has_some_joints = isinstance(asset, dict) and asset.get("joint_ids") not in (None, [None] * 3)
    return {"term": _TERMS[name]} if name in _TERMS and not has_some_joints else None

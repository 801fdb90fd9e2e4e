"""rl_sar: a config.yaml beside the policy, laid over the robot's base.yaml in a folder above."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from distill.arrays import Tree
from distill.errors import InputError
from distill.importers.reading import read_yaml
from distill.importers.robot_configs.config import (
    MakersTerm,
    RobotConfig,
    Stated,
    check_lengths,
    checked,
    finite,
    picked,
)
from distill.importers.settings_file import mentions
from distill.robots.schema import Bound, Index, Number, PerJoint
from distill.settings.schema import Positive

_FOLDERS_ABOVE = 3
# Each of its terms: ours, and the key that holds its scale.
_TERMS: dict[str, tuple[Tree, str | None]] = {
    "lin_vel": ({"term": "linear_velocity"}, "lin_vel_scale"),
    # The last two say in which frame its simulator measures. The policy always gets the base's.
    **dict.fromkeys(
        ("ang_vel", "ang_vel_body", "ang_vel_world"),
        ({"term": "angular_velocity"}, "ang_vel_scale"),
    ),
    "gravity_vec": ({"term": "gravity"}, None),
    "commands": ({"term": "command"}, "commands_scale"),
    "dof_pos": ({"term": "joint_positions"}, "dof_pos_scale"),
    "dof_vel": ({"term": "joint_velocities"}, "dof_vel_scale"),
    "actions": ({"term": "last_action"}, None),
    "g1_phase": ({"term": "clock", "hz": 1.25}, None),
}
_PER_JOINT = {
    "start.angles": "default_dof_pos",
    "action.lower": "clip_actions_lower",
    "action.upper": "clip_actions_upper",
    "action.scale": "action_scale",
    "action.kp": "rl_kp",
    "action.kd": "rl_kd",
    "action.torque_limit": "torque_limits",
}


class _Config(Struct):
    observations: Annotated[list[str], Meta(min_length=1)]
    default_dof_pos: Annotated[list[Number], Meta(min_length=1)]
    rl_kp: list[Number]
    rl_kd: list[Number]
    action_scale: PerJoint
    dt: Positive
    decimation: Annotated[int, Meta(ge=1, le=10**6)]
    observations_history: list[Index] | None = None
    observations_history_priority: Literal["time", "term"] = "time"
    clip_obs: Bound = float("inf")
    clip_actions_lower: list[float] | None = None
    clip_actions_upper: list[float] | None = None
    torque_limits: list[Number] | None = None
    wheel_indices: list[Index] | None = None
    joint_mapping: list[Index] | None = None
    joint_names: list[str] | None = None  # in the SDK's order
    lin_vel_scale: Number = 1.0
    ang_vel_scale: Number = 1.0
    dof_pos_scale: Number = 1.0
    dof_vel_scale: Number = 1.0
    commands_scale: PerJoint = 1.0


def find(policy: Path) -> RobotConfig | None:
    path = policy.parent / "config.yaml"
    # Many tools have a file of that name.
    if not (path.is_file() and mentions(path, ["observations", "dof_pos"])):
        return None
    own = _only_table(path)
    folders = policy.absolute().parents[: _FOLDERS_ABOVE + 1]
    base = next(filter(Path.is_file, (folder / "base.yaml" for folder in folders)), None)
    if base is None and not {"dt", "decimation"} <= own.keys():
        raise InputError(
            f"{path} lacks dt and decimation, which rl_sar keeps in the robot's base.yaml. "
            "Copy that file to the folder above."
        )
    files, under = ([path, base], _only_table(base)) if base else ([path], {})
    where = " with ".join(map(str, files))
    config = checked(under | own, _Config, where)

    def stated(value: Any, key: str) -> Stated:
        if key not in own and key not in under:
            return Stated(value, "rl_sar's default")
        return Stated(value, f"{'config' if key in own else 'base'}.yaml: {key}")

    count = len(config.default_dof_pos)
    mapping = config.joint_mapping or list(range(count))
    lists = {key: getattr(config, key) or None for key in _PER_JOINT.values()}
    lists |= {key: finite(lists[key]) for key in lists if key.startswith("clip") and lists[key]}
    check_lengths(where, count, joint_mapping=mapping, **lists)
    hz = round(1 / config.dt / config.decimation, 9)
    values = {"control_hz": Stated(hz, f"{files[-1].name}: 1 / (dt * decimation)")}
    for ours, key in _PER_JOINT.items():
        given = lists[key]
        if given is not None and key not in own and isinstance(given, list):
            given = picked(given, mapping, key, where)  # base.yaml is in the SDK's order
        if given is not None:
            values[ours] = stated(given, key)
    if config.observations_history:
        is_by_time = config.observations_history_priority == "time"
        values["history.whole_frames"] = stated(is_by_time, "observations_history_priority")
        values["history.starts_as_zeros"] = Stated(True, "as in rl_sar's program")
    names = config.joint_names and picked(config.joint_names, mapping, "joint_names", where)
    wheels = config.wheel_indices or []
    if wheels:
        picked(mapping, wheels, "joint_mapping", where)
    return RobotConfig(
        files,
        [_term(name, config) for name in config.observations],
        values,
        joint_names=Stated(names, "base.yaml: joint_names, by joint_mapping") if names else None,
        sdk_indices=Stated(mapping, "the model's actuators, by joint_mapping"),
        sdk_motors=len(config.joint_names or mapping),
        wheels=stated(wheels, "wheel_indices"),
    )


def _only_table(path: Path) -> Tree:
    """Each file has one table, named after its folder."""
    table = next(iter(read_yaml(path).values()), None)
    return table if isinstance(table, dict) else {}


def _term(name: str, config: _Config) -> MakersTerm:
    meaning, scale = _TERMS.get(name, (None, None))
    options = {
        "scale": getattr(config, scale) if scale else 1.0,
        "clip": config.clip_obs,
        "history": config.observations_history or 1,
    }
    return MakersTerm(name, meaning, options, f"config.yaml: {name}")

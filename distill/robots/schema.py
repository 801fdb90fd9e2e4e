"""The keys of a task file. `distill manual task-files` gives their meanings."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from distill.arrays import Array
from distill.errors import InputError, did_you_mean, listed
from distill.settings.schema import MAX_HISTORY, NonNegative, Positive, Table

Number = Annotated[float, Meta(ge=-1e12, le=1e12)]
Bound = Annotated[float, Meta(gt=0)]  # which may be inf
Range = Annotated[list[Number], Meta(min_length=2, max_length=2)]
Wave = Literal["sin", "cos", "-sin", "-cos"]
MAX_TERMS = 256
USUAL_TILT = 60.0  # degrees from upright, beyond which a robot has fallen
USUAL_ARMATURE = 0.01  # kg m², of a geared motor
PerJoint = Number | list[Number]
Gains = NonNegative | list[NonNegative]
Length = Annotated[float, Meta(ge=0, le=100)]
Index = Annotated[int, Meta(ge=0, le=10**6)]
Names = Annotated[list[str], Meta(min_length=1)]
Frames = Annotated[int, Meta(ge=1, le=MAX_HISTORY)]
Age = Annotated[int, Meta(ge=0, lt=MAX_HISTORY)]
Ages = Annotated[list[Age], Meta(min_length=1, max_length=MAX_HISTORY)]


class Start(Struct, frozen=True):
    keyframe: str | None = None
    angles: PerJoint | None = None
    on_ground: bool | None = None
    speed: NonNegative = 0.0


class Action(Struct, frozen=True):
    joints: Names | None = None
    velocity_joints: list[str] | None = None
    limit: Bound | list[Bound] = float("inf")
    lower: PerJoint | None = None
    upper: PerJoint | None = None
    scale: PerJoint = 1.0
    offset: PerJoint | None = None
    target_lower: PerJoint | None = None
    target_upper: PerJoint | None = None
    rate_limit: Bound | list[Bound] | None = None
    filter: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    filter_hz: Positive | None = None
    kp: Gains | None = None
    kd: Gains | None = None
    torque_limit: Bound | list[Bound] | None = None
    armature: Gains | None = None


class Command(Struct, frozen=True):
    x: Number | Range = 0.0
    y: Number | Range = 0.0
    yaw: Number | Range = 0.0
    seconds: Positive | None = None
    standing: Annotated[float, Meta(ge=0, le=1)] = 0.0


class Fall(Struct, frozen=True):
    height: Number | None = None
    tilt_degrees: Annotated[float, Meta(gt=0, le=180)] | None = None


class History(Struct, frozen=True):
    whole_frames: bool = False
    newest_first: bool = False
    starts_as_zeros: bool = False


class TermTable(Struct, frozen=True):
    """One [[observation]] table."""

    term: str
    name: Annotated[str, Meta(min_length=1)] | None = None
    elements: Names | None = None
    scale: Number | list[Number] = 1.0
    clip: Bound | list[Bound] = float("inf")
    history: Frames | Ages = 1
    noise: NonNegative | list[NonNegative] = 0.0
    hz: Positive | None = None
    waves: Annotated[list[Wave], Meta(min_length=1, max_length=MAX_TERMS)] | None = None
    stopped: Number | list[Number] | None = None
    stops_below: NonNegative | None = None
    values: Annotated[list[Number], Meta(min_length=1, max_length=MAX_TERMS)] | None = None
    size: Annotated[list[Length], Meta(min_length=2, max_length=2)] | None = None
    resolution: Annotated[float, Meta(ge=1e-3, le=100)] | None = None
    offset: Number | None = None


class TaskFile(Struct, frozen=True):
    model: str
    control_hz: Annotated[float, Meta(ge=1e-3, le=1e6)]
    episode_seconds: Annotated[float, Meta(gt=0, le=1e6)]
    observation: Annotated[list[TermTable], Meta(min_length=1, max_length=MAX_TERMS)]
    timestep: Annotated[float, Meta(ge=1e-6, le=1)] | None = None
    obstacles: bool = True
    history: History = History()
    start: Start = Start()
    action: Action = Action()
    command: Command = Command()
    fall: Fall = Fall()
    reward: dict[str, Number] = field(default_factory=dict)
    feet: Names | None = None


_TABLES = {"history": History, "start": Start, "action": Action, "command": Command, "fall": Fall}


def parse(table: Table, overrides: Mapping[str, Any]) -> TaskFile:
    """`overrides` have keys such as `command.x`, or hold tables."""
    table = {key: dict(value) if isinstance(value, dict) else value for key, value in table.items()}
    for key, value in overrides.items():
        section, _, name = key.partition(".")
        changes = {name: value} if name else value
        is_table = isinstance(changes, dict) and isinstance(table.get(section, {}), dict)
        table[section] = table.get(section, {}) | changes if is_table else changes
    _check_keys(table, TaskFile, "")
    for name, kind in _TABLES.items():
        _check_keys(table.get(name), kind, f"{name}.")
    terms = table.get("observation")
    for i, term in enumerate(terms if isinstance(terms, list) else ()):
        _check_keys(term, TermTable, f"observation[{i}].")
    if isinstance(table.get("reward"), dict):
        for name, weight in table["reward"].items():
            if isinstance(weight, dict):
                raise InputError(
                    f'reward.{name} needs a weight. Write code in quotes: "mine.py:f" = 1.'
                )
    try:
        return msgspec.convert(table, TaskFile, strict=False)  # a number may be in quotes
    except msgspec.ValidationError as error:
        raise InputError(
            f"{error}. `distill manual task-files` lists the keys and their values."
        ) from None


def each(values: float | list[float], names: list[str], key: str, what: str = "joints") -> Array:
    """One number for each name, from one for all or a list."""
    if isinstance(values, list) and len(values) != len(names):
        raise InputError(
            f"{key} has {len(values)} numbers, and there are {len(names)} {what} "
            f"({listed(names, 24)}). Give one for each, or one number for all."
        )
    return np.broadcast_to(np.array(values, float), len(names)).copy()


def unknown(key: str, kind: str, name: str, choices: list[str]) -> InputError:
    """The error for a name that is not among the choices, with the nearest one."""
    there = f"There are: {listed(choices, 24)}." if choices else "There are none."
    return InputError(
        f"{key}: there is no {kind} {name[:80]!r}.{did_you_mean(name[:80], choices, 0.4)} {there}"
    )


def _check_keys(table: Any, kind: Any, prefix: str) -> None:
    known = list(kind.__struct_fields__)
    if isinstance(table, dict):
        for key in table:
            if key not in known:
                homes = {"": TaskFile, **{f"{name}.": each for name, each in _TABLES.items()}}
                home = next(
                    (at for at, each in homes.items() if key in each.__struct_fields__), None
                )
                if home is None:
                    raise unknown(f"{prefix}{key}"[:120], "key", key, known)
                place = f"in [{home[:-1]}]" if home else "at the top, before the first [table]"
                raise InputError(f"{prefix}{key}: that key belongs {place}.")

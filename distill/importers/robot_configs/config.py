"""What a maker's files say of the observation and the joints."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from distill.arrays import Tree
from distill.errors import InputError

T = TypeVar("T")


class Stated(NamedTuple):
    value: Any
    origin: str  # the file and its key, for a comment


@dataclass(frozen=True)
class MakersTerm:
    name: str  # the maker's own
    meaning: Tree | None  # the task file's term and its parameters; None if distill lacks it
    options: Tree  # those of scale, clip and history that its files state
    origin: str


@dataclass(frozen=True)
class RobotConfig:
    """Every list of joints is in the policy's order."""

    files: list[Path]
    terms: list[MakersTerm]
    values: dict[str, Stated] = field(default_factory=dict)  # by a task file's dotted key
    joint_names: Stated | None = None
    sdk_indices: Stated | None = None  # the SDK's order is that of the maker's model's actuators
    sdk_motors: int = 0  # how many the SDK has, where it has indices
    wheels: Stated | None = None  # the indices of the joints that take a velocity
    may_hide_wheels: bool = False  # its files give a velocity actuator's kd as its kp too


def checked(table: Any, kind: type[T], where: object) -> T:
    """Keys that `kind` lacks are the runner's own business, and are passed over."""
    try:
        return msgspec.convert(table, kind, strict=False)  # YAML reads 1e2 as text
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"{where}: {str(error)[:200]}. Check that file.") from None


def check_lengths(where: object, count: int, **lists: object) -> None:
    for key, values in lists.items():
        if isinstance(values, list) and len(values) != count:
            raise InputError(
                f"{where}: {key} has {len(values)} values, and there are {count} joints. "
                "Check that file."
            )


def picked(values: list[T], indices: list[int], key: str, where: object) -> list[T]:
    if max(indices) >= len(values):
        raise InputError(
            f"{where}: {key} has {len(values)} values, and the joint {max(indices)} is asked for. "
            "Check that file."
        )
    return [values[i] for i in indices]


def finite(bounds: Any) -> list[float]:
    """A task file's numbers are finite, and these bounds may stand for none."""
    return [min(max(each, -1e12), 1e12) for each in bounds]


def symmetric_clip(bounds: list[float] | None, scale: Any, where: object) -> Any:
    """A task file's `clip`, which follows the scale, for bounds that come before it."""
    if bounds is None or bounds == [-float("inf"), float("inf")]:
        return float("inf")
    if len(bounds) != 2 or bounds[0] != -bounds[1]:
        raise InputError(
            f"{where} is clipped to {bounds[:4]}, and a task file's clip is symmetric. Write the "
            "task file yourself, with a term of your own for this one."
        )
    if isinstance(scale, list):
        return [bounds[1] * (abs(each) or 1) for each in scale]
    return bounds[1] * (abs(scale) or 1)

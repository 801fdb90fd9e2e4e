"""All that a robot computes around its network, as data: the observation and the joint targets.

It holds no state and knows no simulator. `envs/mujoco/robot.py` runs it, and `export/controller`
lowers it to operations.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from distill.arrays import Array, Flags
from distill.errors import InputError
from distill.maths.history import HistoryLayout
from distill.names import element_names, words
from distill.robots import schema
from distill.robots.joints import Joints
from distill.robots.schema import each
from distill.robots.terms import Term, TermContext, term_of
from distill.settings.schema import MAX_SIZE


@dataclass(frozen=True)
class ObservationSpec:
    """A frame has each term once, scaled and then clipped. `layout` picks from the last frames."""

    terms: tuple[Term, ...]
    labels: list[str]  # one for each term
    scale: Array  # of each column of a frame, as are the next three
    clip: Array
    noise: Array  # σ before scaling, which only --robust applies
    is_measured: Flags
    layout: HistoryLayout
    names: list[str]  # of the observation's elements

    def frame(self, robot: Any) -> Array:
        values = np.concatenate([term.read(robot) for term in self.terms], axis=1) * self.scale
        return values.clip(-self.clip, self.clip) if self._clips else values

    @cached_property
    def term_columns(self) -> list[range]:
        """Each term's columns of a frame."""
        ends = accumulate((len(term.elements) for term in self.terms), initial=0)
        return [range(*pair) for pair in pairwise(ends)]

    @cached_property
    def _clips(self) -> bool:
        return bool(np.isfinite(self.clip).any())


@dataclass(frozen=True)
class JointControl:
    """From actions to each joint's target and torque. Arrays follow the order of `names`.

    An action is limited, scaled and offset; the target is then clipped, rate-limited and filtered.
    """

    names: list[str]
    default_angles: Array
    takes_velocity: Flags  # its target is a velocity, and its kp is 0
    lower: Array  # bounds on the action
    upper: Array
    scale: Array
    offset: Array
    kp: Array
    kd: Array
    target_bounds: tuple[Array, Array] | None = None
    largest_change: Array | None = None  # of a target in one control step
    filter: float = 0.0  # the share of the last target that each pass of the filter keeps
    filter_passes: int = 1  # in one control step

    def limited(self, actions: Array) -> Array:
        return np.minimum(np.maximum(actions, self.lower), self.upper)  # faster than np.clip

    def targets(self, limited_actions: Array) -> Array:
        targets = self.offset + self.scale * limited_actions
        return targets if self.target_bounds is None else targets.clip(*self.target_bounds)

    @property
    def remembers_targets(self) -> bool:
        return self.largest_change is not None or self.filter > 0

    @property
    def first_targets(self) -> Array:
        """From which a rate limit and a filter start."""
        return np.where(self.takes_velocity, 0.0, self.default_angles)

    def rate_limited(self, targets: Array, last: Array) -> Array:
        if self.largest_change is None:
            return targets
        return targets.clip(last - self.largest_change, last + self.largest_change)

    def filtered(self, targets: Array, last: Array) -> Array:
        return self.filter * last + (1 - self.filter) * targets

    def torques(self, targets: Array, angles: Array, rates: Array) -> Array:
        return self.kp * (targets - angles) + self.kd * (targets * self.takes_velocity - rates)


@dataclass(frozen=True)
class Controller:
    observation: ObservationSpec
    joints: JointControl


def joint_control_of(
    keys: schema.TaskFile, joints: Joints, default_angles: Array, substeps: int
) -> JointControl:
    """From a task file's [action] table."""
    action, names = keys.action, joints.names

    def per_joint(key: str, default: Array | float) -> Array:
        given = getattr(action, key)
        return (
            np.full(len(names), default) if given is None else each(given, names, f"action.{key}")
        )

    def bounds(prefix: str, limit: Array | float) -> tuple[Array, Array]:
        lower = np.maximum(per_joint(f"{prefix}lower", -np.inf), -limit)
        upper = np.minimum(per_joint(f"{prefix}upper", np.inf), limit)
        if (lower > upper).any():
            raise InputError(
                f"action.{prefix}lower is above action.{prefix}upper or action.limit for "
                f"{names[(lower > upper).argmax()]}. Give a range that is not empty."
            )
        return lower, upper

    lower, upper = bounds("", per_joint("limit", np.inf))
    has_target_bounds = action.target_lower is not None or action.target_upper is not None
    largest_change = per_joint("rate_limit", np.inf) / keys.control_hz
    return JointControl(
        names,
        default_angles=default_angles,
        takes_velocity=joints.takes_velocity,
        lower=lower,
        upper=upper,
        scale=per_joint("scale", 1.0),
        offset=per_joint("offset", np.where(joints.takes_velocity, 0.0, default_angles)),
        kp=joints.kp,
        kd=joints.kd,
        target_bounds=bounds("target_", np.inf) if has_target_bounds else None,
        largest_change=None if action.rate_limit is None else largest_change,
        filter=action.filter,
        filter_passes=_filter_passes(keys, substeps),
    )


def _filter_passes(keys: schema.TaskFile, substeps: int) -> int:
    hz = keys.action.filter_hz or keys.control_hz
    if keys.action.filter_hz and not keys.action.filter:
        raise InputError("action.filter_hz is the rate of action.filter. Give that too.")
    passes = max(1, round(hz / keys.control_hz))
    if abs(hz / keys.control_hz - passes) > 1e-4 * passes or substeps % passes:
        raise InputError(
            f"action.filter_hz is {hz:g}. It must be a multiple of control_hz that divides the "
            f"rate of the physics, {keys.control_hz * substeps:g}."
        )
    return passes


def observation_of(
    entries: list[schema.TermTable], history: schema.History, context: TermContext
) -> ObservationSpec:
    """From a task file's [[observation]] tables, and its [history]."""
    labels = words(entry.name or entry.term.rpartition(":")[2] for entry in entries)
    terms: list[Term] = []
    by_column: dict[str, list[float]] = {"scale": [], "clip": [], "noise": []}
    first_columns = []
    for i, (entry, label) in enumerate(zip(entries, labels, strict=True)):
        terms.append(term_of(entry, context, f"observation[{i}]"))
        first_columns.append(len(by_column["scale"]))
        for key, values in by_column.items():
            given, elements = getattr(entry, key), list(terms[i].elements)
            values.extend(each(given, elements, f"observation[{i}].{key}", f"elements in {label}"))
    names, ages, columns = list[str](), list[int](), list[int]()
    for i, age in _frames_in_order(entries, history):
        elements = list(terms[i].elements)
        if len(names) + len(elements) > MAX_SIZE:
            raise InputError(f"observation passes the limit of {MAX_SIZE:,} numbers.")
        frame = labels[i] if ages_of(entries[i], history) == [0] else f"{labels[i]}.t{-age or ''}"
        names += element_names(frame, elements)
        ages += [age] * len(elements)
        columns += range(first_columns[i], first_columns[i] + len(elements))
    return ObservationSpec(
        terms=tuple(terms),
        labels=labels,
        scale=np.array(by_column["scale"]),
        clip=np.array(by_column["clip"]),
        noise=np.array(by_column["noise"]),
        is_measured=np.array([term.is_measured for term in terms for _ in term.elements]),
        layout=HistoryLayout(np.array(ages), np.array(columns), history.starts_as_zeros),
        names=names,
    )


def ages_of(entry: schema.TermTable, history: schema.History) -> list[int]:
    """How many steps old each of the term's frames is, in their order."""
    if isinstance(entry.history, list):
        return entry.history
    return sorted(range(entry.history), reverse=not history.newest_first)


def _frames_in_order(
    entries: list[schema.TermTable], history: schema.History
) -> Iterator[tuple[int, int]]:
    """A term's number and an age, for each piece of the observation.

    With `whole_frames`, neighbouring terms that have the same ages are stacked together.
    """
    for ages, group in groupby(range(len(entries)), lambda i: ages_of(entries[i], history)):
        numbers = list(group)
        if len(set(ages)) < len(ages):
            raise InputError(f"observation[{numbers[0]}].history has an age twice. Give each once.")
        if history.whole_frames:
            yield from ((i, age) for age in ages for i in numbers)
        else:
            yield from ((i, age) for i in numbers for age in ages)

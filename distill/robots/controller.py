"""All that a robot computes around its network, as data: the observation and the joint targets.

It holds no state and knows no simulator. `envs/mujoco/robot.py` runs it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distill.arrays import Array, Flags
from distill.errors import InputError
from distill.maths.history import HistoryLayout
from distill.names import element_names, words
from distill.robots import schema
from distill.robots.joints import each
from distill.robots.terms import Term, TermContext, term_of
from distill.settings.schema import MAX_SIZE


@dataclass(frozen=True)
class ObservationSpec:
    """A frame has each term once, scaled and then clipped. `layout` picks from the last frames."""

    terms: tuple[Term, ...]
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
    def _clips(self) -> bool:
        return bool(np.isfinite(self.clip).any())


@dataclass(frozen=True)
class JointControl:
    """From actions to each joint's target and torque. Arrays follow the order of `names`."""

    names: list[str]
    default_angles: Array
    scale: Array
    limit: Array  # on the size of an action
    kp: Array
    kd: Array

    def limited(self, actions: Array) -> Array:
        return np.minimum(np.maximum(actions, -self.limit), self.limit)  # faster than np.clip

    def targets(self, limited_actions: Array) -> Array:
        return self.default_angles + self.scale * limited_actions

    def torques(self, targets: Array, angles: Array, rates: Array) -> Array:
        return self.kp * (targets - angles) - self.kd * rates


@dataclass(frozen=True)
class Controller:
    observation: ObservationSpec
    joints: JointControl


def observation_of(entries: list[schema.TermTable], context: TermContext) -> ObservationSpec:
    """From a task file's [[observation]] tables. Each term's frames lie together, oldest first."""
    labels = words(entry.name or entry.term.rpartition(":")[2] for entry in entries)
    terms: list[Term] = []
    by_column: dict[str, list[float]] = {"scale": [], "clip": [], "noise": []}
    names, ages, columns = list[str](), list[int](), list[int]()
    for i, (entry, label) in enumerate(zip(entries, labels, strict=True)):
        term = term_of(entry, context, f"observation[{i}]")
        elements, start = list(term.elements), len(by_column["scale"])
        for key, values in by_column.items():
            given = getattr(entry, key)
            values.extend(each(given, elements, f"observation[{i}].{key}", f"elements in {label}"))
        if len(names) + entry.history * len(elements) > MAX_SIZE:
            raise InputError(f"observation passes the limit of {MAX_SIZE:,} numbers.")
        for age in reversed(range(entry.history)):
            frame = label if entry.history == 1 else f"{label}.t{-age or ''}"
            names += element_names(frame, elements)
            ages += [age] * len(elements)
            columns += range(start, start + len(elements))
        terms.append(term)
    return ObservationSpec(
        terms=tuple(terms),
        scale=np.array(by_column["scale"]),
        clip=np.array(by_column["clip"]),
        noise=np.array(by_column["noise"]),
        is_measured=np.array([term.is_measured for term in terms for _ in term.elements]),
        layout=HistoryLayout(np.array(ages), np.array(columns)),
        names=names,
    )

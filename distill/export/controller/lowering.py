"""Lowering the description that the simulator runs to operations, for the elements in use."""

import re
from dataclasses import replace
from fractions import Fraction

import numpy as np

from distill.arrays import Array
from distill.export import operations as ops
from distill.export.controller import operations as control
from distill.export.controller.program import CASE, ControllerProgram, Field
from distill.export.controller.robot import Robot
from distill.export.controller.wording import CASE_MEANING, meaning_of, standard_meanings
from distill.export.interface import elements_of, offered_to
from distill.export.program import finite, one_if_equal
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.robots import terms

_LONGEST_PERIOD = 2**20  # of a clock's count, which a float32 must hold exactly
Operations = list[ops.Operation]


def lower_controller(
    robot: Robot, policy: NetworkPolicy, elements: tuple[int, ...]
) -> ControllerProgram:
    """`elements` are those of the observation that the network's entry point takes."""
    lowering = _Lowering(robot)
    before = lowering.observation(policy, elements)
    after = lowering.targets(policy)
    # A program still fills in the sensors that a search has found its student can do without.
    offered = _Lowering(robot)
    offered.frame(set(offered_to(policy)) & set(elements))
    unused = {name: replace(each, is_used=False) for name, each in offered.fields.items()}
    fields = list((unused | lowering.fields).values())
    return ControllerProgram(robot, fields, before, after, lowering.state_size)


class _Lowering:
    def __init__(self, robot: Robot) -> None:
        self.robot, self.spec, self.control = robot, robot.observation, robot.file.joint_control
        self.state_size = joints = len(self.control.names)  # the last action comes first
        sizes = (4, 3, 3, joints, joints)
        standard = zip(standard_meanings(robot).items(), sizes, strict=True)
        self.fields = {name: Field(name, size, meaning) for (name, meaning), size in standard}

    def frame(self, elements: set[int]) -> tuple[list[int], list[Operations]]:
        """The columns of a frame that these elements need, and each term's operations for them."""
        layout = self.spec.layout
        columns = sorted({int(layout.columns[i]) for i in elements if i < len(layout.ages)})
        return columns, [self._term(number, columns) for number in range(len(self.spec.terms))]

    def observation(self, policy: NetworkPolicy, elements: tuple[int, ...]) -> Operations:
        layout, observed = self.spec.layout, set(elements_of(policy))
        count = len(layout.ages)  # any later elements are the case
        wanted = {i: (int(layout.ages[i]), int(layout.columns[i])) for i in observed if i < count}
        columns, parts = self.frame(observed)
        held = [(0, column) for column in columns]  # the age and the column of each value
        if policy.cases:
            self.fields[CASE] = Field(CASE, len(policy.cases), CASE_MEANING)
            parts.append(self._read(CASE, np.arange(len(policy.cases))))
            wanted |= {count + i: (0, -1 - i) for i in range(len(policy.cases))}
            held += [wanted[count + i] for i in range(len(policy.cases))]
        operations: Operations = [control.Join([each for each in parts if each])]
        earlier = sorted({(n + 1, column) for age, column in wanted.values() for n in range(age)})
        places = {value: place for place, value in enumerate([*held, *earlier])}
        if earlier:
            newer = [places[age - 1, column] for age, column in earlier]
            first = None if layout.starts_as_zeros else [places[0, c] for _, c in earlier]
            operations.append(control.AppendEarlier(self._state(1 + len(earlier)), newer, first))
        # The network ignores the elements that it does not observe, so any value does for those.
        picks = [places[wanted[each]] if each in wanted else 0 for each in elements]
        return operations + _picked(np.array(picks), len(places))

    def targets(self, policy: NetworkPolicy) -> Operations:
        joints, order = self.control, self.robot.in_sdk_order
        assert isinstance(policy.actions, BoxActions)
        box, operations = policy.actions.space, Operations()
        if (box.low < finite(joints.lower)).any() or (box.high > finite(joints.upper)).any():
            operations += _clipped(joints.lower, joints.upper)
        operations.append(ops.RememberAction(0, [], is_float=True))
        operations += _scaled(joints.scale) + _shifted(joints.offset)
        if joints.target_bounds is not None:
            operations += _clipped(*joints.target_bounds)
        if joints.remembers_targets:
            most = np.full(1, np.inf) if joints.largest_change is None else joints.largest_change
            share = 1 - joints.filter**joints.filter_passes
            smooth = control.Smooth(self._state(len(order)), len(order), one_if_equal(most), share)
            operations += [
                *_shifted(-joints.first_targets),
                smooth,
                *_shifted(joints.first_targets),
            ]
        operations += _clipped(*self.robot.file.joints.target_limits.T)
        give = control.GiveTargets(joints.takes_velocity[order])
        return [*operations, *_picked(order, len(order)), give]

    def _term(self, number: int, needed: list[int]) -> Operations:
        """Those of the `needed` columns of a frame that are this term's."""
        span = self.spec.term_columns[number]
        columns = np.array([each for each in needed if each in span])
        if not len(columns):
            return []
        term, indices = terms.whole_of(self.spec.terms[number])
        indices, clip = np.array(indices)[columns - span.start], self.spec.clip[columns]
        offset, scale = (each[columns] for each in self.robot.offsets_and_scales)
        operations = self._source(term, number, indices) + _shifted(-offset) + _scaled(scale)
        is_within = (self._bound(term, indices) * np.abs(scale) <= clip).all()
        return operations if is_within else operations + _clipped(-clip, clip)

    def _source(self, term: terms.Term, number: int, indices: Array) -> Operations:
        size, places = len(term.elements), np.argsort(self.robot.in_sdk_order)
        match term:
            case terms.Quantity("gravity" | "euler_angles" as name):
                op = control.Gravity() if name == "gravity" else control.EulerAngles()
                return [*self._read_quaternion("quaternion"), op, *_picked(indices, 3)]
            case terms.Quantity("joint_positions" as name):
                return self._read(name, places[indices], self.control.default_angles[indices])
            case terms.Quantity("joint_velocities" as name):
                return self._read(name, places[indices])
            case terms.Quantity("last_action"):
                return [control.Recall(0, size), *_picked(indices, size)]
            case terms.Constant(values):
                return [control.Fixed(finite(values[indices]))]
            case terms.Clock():
                return self._waves(term, indices)
        field = self._field_for(term, number)
        if term.elements[0] == "w":
            return self._read_quaternion(field) + _picked(indices, size)
        is_height = isinstance(term, terms.HeightScan)
        return self._read(
            field, indices, np.full(1, self.robot.file.start_height if is_height else 0.0)
        )

    def _bound(self, term: terms.Term, indices: Array) -> Array | float:
        """On the size of its values, before they are scaled."""
        match term:
            case terms.Quantity("gravity") | terms.Clock(stopped=None):
                return 1.0
            case terms.Quantity("last_action"):
                return finite(np.maximum(-self.control.lower, self.control.upper))[indices]
        return ops.INVALID_FROM

    def _waves(self, clock: terms.Clock, indices: Array) -> Operations:
        turns = Fraction(clock.radians_per_step / (2 * np.pi) % 1)
        stride, period = turns.limit_denominator(_LONGEST_PERIOD).as_integer_ratio()
        leads, stopped = finite(clock.quarters[indices] / 4), None
        operations: Operations = []
        if clock.stopped is not None:
            operations, stopped = (
                self._read("command", np.arange(3)),
                finite(clock.stopped[indices]),
            )
        waves = control.Waves(self._state(1), stride, period, leads, stopped, clock.stops_below)
        return [*operations, waves]

    def _field_for(self, term: terms.Term, number: int) -> str:
        """A prefix keeps a user's name from being one of C's words, or one of the other fields."""
        if isinstance(term, terms.Quantity) and term.name in self.fields:
            return term.name
        name = self.spec.labels[number]
        match term:
            case terms.Quantity():
                name = term.name
            case terms.HeightScan():
                name = "height_scan"
            case terms.Sensor():
                for field in self.fields.values():
                    known = None if field.term is None else self.spec.terms[field.term]
                    other = known and terms.whole_of(known)[0]
                    if isinstance(other, terms.Sensor) and other == term:
                        return field.name
                name = f"sensor_{term.name}"
            case _:
                name = f"term_{name}"
        name = re.sub(r"[^A-Za-z0-9]+", "_", name).rstrip("_")
        while name in self.fields:
            name += f"_{number}"
        self.fields[name] = Field(name, len(term.elements), meaning_of(term, self.robot), number)
        return name

    def _read(self, name: str, indices: Array, neutral: Array | None = None) -> Operations:
        """`neutral` takes the place of an invalid reading."""
        read, fallback = (
            self._whole(name),
            one_if_equal(np.zeros(1) if neutral is None else neutral),
        )
        return [read, *_picked(indices, read.size), ops.ReplaceInvalid(fallback)]

    def _read_quaternion(self, name: str) -> Operations:
        return [self._whole(name), control.LevelIfInvalid()]

    def _whole(self, name: str) -> control.Read:
        self.fields[name] = field = replace(self.fields[name], is_used=True)
        return control.Read(name, field.size)

    def _state(self, size: int) -> int:
        self.state_size += size
        return self.state_size - size


def _picked(indices: Array, size: int) -> Operations:
    return [] if indices.tolist() == list(range(size)) else [ops.Pick(indices.tolist())]


def _shifted(values: Array) -> Operations:
    return [ops.Add(one_if_equal(values))] if values.any() else []


def _scaled(values: Array) -> Operations:
    return [ops.Multiply(one_if_equal(values))] if (values != 1).any() else []


def _clipped(low: Array, high: Array) -> Operations:
    is_bounded = np.isfinite([low, high]).any()
    return [ops.Clip(one_if_equal(low), one_if_equal(high))] if is_bounded else []

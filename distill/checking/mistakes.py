"""The usual mistakes in a task file. Each function gives the files that would mend one kind."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from distill.checking.joint_orders import joint_depths, usual_orders
from distill.robots.controller import ages_of
from distill.robots.schema import USUAL_ARMATURE, History, TaskFile, TermTable
from distill.robots.start import keyframes
from distill.robots.task_file import RobotFile

_SCALES = (1.0, 2.0, 0.5, 0.25, 0.2, 0.1, 0.05)
_COMMAND_SCALES = ([2.0, 2.0, 0.25], [2.0, 2.0, 1.0], 1.0, 2.0, 0.5)
_ACTION_SCALES, _ACTION_FACTORS = (1.0, 0.5, 0.25, 0.1), (0.25, 0.5, 2.0, 4.0)
_SCALED_TERMS = ("linear_velocity", "angular_velocity", "joint_velocities", "sensor")
_SETS_OF_SCALES: dict[str, dict[str, Any]] = {
    "no scales": {},
    "legged_gym's scales": {
        "linear_velocity": 2.0,
        "angular_velocity": 0.25,
        "joint_velocities": 0.05,
        "command": [2.0, 2.0, 0.25],
    },
    "robot_lab's scales": {
        "linear_velocity": 2.0,
        "angular_velocity": 0.25,
        "joint_velocities": 0.05,
    },
    "Unitree's scales": {"angular_velocity": 0.2, "joint_velocities": 0.05},
}
_RATES = (50.0, 100.0, 25.0, 40.0, 200.0)
_CLOCK_RATES = (1.0, 1.25, 1.5, 2.0, 2.5)
_MOST_REORDERED_TERMS = 12  # the number of orders grows with its square
_NAMES_OF_JOINTS = ("joints", "velocity_joints")


class Mend(NamedTuple):
    words: str  # what was wrong, or what is right
    keys: TaskFile


Mends = Iterator[Mend]


def joint_order(file: RobotFile) -> Mends:
    keys, names = file.keys, file.joints.names
    for order, words in usual_orders(file).items():
        if list(order) != names:
            words = f"the policy's joints are in {words}"
            yield Mend(words, in_order(file, list(order)))
            renamed = _with_action(keys, joints=list(order))
            yield Mend(f"{words}, as the lists of their values already were", renamed)


def in_order(file: RobotFile, order: list[str]) -> TaskFile:
    """The file's joints in another order, in which each keeps its own values."""
    keys, indices = file.keys, [file.joints.names.index(name) for name in order]
    return _reordered(_with_action(keys, joints=order), indices, _per_joint_keys(keys))


def gains_order(file: RobotFile) -> Mends:
    yield from _lists_in_other_orders(file, "the gains", ["kp", "kd"])
    yield from _lists_in_other_orders(file, "the actions' scales", ["scale"])
    yield from _lists_in_other_orders(file, "the lists of the joints", _per_joint_keys(file.keys))


def default_pose(file: RobotFile) -> Mends:
    keys, start, angles = file.keys, file.keys.start, file.joint_control.default_angles
    yield from _lists_in_other_orders(file, "the default angles", ["angles"])
    for name in keyframes(file.model):
        mended = replace(keys, start=replace(start, angles=None, keyframe=name))
        yield Mend(f"the default angles are those of the keyframe {name}", mended)
    for words, values in {"all 0": 0.0, "of the other sign": (0.0 - angles).tolist()}.items():
        mended = replace(keys, start=replace(start, angles=values, keyframe=None))
        yield Mend(f"the default angles are {words}", mended)
    yield Mend(
        "the robot must start on the ground", replace(keys, start=replace(start, on_ground=True))
    )


def term_order(file: RobotFile) -> Mends:
    keys, terms = file.keys, file.keys.observation
    labels = [term.name or term.term for term in terms]
    places = range(min(len(terms), _MOST_REORDERED_TERMS))
    for i, j in combinations(places, 2):
        swapped = list(terms)
        swapped[i], swapped[j] = terms[j], terms[i]
        yield Mend(f"{labels[i]} and {labels[j]} change places", replace(keys, observation=swapped))
    for i, j in product(places, places):
        moved = list(terms)
        moved.insert(j, moved.pop(i))
        where = "before" if j < i else "after"
        yield Mend(f"{labels[i]} comes {where} {labels[j]}", replace(keys, observation=moved))
    for i, term in enumerate(terms):
        if term.term == "clock":
            stops: dict[str, float | None] = {"stopped": None, "stops_below": None}
            if term.stopped is None:
                stops = {"stopped": 0.0, "stops_below": 0.1}
            words = "never stops" if term.stopped is not None else "gives 0 while the robot stands"
            yield Mend(f"the clock {words}", _with_term(keys, i, **stops))
            waves = list(reversed(term.waves or ["sin", "cos"]))
            yield Mend(f"the clock gives {', '.join(waves)}", _with_term(keys, i, waves=waves))


def history_layout(file: RobotFile) -> Mends:
    keys = file.keys
    ages = [ages_of(term, keys.history) for term in keys.observation]
    if max(map(len, ages)) == 1:
        return
    # Its start matters only in the first steps, so play could not confirm a change beside another.
    other_start = replace(keys.history, starts_as_zeros=not keys.history.starts_as_zeros)
    first = "zeros" if other_start.starts_as_zeros else "its first frame"
    for whole_frames, newest_first in product((False, True), repeat=2):
        terms = [
            replace(term, history=sorted(own, reverse=not newest_first))
            if isinstance(term.history, list)
            else term
            for term, own in zip(keys.observation, ages, strict=True)
        ]
        has_counts = any(isinstance(term.history, int) and term.history > 1 for term in terms)
        history = History(whole_frames, newest_first and has_counts, keys.history.starts_as_zeros)
        words = (
            f"the history is {'of whole frames' if whole_frames else 'term by term'}, "
            f"{'newest' if newest_first else 'oldest'} first"
        )
        yield Mend(words, replace(keys, observation=terms, history=history))
    yield Mend(f"the history starts as {first}", replace(keys, history=other_start))


def scales(file: RobotFile) -> Mends:
    keys = file.keys
    for i, term in enumerate(keys.observation):
        for scale in _other_scales(term):
            yield _rescaled(keys, i, scale)
    for words, by_term in _SETS_OF_SCALES.items():
        yield Mend(f"the observation has {words}", _with_scales(keys, by_term))
    for scale in _ACTION_SCALES:
        yield Mend(f"action.scale is {scale:g}", _with_action(keys, scale=scale))
        if len(file.feet.bodies) == 4:  # many quadrupeds halve that of each leg's first joint
            halved = [scale / 2 if depth == 1 else scale for depth in joint_depths(file)]
            words = f"action.scale is {scale:g}, and half of that for each leg's first joint"
            yield Mend(words, _with_action(keys, scale=halved))
    for factor in _ACTION_FACTORS:
        multiplied = np.multiply(keys.action.scale, factor).tolist()
        yield Mend(
            f"action.scale is {factor:g} times as large", _with_action(keys, scale=multiplied)
        )


def command_scale(file: RobotFile, gains: Sequence[float | None]) -> Mends:
    """For a robot that walks at the wrong speeds: the usual scales that would best undo that."""
    usual = np.array([*_SCALES, 1.5, 4.0])
    for i, term in enumerate(file.keys.observation):
        if term.term == "command" and term.elements is None:
            now = np.broadcast_to(term.scale, 3)
            wanted = [scale / (gain or 1) for scale, gain in zip(now, gains, strict=True)]
            scale = [
                math.copysign(usual[np.abs(np.log(usual / (abs(x) or 1))).argmin()], x)
                for x in wanted
            ]
            yield _rescaled(file.keys, i, scale)


def control_rate(file: RobotFile) -> Mends:
    keys, timestep = file.keys, file.model.opt.timestep
    for hz in _RATES:
        steps = 1 / hz / timestep
        finer = keys.timestep if abs(steps - round(steps)) < 1e-6 else 1 / hz / math.ceil(steps)
        yield Mend(f"the policy runs at {hz:g} Hz", replace(keys, control_hz=hz, timestep=finer))
    for i, term in enumerate(keys.observation):
        if term.hz:
            for hz in _CLOCK_RATES:
                yield Mend(f"the clock runs at {hz:g} Hz", _with_term(keys, i, hz=hz))


def clips(file: RobotFile) -> Mends:
    keys = file.keys
    for limit in (1.0, 5.0):
        yield Mend(f"actions are clipped to ±{limit:g}", _with_action(keys, limit=limit))
    yield Mend(
        "actions are not clipped", _with_action(keys, limit=math.inf, lower=None, upper=None)
    )
    control, (lowest, highest) = file.joint_control, file.model.jnt_range[file.joints.ids].T
    if file.model.jnt_limited[file.joints.ids].all() and (control.scale > 0).all():
        lower, upper = ((np.array([lowest, highest]) - control.offset) / control.scale).round(3)
        mended = _with_action(keys, lower=lower.tolist(), upper=upper.tolist())
        yield Mend("actions are clipped to the joints' ranges", mended)
    for clip in (5.0, math.inf):
        terms = [replace(term, clip=clip) for term in keys.observation]
        words = "not clipped" if clip == math.inf else f"clipped to ±{clip:g}"
        yield Mend(f"the observation is {words}", replace(keys, observation=terms))


def armature(file: RobotFile) -> Mends:
    keys = file.keys
    if not file.model.dof_armature[file.joints.dofs].all():
        for inertia in (USUAL_ARMATURE, 5 * USUAL_ARMATURE):
            yield Mend("the motors need armature", _with_action(keys, armature=inertia))
    shorter = file.model.opt.timestep / 2
    yield Mend(f"the physics needs a timestep of {shorter:g} s", replace(keys, timestep=shorter))


KINDS: dict[str, Callable[[RobotFile], Mends]] = {
    "the order of the joints": joint_order,
    "the order of the gains": gains_order,
    "the layout of the history": history_layout,
    "the default pose": default_pose,
    "armature": armature,
    "clips": clips,
    "the control rate": control_rate,
    "scales": scales,
    "the order of the terms": term_order,
}


def has_usual_scales(keys: TaskFile) -> bool:
    """Whether its observation is scaled just as by one of the well-known training tools."""
    return any(_with_scales(keys, by_term) == keys for by_term in _SETS_OF_SCALES.values())


def _with_scales(keys: TaskFile, by_term: dict[str, Any]) -> TaskFile:
    terms = [
        replace(term, scale=by_term.get(term.term, 1.0))
        if term.term in (*_SCALED_TERMS, "command")
        else term
        for term in keys.observation
    ]
    return replace(keys, observation=terms)


def _other_scales(term: TermTable) -> Sequence[float | list[float]]:
    if term.term == "command":
        return _COMMAND_SCALES if term.elements is None else _SCALES
    if term.term in _SCALED_TERMS:
        return _SCALES
    if term.term == "gravity":  # some policies take the direction up
        return [1.0, -1.0]
    return [] if term.scale == 1 else [1.0]


def _rescaled(keys: TaskFile, number: int, scale: float | list[float]) -> Mend:
    term, factors = keys.observation[number], ", ".join(f"{x:g}" for x in np.ravel(scale))
    words = f"the scale of {term.name or term.term} is {factors}"
    return Mend(words, _with_term(keys, number, scale=scale))


def _per_joint_keys(keys: TaskFile) -> list[str]:
    lists = [key for key, value in asdict(keys.action).items() if isinstance(value, list)]
    return ["angles", *(key for key in lists if key not in _NAMES_OF_JOINTS)]


def _lists_in_other_orders(file: RobotFile, what: str, which: list[str]) -> Mends:
    names = file.joints.names
    for order, words in usual_orders(file).items():
        indices = [order.index(name) for name in names]
        yield Mend(f"{what} were given in {words}", _reordered(file.keys, indices, which))
        inverse = np.argsort(indices).tolist()
        yield Mend(
            f"{what} were reordered as if from {words}", _reordered(file.keys, inverse, which)
        )


def _reordered(keys: TaskFile, indices: list[int], which: list[str]) -> TaskFile:
    """`which` are keys of [action], or "angles"."""
    for key in which:
        values = keys.start.angles if key == "angles" else getattr(keys.action, key)
        if isinstance(values, list):
            moved = [values[i] for i in indices]
            if key == "angles":
                keys = replace(keys, start=replace(keys.start, angles=moved))
            else:
                keys = _with_action(keys, **{key: moved})
    return keys


def _with_action(keys: TaskFile, **changes: Any) -> TaskFile:
    return replace(keys, action=replace(keys.action, **changes))


def _with_term(keys: TaskFile, number: int, **changes: Any) -> TaskFile:
    terms = list(keys.observation)
    terms[number] = replace(terms[number], **changes)
    return replace(keys, observation=terms)

"""What a firmware engineer is told of a robot's sensors and of its network's inputs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from distill.arrays import Array
from distill.export.controller.robot import Robot
from distill.robots import terms

CASE_MEANING = "1 for the case that the robot is in, and 0 for the others"
_QUANTITIES = {
    "angular_velocity": "of the base, about its own x, y and z",
    "linear_velocity": "of the base, along its own x, y and z",
    "gravity": "the unit vector that points down, in the base's frame: (0, 0, -1) when upright",
    "euler_angles": "of the base: turns about x, then about the world's y and z",
    "joint_positions": "each joint's angle, as the model measures it",
    "joint_velocities": "each joint's velocity",
    "last_action": "the action of the step before; 0 at the start",
}
_MEASURES = {
    "gyro": "which is the angular velocity in its own frame",
    "velocimeter": "which is the linear velocity in its own frame",
    "accelerometer": "which is the acceleration in its own frame, with +9.81 upwards at rest",
    "framequat": "which is the orientation in the world's frame",
    "framepos": "which is the position in the world's frame",
    "framelinvel": "which is the linear velocity in the world's frame",
    "frameangvel": "which is the angular velocity in the world's frame",
    **{f"frame{each}axis": f"which is its {each} axis in the world's frame" for each in "xyz"},
}


class Element(NamedTuple):
    """One of the network's inputs: clip((a raw reading − offset) × scale, ±clip)."""

    name: str
    offset: float
    scale: float
    clip: float


def standard_meanings(robot: Robot) -> dict[str, str]:
    """Of the fields that every controller has, in their order."""
    return {
        "quaternion": "w, x, y, z: turns the base's frame into the world's, whose z is up",
        "angular_velocity": _QUANTITIES["angular_velocity"],
        "command": _command(robot),
        "joint_positions": _QUANTITIES["joint_positions"],
        "joint_velocities": _QUANTITIES["joint_velocities"],
    }


def meaning_of(term: terms.Term, robot: Robot) -> str:
    """Of a whole term's raw reading."""
    match term:
        case terms.Quantity(name):
            return _command(robot) if name == "command" else _QUANTITIES[name]
        case terms.Sensor(name, elements):
            return f"{', '.join(elements)} of {_sensor(robot.file.model, name)}"
        case terms.Constant(values):
            return f"always {_numbers(values)}"
        case terms.Clock():
            return _clock(term, robot)
        case terms.HeightScan(points):
            (back, right), (front, left) = points[0], points[-1]
            columns = int((points[:, 1] == right).sum())
            return (
                "the base's height over the ground, at the points of a level grid that turns with "
                f"it: {len(points) // columns} rows from y = {right:.6g} to {left:.6g}, each of "
                f"{columns} points from x = {back:.6g} to {front:.6g}"
            )
    assert isinstance(term, terms.UserTerm)
    return (
        f"what the task file's {term.function.name.rpartition('/')[2]} gives: compute it yourself"
    )


def term_meanings(robot: Robot, elements: tuple[int, ...]) -> dict[str, str]:
    """By label, for the terms that these elements of the observation come from."""
    spec = robot.observation
    columns = {int(spec.layout.columns[i]) for i in elements if i < len(spec.names)}
    return {
        label: meaning_of(terms.whole_of(term)[0], robot)
        for label, term, span in zip(spec.labels, spec.terms, spec.term_columns, strict=True)
        if columns.intersection(span)
    }


def elements_in(robot: Robot, elements: tuple[int, ...]) -> list[Element]:
    spec, (offsets, scales), found = robot.observation, robot.offsets_and_scales, []
    for i in elements:
        if i < len(spec.names):
            column = spec.layout.columns[i]
            found.append(Element(spec.names[i], offsets[column], scales[column], spec.clip[column]))
        else:
            found.append(Element(f"case {i - len(spec.names)}", 0, 1, np.inf))
    return found


def limits_in_turn(robot: Robot) -> Iterator[str]:
    """Sentences on what else lies between an action and its target. Lists follow the action."""
    control, file = robot.file.joint_control, robot.file
    if np.isfinite([control.lower, control.upper]).any():
        yield f"The action is already within {_bounds(control.lower, control.upper)}."
    if control.target_bounds is not None:
        yield f"Then clip the target to {_bounds(*control.target_bounds)}."
    if control.largest_change is not None:
        yield f"Then let it differ from the last target by at most {_each(control.largest_change)}."
    if control.filter:
        hz = control.filter_passes * file.keys.control_hz
        yield (
            f"Then filter it, {hz:g} times a second: {control.filter:.7g} * the last target + "
            f"{1 - control.filter:.7g} * this one."
        )
    if control.remembers_targets:
        yield "At the start, the last target is the default position, or a velocity of 0."
    if np.isfinite(file.joints.target_limits).any():
        yield f"Last, the model's servos clip it to {_bounds(*file.joints.target_limits.T)}."


def _bounds(low: Array, high: Array) -> str:
    return f"the range from {_each(low)} to {_each(high)}"


def _each(values: Array) -> str:
    return _numbers(values[:1]) if (values == values[0]).all() else f"[{_numbers(values)}]"


def _command(robot: Robot) -> str:
    x, y, yaw = (f"{low:g} to {high:g}" for low, high in robot.file.commands.T)
    return (
        f"the wanted velocity along the base's x ({x} in training), along its y ({y}), and about "
        f"its z ({yaw})"
    )


def _sensor(model: Any, name: str) -> str:
    sensor = model.sensor(name)
    kind = mujoco.mjtSensor(sensor.type[0]).name.removeprefix("mjSENS_").lower()
    words = f"the model's <{kind}> sensor {name}, {_MEASURES.get(kind, 'as MuJoCo defines that')}"
    if sensor.objid[0] >= 0:
        words += f", for {_part(model, sensor.objtype[0], sensor.objid[0])}"
    if sensor.refid[0] >= 0:
        reference = _part(model, sensor.reftype[0], sensor.refid[0])
        words += f". In place of the world's frame it uses {reference}"
    return words


def _part(model: Any, kind: int, number: int) -> str:
    words = f"the {mujoco.mju_type2Str(kind)} {mujoco.mj_id2name(model, kind, number) or number}"
    if kind != mujoco.mjtObj.mjOBJ_SITE:
        return words
    site = model.site(number)
    return (
        f"{words} (on the body {model.body(site.bodyid[0]).name}, at {_numbers(site.pos)}, with "
        f"the quaternion {_numbers(site.quat)})"
    )


def _clock(clock: terms.Clock, robot: Robot) -> str:
    hz = clock.radians_per_step / (2 * np.pi) * robot.file.keys.control_hz
    words = f"waves of {hz:.7g} Hz, whose phase is 0 at the first step"
    if clock.stopped is None:
        return words
    return (
        f"{words}; but {_numbers(clock.stopped)} while the command's norm is "
        f"{clock.stops_below:g} or less"
    )


def _numbers(values: Array) -> str:
    return ", ".join(f"{each:.7g}" for each in values)

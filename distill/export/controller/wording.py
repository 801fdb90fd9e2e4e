"""What a firmware engineer is told of a robot's sensors and of its network's inputs."""

from typing import NamedTuple

import numpy as np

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
            return f"the model's sensor {name}, as MuJoCo gives it: {', '.join(elements)}"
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


def _command(robot: Robot) -> str:
    x, y, yaw = (f"{low:g} to {high:g}" for low, high in robot.file.commands.T)
    return (
        f"the wanted velocity along the base's x ({x} in training), along its y ({y}), and about "
        f"its z ({yaw})"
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


def _numbers(values: np.ndarray) -> str:
    return ", ".join(f"{each:.7g}" for each in values)

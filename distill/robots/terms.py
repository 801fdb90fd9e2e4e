"""The terms of a robot's observation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from distill import user_code
from distill.arrays import Array
from distill.errors import InputError
from distill.names import element_names, words
from distill.robots.joints import each
from distill.robots.schema import Term, unknown
from distill.settings.schema import MAX_SIZE

Reader = Callable[[Any], Array]  # from the robot's task to [copies, elements]

_XYZ = ["x", "y", "z"]
# These are attributes of the task. None stands for the joints' names.
_ATTRIBUTES = {
    **dict.fromkeys(("linear_velocity", "angular_velocity", "gravity"), _XYZ),
    **dict.fromkeys(("joint_positions", "joint_velocities", "last_action"), None),
    "command": ["x", "y", "yaw"],
}
_COMPUTED = ("last_action", "command", "clock")  # by the controller, and so free of noise
_TERMS = ["sensor", *_ATTRIBUTES, "clock"]


class Observation:
    """One frame has each term once. The observation picks its elements from the last frames."""

    def __init__(self, terms: list[Term], robot: Any) -> None:
        labels = words(term.name or term.term.rpartition(":")[2] for term in terms)
        self.depth, self.readers = max(term.history for term in terms), list[Reader]()
        self.names, columns, picks = list[str](), list[Array](), list[tuple[int, int]]()
        for i, (term, label) in enumerate(zip(terms, labels, strict=True)):
            reader, elements = _resolve(term, robot, f"observation[{i}]")
            self.readers.append(reader)
            keys, start = ("scale", "clip", "noise"), sum(map(len, columns))
            what = f"elements in {label}"
            values = [each(getattr(term, k), elements, f"observation[{i}].{k}", what) for k in keys]
            columns.append(np.transpose([*values, [term.term not in _COMPUTED] * len(elements)]))
            if len(picks) + term.history * len(elements) > MAX_SIZE:
                raise InputError(f"observation passes the limit of {MAX_SIZE:,} numbers.")
            for age in reversed(range(term.history)):
                frame = label if term.history == 1 else f"{label}.t{-age or ''}"
                self.names += element_names(frame, elements)
                picks += [(self.depth - 1 - age, start + n) for n in range(len(elements))]
        self.scale, self.clip, self.noise, measured = np.vstack(columns).T.copy()
        self.is_measured = measured > 0
        self.frames, self.columns = np.transpose(picks)
        self._clips = bool(np.isfinite(self.clip).any())

    def frame(self, robot: Any) -> Array:
        values = np.concatenate([read(robot) for read in self.readers], axis=1) * self.scale
        return values.clip(-self.clip, self.clip) if self._clips else values


@dataclass(frozen=True)
class UserFunction:
    """A term or a reward that the task file names as file.py:function."""

    name: str
    function: Callable[[Any], Any]

    def __call__(self, robot: Any) -> Array:
        values = np.asarray(result := self.function(robot))
        if values.shape[:1] != (robot.count,) or values.dtype.kind not in "biuf":
            raise InputError(
                f"{self.name} returned a {type(result).__name__} of the shape {values.shape}. It "
                f"must give a row of numbers, or one number, for each of the {robot.count} copies."
            )
        return values.reshape(robot.count, -1).astype(float)


def _resolve(term: Term, robot: Any, key: str) -> tuple[Reader, list[str]]:
    """How to read a term, and its elements' names."""
    if term.term != "clock" and (term.hz or term.waves):
        raise InputError(f"{key}: hz and waves are for the term clock. Leave them out.")
    if term.term in _ATTRIBUTES:
        return lambda robot: getattr(robot, term.term), _ATTRIBUTES[term.term] or robot.joint_names
    if term.term == "sensor":
        return _sensor(term, robot, key)
    if term.term == "clock":
        return _clock(term, robot.dt, key)
    if not user_code.is_code_reference(term.term):
        if term.term in robot.file.sensors:
            raise InputError(f'{key}: write a sensor as term = "sensor", name = "{term.term}".')
        if term.term.endswith(".py"):
            raise InputError(f"{key}.term: name the function too, as in {term.term}:function.")
        raise unknown(f"{key}.term", "term", term.term, _TERMS)
    function = robot.file.function(term.term, f"{key}.term")
    return function, [str(i) for i in range(function(robot).shape[1])]


def _sensor(term: Term, robot: Any, key: str) -> tuple[Reader, list[str]]:
    if term.name is None:
        raise InputError(f"{key}.name is missing. Give the sensor's name in the model.")
    if term.name not in robot.file.sensors:
        raise unknown(f"{key}.name", "sensor", term.name, robot.file.sensors)
    sensor = robot.model.sensor(term.name)
    start, size = int(sensor.adr[0]), int(sensor.dim[0])
    is_quaternion = sensor.datatype[0] == mujoco.mjtDataType.mjDATATYPE_QUATERNION
    elements = ["w", *_XYZ] if is_quaternion else _XYZ if size == 3 else map(str, range(size))
    values = robot.sim.sensordata[:, start : start + size]
    return lambda robot: values, list(elements)


def _clock(term: Term, dt: float, key: str) -> tuple[Reader, list[str]]:
    if term.hz is None:
        raise InputError(f"{key}.hz is missing. A clock needs its frequency.")
    waves, step = term.waves or ["sin", "cos"], 2 * np.pi * term.hz * dt
    quarters = np.array([["sin", "cos", "-sin", "-cos"].index(wave) for wave in waves])
    return lambda robot: np.sin(step * robot.elapsed[:, None] + np.pi / 2 * quarters), list(waves)

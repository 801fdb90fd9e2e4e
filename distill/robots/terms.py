"""What a robot's observation can read. A term is data: its parameters, and its elements' names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import mujoco
import numpy as np

from distill import user_code
from distill.arrays import Array
from distill.errors import InputError
from distill.robots import schema
from distill.robots.schema import Wave, unknown

_XYZ = ("x", "y", "z")
_WAVES = ("sin", "cos", "-sin", "-cos")  # each is a quarter turn ahead of the one before


class Term(Protocol):
    @property
    def elements(self) -> tuple[str, ...]: ...

    @property
    def is_measured(self) -> bool:
        """False if the controller computes it, so that it has no sensor's noise."""

    def read(self, robot: Any) -> Array:
        """[copies, elements], from a simulated robot."""


@dataclass(frozen=True)
class Quantity:
    """One of the robot's own attributes, such as `gravity`."""

    name: str
    elements: tuple[str, ...]
    is_measured: bool = True

    def read(self, robot: Any) -> Array:
        return getattr(robot, self.name)


@dataclass(frozen=True)
class Sensor:
    """A sensor of the MuJoCo model."""

    name: str
    elements: tuple[str, ...]
    address: int  # in `sensordata`
    is_measured = True

    def read(self, robot: Any) -> Array:
        return robot.sensordata[:, self.address : self.address + len(self.elements)]


@dataclass(frozen=True)
class Clock:
    """Sines and cosines of a phase that starts at 0 with each episode."""

    radians_per_step: float
    elements: tuple[Wave, ...]
    is_measured = False

    def read(self, robot: Any) -> Array:
        quarters = np.array([_WAVES.index(wave) for wave in self.elements])
        return np.sin(self.radians_per_step * robot.elapsed[:, None] + np.pi / 2 * quarters)


@dataclass(frozen=True)
class UserFunction:
    """A function that the task file names as file.py:function, for a term or a reward."""

    name: str
    function: Callable[[Any], Any]

    def __call__(self, robot: Any) -> Array:
        result = self.function(robot)
        values = np.asarray(result)
        if values.shape[:1] != (robot.count,) or values.dtype.kind not in "biuf":
            raise InputError(
                f"{self.name} returned a {type(result).__name__} of the shape {values.shape}. It "
                f"must give a row of numbers, or one number, for each of the {robot.count} copies."
            )
        return values.reshape(robot.count, -1).astype(float)


@dataclass(frozen=True)
class UserTerm:
    function: UserFunction
    elements: tuple[str, ...]
    is_measured = True

    @classmethod
    def tried_on(cls, robot: Any, function: UserFunction) -> "UserTerm":
        """Only calling the function tells how many elements it gives."""
        return cls(function, tuple(map(str, range(function(robot).shape[1]))))

    def read(self, robot: Any) -> Array:
        return self.function(robot)


@dataclass(frozen=True)
class TermContext:
    """What a task file's terms refer to."""

    model: Any
    sensors: list[str]  # those of the model that have names
    joints: tuple[str, ...]
    dt: float
    user_term: Callable[[str, str], UserTerm]  # from a function's name, and the key that gives it


def term_of(entry: schema.TermTable, context: TermContext, key: str) -> Term:
    """The term of one [[observation]] table. `key` names that table in a refusal."""
    name, quantities = entry.term, _quantities(context.joints)
    if name != "clock" and (entry.hz or entry.waves):
        raise InputError(f"{key}: hz and waves are for the term clock. Leave them out.")
    if name in quantities:
        return quantities[name]
    if name in _WITH_PARAMETERS:
        return _WITH_PARAMETERS[name](entry, context, key)
    if user_code.is_code_reference(name):
        return context.user_term(name, f"{key}.term")
    if name in context.sensors:
        raise InputError(f'{key}: write a sensor as term = "sensor", name = "{name}".')
    if name.endswith(".py"):
        raise InputError(f"{key}.term: name the function too, as in {name}:function.")
    raise unknown(f"{key}.term", "term", name, [*quantities, *_WITH_PARAMETERS])


def _quantities(joints: tuple[str, ...]) -> dict[str, Quantity]:
    quantities = (
        Quantity("linear_velocity", _XYZ),
        Quantity("angular_velocity", _XYZ),
        Quantity("gravity", _XYZ),
        Quantity("joint_positions", joints),
        Quantity("joint_velocities", joints),
        Quantity("last_action", joints, is_measured=False),
        Quantity("command", ("x", "y", "yaw"), is_measured=False),
    )
    return {each.name: each for each in quantities}


def _sensor(entry: schema.TermTable, context: TermContext, key: str) -> Sensor:
    if entry.name is None:
        raise InputError(f"{key}.name is missing. Give the sensor's name in the model.")
    if entry.name not in context.sensors:
        raise unknown(f"{key}.name", "sensor", entry.name, context.sensors)
    sensor = context.model.sensor(entry.name)
    elements: tuple[str, ...] = tuple(map(str, range(sensor.dim[0])))
    if sensor.datatype[0] == mujoco.mjtDataType.mjDATATYPE_QUATERNION:
        elements = ("w", *_XYZ)
    elif len(elements) == 3:
        elements = _XYZ
    return Sensor(entry.name, elements, int(sensor.adr[0]))


def _clock(entry: schema.TermTable, context: TermContext, key: str) -> Clock:
    if entry.hz is None:
        raise InputError(f"{key}.hz is missing. A clock needs its frequency.")
    return Clock(2 * np.pi * entry.hz * context.dt, tuple(entry.waves or ("sin", "cos")))


_WITH_PARAMETERS: dict[str, Callable[[schema.TermTable, TermContext, str], Term]] = {
    "sensor": _sensor,
    "clock": _clock,
}

"""What a robot's observation can read. A term is data: its parameters, and its elements' names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import mujoco
import numpy as np

from distill import user_code
from distill.arrays import Array
from distill.errors import InputError
from distill.names import words
from distill.robots import schema
from distill.robots.schema import Wave, each, unknown

_MOST_SCANNED = 16_384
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
    stopped: Array | None = None  # what it gives while the command's norm is `stops_below` or less
    stops_below: float = 0.0
    is_measured = False

    @property
    def quarters(self) -> Array:
        """How many quarter turns each wave is ahead of the sine."""
        return np.array([_WAVES.index(wave) for wave in self.elements])

    def read(self, robot: Any) -> Array:
        values = np.sin(self.radians_per_step * robot.elapsed[:, None] + np.pi / 2 * self.quarters)
        if self.stopped is not None:
            values[np.linalg.norm(robot.command, axis=1) <= self.stops_below] = self.stopped
        return values


@dataclass(frozen=True)
class Constant:
    values: Array
    elements: tuple[str, ...]
    is_measured = False

    def read(self, robot: Any) -> Array:
        return np.broadcast_to(self.values, (robot.count, len(self.values)))


@dataclass(frozen=True)
class HeightScan:
    """The base's height over the ground, less `offset`, on a level grid that turns with it."""

    points: Array  # [elements, 2], ahead of the base and to its left
    offset: float
    is_measured = True

    @property
    def elements(self) -> tuple[str, ...]:
        return tuple(map(str, range(len(self.points))))

    def read(self, robot: Any) -> Array:
        return robot.heights_over_ground(self.points) - self.offset


@dataclass(frozen=True)
class Part:
    """Some of a term's elements, in any order."""

    whole: Term
    indices: list[int]

    @property
    def elements(self) -> tuple[str, ...]:
        return tuple(self.whole.elements[i] for i in self.indices)

    @property
    def is_measured(self) -> bool:
        return self.whole.is_measured

    def read(self, robot: Any) -> Array:
        return self.whole.read(robot)[:, self.indices]


def whole_of(term: Term) -> tuple[Term, list[int]]:
    """The term that this is a part of, or else itself; and the indices of its elements there."""
    if isinstance(term, Part):
        return term.whole, term.indices
    return term, list(range(len(term.elements)))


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
    for owner, parameters in _PARAMETERS.items():
        for parameter in parameters:
            if entry.term != owner and getattr(entry, parameter) is not None:
                raise InputError(f"{key}: {parameter} is for the term {owner}. Leave it out.")
    term = _whole_term(entry, context, key)
    if entry.elements is None:
        return term
    picked = words(entry.elements)
    for element in picked:
        if element not in term.elements:
            raise unknown(f"{key}.elements", "element", element, list(term.elements))
    return Part(term, [term.elements.index(element) for element in picked])


def _whole_term(entry: schema.TermTable, context: TermContext, key: str) -> Term:
    name, quantities = entry.term, _quantities(context.joints)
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
        Quantity("euler_angles", ("roll", "pitch", "yaw")),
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
    waves, stopped = tuple(entry.waves or ("sin", "cos")), None
    if entry.stopped is not None:
        stopped = each(entry.stopped, list(waves), f"{key}.stopped", "waves")
    elif entry.stops_below is not None:
        raise InputError(f"{key}.stopped is missing. Give the clock's values while it is stopped.")
    return Clock(2 * np.pi * entry.hz * context.dt, waves, stopped, entry.stops_below or 0.0)


def _constant(entry: schema.TermTable, context: TermContext, key: str) -> Constant:
    if entry.values is None:
        raise InputError(f"{key}.values is missing. Give the constant's numbers.")
    return Constant(np.array(entry.values), tuple(map(str, range(len(entry.values)))))


def _height_scan(entry: schema.TermTable, context: TermContext, key: str) -> HeightScan:
    """The defaults, and the order of the points, are those of Isaac Lab's rough-terrain tasks."""
    size, resolution = entry.size or [1.6, 1.0], entry.resolution or 0.1
    ahead, left = (np.arange(-side / 2, side / 2 + 1e-9, resolution) for side in size)
    if len(ahead) * len(left) > _MOST_SCANNED:
        raise InputError(
            f"{key}: its grid has {len(ahead) * len(left):,} points, and the limit is "
            f"{_MOST_SCANNED:,}. Its size and resolution are in metres."
        )
    points = np.stack(np.meshgrid(ahead, left), -1).reshape(-1, 2)
    return HeightScan(points, 0.5 if entry.offset is None else entry.offset)


_WITH_PARAMETERS: dict[str, Callable[[schema.TermTable, TermContext, str], Term]] = {
    "sensor": _sensor,
    "clock": _clock,
    "constant": _constant,
    "height_scan": _height_scan,
}
_PARAMETERS = {
    "clock": ("hz", "waves", "stopped", "stops_below"),
    "constant": ("values",),
    "height_scan": ("size", "resolution", "offset"),
}

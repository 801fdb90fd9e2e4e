"""The operations that a controller has beside a policy's. Their state starts as zeros."""

from distill.arrays import Flags, Floats
from distill.export.operations import Operation


class Read(Operation):
    """One of the sensors. Like the next three, it takes no vector."""

    field: str
    size: int


class Recall(Operation):
    """A part of the state."""

    state_at: int
    size: int


class Fixed(Operation):
    values: Floats


class Join(Operation):
    """The results of several lists of operations, end to end."""

    parts: list[list[Operation]]


class LevelIfInvalid(Operation):
    """A quaternion, or 1, 0, 0, 0 if any element is invalid: the rest alone may mean anything."""


class Gravity(Operation):
    """From a quaternion w, x, y, z of any length: the downward unit vector, in its frame."""


class EulerAngles(Operation):
    """From such a quaternion: roll, pitch and yaw."""


class Waves(Operation):
    """sin(2π · (count / period + leads)). Each step adds `stride` to the count, modulo `period`.

    The count is a whole number, so the phase neither drifts nor loses precision on a long walk.
    Its vector is the command: while the norm of that is `stops_below` or less, it gives `stopped`.
    """

    state_at: int
    stride: int
    period: int
    leads: Floats  # in turns
    stopped: Floats | None
    stops_below: float


class AppendEarlier(Operation):
    """Appends values from earlier steps. Its state is whether it has begun, and then those."""

    state_at: int
    newer: list[int]  # for each such value, the place in the result of the one a step newer
    first: list[int] | None  # and the element that stands for it at the start; None for zeros


class Smooth(Operation):
    """last + share · clip(x − last, ±largest_change), which is also the next step's `last`."""

    state_at: int
    size: int
    largest_change: Floats
    share: float


class GiveTargets(Operation):
    """Each joint's target as its position or its velocity, with 0 as the other."""

    takes_velocity: Flags

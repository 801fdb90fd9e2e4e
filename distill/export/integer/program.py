"""An integer program, and what its integers stand for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import to_builtins

from distill.arrays import Array, Flags, Floats, Tree
from distill.export.integer.operations import HIGHEST, LOWEST, ClampAction
from distill.export.operations import INVALID_FROM
from distill.export.program import Program


@dataclass(frozen=True)
class IntegerProgram(Program):
    observation_scale: Floats  # the real value of a 1, in each element that it takes
    observation_offset: Floats  # and the real value of a 0
    is_constant: Flags  # such an element has no effect
    action_scale: Floats  # the real value of a 1, in each element of a Box
    fallback: Floats  # what the float wrapper takes for an invalid element
    # Each dense layer's units of inputs and of outputs, in the order of the operations.
    layer_units: list[tuple[Array, float]]
    input_units: Array  # of the network's inputs, before it normalises them
    input_offsets: Array  # for a constant input, its value
    state_units: Array
    state_offsets: Array

    act_name, value_type, value_dtype = "act_int", "int16_t", np.int16

    @property
    def inverse_scale(self) -> Floats:
        return np.float32(1) / self.observation_scale

    @cached_property
    def input_scale(self) -> Array:
        return self.per_input(self.observation_scale, 1)

    @cached_property
    def input_offset(self) -> Array:
        return self.per_input(self.observation_offset, 0)

    def per_input(self, values: Array, unused: float) -> Array:
        """A value for each of the file's inputs, from one for each of the policy's."""
        return np.asarray(self.as_inputs(values[None], unused)[0])

    @property
    def weight_bytes(self) -> int:
        sizes: list[int] = []
        to_builtins(self.operations, enc_hook=lambda array: sizes.append(array.nbytes))
        return sum(sizes)

    @property
    def action_limits(self) -> list[tuple[int, int]]:
        """The lowest and highest count of each element of a Box."""
        (clamp,) = (op for op in self.operations if isinstance(op, ClampAction))
        ends = (
            np.broadcast_to(each, self.action_size).tolist() for each in (clamp.low, clamp.high)
        )
        return list(zip(*ends, strict=True))

    def scales(self) -> Tree:
        actions = self.action_scale.tolist() if self.is_box else None
        return {
            "observation_scale": self.input_scale.tolist(),
            "observation_offset": self.input_offset.tolist(),
            "action_scale": actions,
        }

    def to_integers(self, observations: Floats) -> Array:
        """As the header's float wrapper does it, bit for bit."""
        valid = np.where(
            np.abs(observations) < np.float32(INVALID_FROM), observations, self.fallback
        )
        with np.errstate(over="ignore"):
            scaled = ((valid - self.observation_offset) * self.inverse_scale).clip(LOWEST, HIGHEST)
        return (scaled + np.copysign(np.float32(0.5), scaled)).astype(np.int16)

    def state_to_integers(self, state: Floats) -> Array:
        """The integer state that stands for one of the float policy's."""
        counts = (state - self.state_offsets) / self.state_units
        return counts.round().clip(LOWEST, HIGHEST).astype(np.int16)

    def from_integers(self, actions: Array) -> Array:
        return actions.astype(np.float32) * self.action_scale if self.is_box else actions

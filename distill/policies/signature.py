"""The names, shapes and types by which a program calls an ONNX file."""

import math
from itertools import accumulate

from msgspec import Struct

BATCH = "batch"
Shape = tuple[int | str, ...]  # an axis of any size has a name, such as BATCH


class StateTensor(Struct, frozen=True):
    input: str
    output: str
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(dim for dim in self.shape if isinstance(dim, int))


class Tensor(Struct, frozen=True):
    shape: Shape
    dtype: str = "float32"

    def __str__(self) -> str:
        return f"the shape [{', '.join(map(str, self.shape))}] and the type {self.dtype}"


class Signature(Struct, frozen=True, omit_defaults=True):
    observations: dict[str, int]  # each input's name and its size, in the graph's order
    action: str
    states: tuple[StateTensor, ...] = ()
    tensors: dict[str, Tensor] = {}  # every input, and the action
    elements: tuple[int, ...] = ()  # of the flat observation, as the inputs take them in turn

    @property
    def elements_by_input(self) -> dict[str, tuple[int, ...]]:
        ends = accumulate(self.observations.values())
        spans = zip(self.observations.items(), ends, strict=True)
        return {
            name: self.elements[end - size : end] for (name, size), end in spans if self.elements
        }

    @property
    def input_names(self) -> list[str]:
        return [*self.observations, *(state.input for state in self.states)]

    @property
    def output_names(self) -> list[str]:
        return [self.action, *(state.output for state in self.states)]

"""The names by which a program calls an ONNX file."""

import math

from msgspec import Struct

BATCH = "batch"


class StateTensor(Struct, frozen=True):
    input: str
    output: str
    shape: tuple[int | str, ...]  # an axis of any size has a name, such as BATCH

    @property
    def size(self) -> int:
        return math.prod(dim for dim in self.shape if isinstance(dim, int))


class Signature(Struct, frozen=True):
    observations: dict[str, int]  # each input's name and its size, in the graph's order
    action: str
    states: tuple[StateTensor, ...] = ()

    @property
    def input_names(self) -> list[str]:
        return [*self.observations, *(state.input for state in self.states)]

    @property
    def output_names(self) -> list[str]:
        return [self.action, *(state.output for state in self.states)]

"""The names by which a program calls an ONNX file."""

from msgspec import Struct


class StateNames(Struct, frozen=True):
    input: str
    output: str
    rank: int  # the number of its axes


class Signature(Struct, frozen=True):
    observations: dict[str, int]  # each input's name and its size, in the graph's order
    action: str
    states: tuple[StateNames, ...] = ()

    @property
    def input_names(self) -> list[str]:
        return [*self.observations, *(state.input for state in self.states)]

    @property
    def output_names(self) -> list[str]:
        return [self.action, *(state.output for state in self.states)]

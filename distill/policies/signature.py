"""How a program calls a policy's file: its names, shapes and types, and all else that it reads."""

import math
from itertools import accumulate
from typing import Literal

from msgspec import Struct

BATCH = "batch"
Shape = tuple[int | str, ...]  # an axis of any size has a name, such as BATCH
Gives = Literal["", "normalized", "probabilities", "log_probabilities"]
OWN_KEYS = "distill."  # begins each of distill's keys in an ONNX file's metadata


def row_size(shape: Shape) -> int:
    """The numbers that a tensor holds for each observation of a batch."""
    return math.prod(dim for dim in shape if isinstance(dim, int))


class StateTensor(Struct, frozen=True):
    input: str
    output: str
    shape: Shape

    @property
    def size(self) -> int:
        return row_size(self.shape)


class Tensor(Struct, frozen=True):
    shape: Shape
    dtype: str = "float32"

    @property
    def size(self) -> int:
        return row_size(self.shape)

    def __str__(self) -> str:
        return f"the shape [{', '.join(map(str, self.shape))}] and the type {self.dtype}"


class OtherOutputs(Struct, frozen=True, omit_defaults=True):
    """An ONNX file's outputs beside its action and its states."""

    order: tuple[str, ...] = ()  # of all its outputs; empty if there are no others
    sampled: tuple[str, ...] = ()  # those that are the action too, drawn at random
    # An ONNX model of those that depend on no observation, such as a version or a reference motion.
    independent: bytes = b""


class Signature(Struct, frozen=True, omit_defaults=True):
    observations: dict[str, int]  # each input's name and its size, in the graph's order
    action: str
    states: tuple[StateTensor, ...] = ()
    tensors: dict[str, Tensor] = {}  # every input in the graph's order, and the action
    elements: tuple[int, ...] = ()  # of the flat observation, as the inputs take them in turn
    format: Literal["onnx", "torchscript"] = "onnx"
    # What its output is, unless that is the action itself, or plain scores of discrete actions.
    gives: Gives = ""
    # The rest is ONNX's alone. A run of an earlier release has none of it for its teacher.
    batch: int | str | None = None  # the size that the file gives the axis BATCH, or else its name
    opset: int | None = None
    metadata: dict[str, str] = {}  # without distill's own keys
    others: OtherOutputs = OtherOutputs()

    @property
    def elements_by_input(self) -> dict[str, tuple[int, ...]]:
        ends = accumulate(self.observations.values())
        spans = zip(self.observations.items(), ends, strict=True)
        return {
            name: self.elements[end - size : end] for (name, size), end in spans if self.elements
        }

    @property
    def input_names(self) -> list[str]:
        """The observation's, and then the state's."""
        return [*self.observations, *(state.input for state in self.states)]

    @property
    def output_names(self) -> list[str]:
        """The action's, and then the state's."""
        return [self.action, *(state.output for state in self.states)]

    @property
    def all_inputs(self) -> list[str]:
        """In the graph's order, with those that the action does not depend on."""
        return [name for name in self.tensors if name != self.action]

    @property
    def all_outputs(self) -> list[str]:
        return list(self.others.order) or self.output_names

"""What stands for a tensor while `forward` is followed."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distill.arrays import Array
from distill.importers.chain import NotAChain

MAX_STEPS = 500


@dataclass(frozen=True, eq=False)
class Step:
    """One operation on the observation. Most are named after a method of Chain.

    The others are softmax, argmax, state (a cell's next state), and those that only `graph.py`
    computes. Of these, join and combine begin a new path, and hold the paths that they take.
    """

    name: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """A tensor that the file stores: a parameter, a buffer or a traced constant."""

    name: str
    storage: str  # which several tensors may share
    array: Array
    is_float: bool  # in the file


@dataclass(frozen=True, eq=False)
class Constant:
    """A tensor that does not depend on this step's observation."""

    array: Array
    stored: StoredTensor | None = None  # which it is a view or a copy of
    is_copy: bool = False

    @property
    def is_all_of_stored(self) -> bool:
        """Whether it holds all of the stored tensor, in the same order."""
        if self.stored is None or self.array.size != self.stored.array.size:
            return False
        return self.array.flags.c_contiguous and np.may_share_memory(self.array, self.stored.array)


@dataclass
class Writes:
    """How often the memory that a tensor and its views share has been changed in place."""

    count: int = 0


@dataclass(eq=False)
class Variable:
    """A tensor that depends on the observation: a view of the `size` values that `steps` give.

    Slices and reshapes act on `array`, which so shows what they pick and in which order.
    """

    steps: tuple[Step, ...]
    size: int
    array: Array  # for each element, its index among those values
    writes: Writes = field(default_factory=Writes)
    writes_seen: int = 0

    @classmethod
    def of(cls, steps: tuple[Step, ...], shape: tuple[int, ...]) -> "Variable":
        if len(steps) > MAX_STEPS:
            raise NotAChain(f"it passes the limit of {MAX_STEPS} operations in a row")
        indices = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        return cls(steps, indices.size, indices)

    def followed_by(
        self, name: str, *arguments: Any, shape: tuple[int, ...] | None = None
    ) -> "Variable":
        steps = (*self.path(), Step(name, arguments))
        return Variable.of(steps, self.array.shape if shape is None else shape)

    def path(self) -> tuple[Step, ...]:
        """The steps that give just the values in this view."""
        self.check_current()
        steps, count, first = self.steps, self.array.size, 0
        is_state = bool(steps) and steps[-1].name == "state"
        if is_state:  # a cell's output is its last layer's hidden state
            number, width = steps[-1].arguments
            if number or count != width:
                raise NotAChain("it acts on a part of its cell's state that is not the output")
            steps, first = steps[:-1], self.size - width
        if not count:
            raise NotAChain("it computes with an empty tensor")
        if not np.array_equal(self.array.ravel(), np.arange(first, first + count)):
            if is_state:
                raise NotAChain("it picks out or reorders values of its cell's state")
            return (*steps, Step("pick", (self.array.ravel(),)))
        return steps if is_state or count == self.size else (*steps, Step("keep_first", (count,)))

    def is_state(self, steps: tuple[Step, ...], number: int) -> bool:
        """Whether it is all of this state (0: hidden, 1: an LSTM's cell) of the cell at `steps`."""
        self.check_current()
        if self.steps[:-1] != steps or self.steps[-1].name != "state":
            return False
        is_whole = np.array_equal(self.array.ravel(), np.arange(self.size))
        return is_whole and self.steps[-1].arguments[0] == number

    def check_current(self) -> None:
        if self.writes_seen != self.writes.count:
            raise NotAChain("it changes a tensor in place through a view of it")

    def overwrite(self, result: "Variable") -> "Variable":
        """Take the result of an in-place operation. Its other views can no longer be used."""
        self.check_current()
        self.steps, self.size, self.array = result.steps, result.size, result.array
        self.writes_seen = self.writes.count = self.writes.count + 1
        return self

    def copy(self) -> "Variable":
        self.check_current()
        return replace(self, writes=Writes(), writes_seen=0)


Tensor = Constant | Variable

"""The operations of an exported policy, and the base class of the targets that emit them.

Each operation maps the previous one's vector to a new vector. The first takes the observation, and
the last gives the action. Some also read and write their own part of the policy's state.
"""

import re
from collections.abc import Iterable
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from distill.arrays import Array, Floats
from distill.errors import RunError
from distill.policies.cells import Memory
from distill.policies.history import History
from distill.policies.images import Image
from distill.policies.inputs import Inputs
from distill.policies.signature import Gives
from distill.settings.schema import Activation

# A float is invalid if it is NaN, or at least this large. The gap up to float32's largest value
# keeps differences and weighted sums of valid observations from overflowing.
INVALID_FROM = 1e30
_SHORTEST_PIECE = 256  # a shorter table is not worth a division for each element


def without_repeats(values: Array) -> Array:
    """Of a long table that is one piece over and over, as for a stack of frames: that piece."""
    for copies in range(values.size // _SHORTEST_PIECE, 1, -1):
        size = values.size // copies
        if values.size % copies == 0 and (values.reshape(copies, size) == values[:size]).all():
            return values[:size]
    return values


class Operation(Struct):
    """One step of an exported policy, as plain data."""


class ReplaceInvalid(Operation):
    fallback: Floats | float = 0.0  # a value for each element, or one for all


class Pick(Operation):
    indices: list[int]  # in any order, and any number of times


class Add(Operation):
    values: Floats  # one for each element, or one for all, as in the next two


class Multiply(Operation):
    values: Floats


class Clip(Operation):
    low: Floats
    high: Floats


class KeepMask(Operation):
    """Notes the action mask for `ApplyMask`, and passes its vector on."""

    indices: list[int]
    thresholds: Array  # a choice is allowed if its element is above this


class OneHot(Operation):
    """Element i becomes whether it equals `categories[i]`. Where that is NaN, it stays as it is."""

    categories: Floats


class StackFrames(Operation):
    """Appends any zeros and time feature to the observation, and prepends any earlier frames."""

    inputs: Inputs
    blank: Floats  # the earlier frames at an episode's start


class AppendHistory(Operation):
    """Appends the observation's latest changes, and the latest actions."""

    history: History


class Normalise(Operation):
    """clip((x − centre) · gain, ±limit). Each array has a value for each input, or one for all."""

    centre: Floats
    gain: Floats
    limit: Floats


class Dense(Operation):
    weights: Floats  # [outputs, inputs]
    bias: Floats


class Int8Dense(Operation):
    """(weights · round(x)) · step + bias, summed in int32. x must lie within ±127."""

    weights: Array  # int8 [outputs, inputs]
    step: Floats
    bias: Floats


class Activate(Operation):
    function: Activation


class Convolve(Operation):
    """Convolutions over an image, each followed by ReLU. Any other inputs follow their result."""

    image: Image
    inputs: int  # the pixels and the others
    layers: list[Dense]  # whose weights are [outputs, inputs, height, width]


class LayerNorm(Operation):
    """(x − its mean) / √(its variance + epsilon) · gain + bias."""

    gain: Floats
    bias: Floats
    epsilon: float


class RecurrentCell(Operation):
    """torch's GRU or LSTM, with any layers before it and normalisation after it."""

    memory: Memory
    from_input: list[Dense]  # each layer's gates, from its input
    from_hidden: list[Dense]  # and from its hidden state
    state_at: int
    encoder: tuple[Operation, ...] = ()
    norm: LayerNorm | None = None

    def offsets(self, layer: int) -> tuple[int, int]:
        """Where a layer's hidden state, and an LSTM's cell state, lie in the policy's state."""
        hidden = self.state_at + layer * self.memory.size
        return hidden, hidden + self.memory.layers * self.memory.size


class Function(Operation):
    name: Literal["abs", "sqrt", "exp", "reciprocal", "square", "rsqrt"]


class Softmax(Operation):
    pass


class Combine(Struct):
    """Within `Branches`: several vectors as one. Those added or multiplied are of one size."""

    how: Literal["add", "multiply", "join"]


class Branches(Operation):
    """Steps that each take any earlier results, by their numbers. Result 0 is its own input."""

    steps: list[tuple[Operation | Combine, list[int]]]


class BetaMean(Operation):
    """(α − β) / (α + β), where α and β are 1 + softplus of the first and second half of x."""

    size: int  # of each half


class ScaleToBox(Operation):
    """clip(offset + scale · x, low, high), after clipping x to ±max_mean and any tanh."""

    max_mean: float | None
    squash: bool
    offset: Floats
    scale: Floats
    low: Floats
    high: Floats
    is_integer: bool  # whether to round before the last clip


class ApplyMask(Operation):
    """Each logit, or `lowest` where the mask rules its choice out."""

    lowest: float


class Argmax(Operation):
    """For each group of logits, its first action plus the index of its largest logit."""

    groups: list[int]  # their sizes
    starts: list[int]
    is_scalar: bool  # for a Discrete space


class Threshold(Operation):
    """x > 0, for a MultiBinary space."""


class RememberAction(Operation):
    """Writes the action into the history, and passes it on."""

    state_at: int
    one_hot: list[tuple[int, int]]  # if discrete: for each element, (i, the action[i] that sets it)
    is_float: bool  # whether the action already is


class GiveScores(Operation):
    """In place of the action, the logits that `Argmax` chose from, or else what it `gives`."""

    gives: Gives


Value = TypeVar("Value")


class Target(Generic[Value]):
    """An output format. Its emitter for `ScaleToBox` is its method `scale_to_box`, and so on."""

    def emit(self, operations: Iterable[Operation], x: Value) -> Value:
        for operation in operations:
            kind = type(operation).__name__
            method = re.sub(r"\B([A-Z])", r"_\1", kind).lower()
            if not hasattr(self, method):
                raise RunError(f"{type(self).__name__} cannot emit {kind}: add a method {method}.")
            x = getattr(self, method)(operation, x)
        return x

    def branches(self, op: Branches, x: Value) -> Value:
        results = [self.kept(x)]
        for step, numbers in op.steps:
            inputs = [results[number] for number in numbers]
            x = (
                self.combined(step, inputs)
                if isinstance(step, Combine)
                else self.emit([step], inputs[0])
            )
            results.append(self.kept(x))
        return results[-1]

    def combined(self, step: Combine, inputs: list[Value]) -> Value:
        raise RunError(f"{type(self).__name__} cannot emit Branches: add a method combined.")

    def kept(self, x: Value) -> Value:
        """A value that several later steps may read."""
        return x

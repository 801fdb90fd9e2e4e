"""The operations of an integer policy. Vectors are int16, and all arithmetic fits in int32.

`>>` rounds down, and `saturate` clamps to int16. Discrete actions use the float policy's `Argmax`,
`Threshold` and `RememberAction`, which need no floats.
"""

from distill.arrays import Array
from distill.export.operations import Operation
from distill.policies.cells import Memory
from distill.policies.history import History
from distill.policies.inputs import Inputs

LOWEST, HIGHEST = -(2**15), 2**15 - 1
MULTIPLIER_BITS = 5
FRACTION_BITS = 15  # of a value within ±1, such as a gate or a hidden state
SKIP_SHIFT = 3  # on a hidden state that joins the inputs, which are smaller for their range


class Rescale(Operation):
    """saturate((x · gain + offset) >> shift), element by element."""

    gain: Array  # int16
    offset: Array  # int32
    shift: Array  # uint8


class IntegerDense(Operation):
    """saturate((((weights · x + bias) >> shift) · multiplier) >> 5)."""

    weights: Array  # int8 [outputs, inputs]
    bias: Array  # int32
    shift: Array  # uint8
    multiplier: Array  # uint8, at most 32


class Lookup(Operation):
    """Interpolation in a table with an entry every 2^step from −2^reach to 2^reach, flat beyond.

    With `adds_relu` the table holds what an activation has more than max(x, 0), and may be empty.
    """

    table: Array  # int16
    reach: int
    step: int
    adds_relu: bool


class IntegerHistory(Operation):
    """As `AppendHistory`, with saturating changes."""

    history: History


class IntegerFrames(Operation):
    """As `StackFrames`. The time feature is the steps left, and the count of steps saturates."""

    inputs: Inputs
    blank: Array


class CellLayer(Operation):
    from_input: IntegerDense  # this and the next give the gates in the same units
    from_hidden: IntegerDense
    sigmoid: Lookup
    tanh: Lookup
    cell_bits: int  # an LSTM's cell state has this many fractional bits
    cell_tanh: Lookup
    hidden_at: int  # in the policy's state
    cell_at: int


class IntegerCell(Operation):
    """torch's GRU or LSTM. Each product of two fractions is rounded to the nearest."""

    memory: Memory
    encoder: tuple[Operation, ...]
    layers: list[CellLayer]


class ClampAction(Operation):
    low: Array  # int16
    high: Array

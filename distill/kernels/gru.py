"""A GRU of one layer, forward and backward through time, in front of an MLP.

A tape is [time, features, sequences], so that a step's matrices are contiguous. The *features* that
the MLP gets have a row for each step that is no padding, sequence by sequence.
"""

from typing import NamedTuple

import numpy as np

from distill.arrays import Array, Floats
from distill.kernels.activations import HALF, ONE, ZERO, tanh
from distill.kernels.compiler import inner, kernel, view
from distill.kernels.lanes import LANES
from distill.kernels.layers import normalise
from distill.kernels.layout import Gru
from distill.kernels.products import multiply, multiply_transposed, row_sum


class Tape(NamedTuple):
    inputs: Floats  # normalised
    states: Floats  # one step longer, from the first
    gates: Floats  # reset, update and candidate
    from_state: Floats  # the state's share of each gate's sum

    @classmethod
    def unrolled(cls, gru: Gru, inputs: Floats, rows: Array) -> "Tape":
        """`rows` of `inputs` are [sequences, time], padded with −1. The first has the state."""
        (gates, size), width = gru.state_weights.shape, len(gru.mean)
        if inputs.shape[1] != width + size:  # kernels do not check bounds
            raise ValueError(f"expected {width + size} inputs, not {inputs.shape[1]}")
        time, count = rows.shape[1], -(-len(rows) // LANES) * LANES
        shapes = (time, width), (time + 1, size), (time, gates), (time, gates)
        tape = cls(*(np.zeros((*shape, count), np.float32) for shape in shapes))
        _unroll(gru, inputs, rows, tape)
        return tape

    def features(self, gru: Gru, rows: Array) -> Floats:
        hidden = self.states[1:]
        steps = np.concatenate([self.inputs, hidden], 1) if gru.skips else hidden
        return np.ascontiguousarray(steps.transpose(2, 0, 1)[: len(rows)][rows >= 0])

    def last_states(self, count: int) -> Floats:
        return self.states[-1].T[:count].copy()

    def backward(self, gru: Gru, rows: Array, d_features: Floats, gradient: Floats) -> None:
        """From d_features [features, rows], it fills the `gradient` of the cell's weights."""
        d_states = np.zeros_like(self.states[1:])
        d_states.transpose(2, 0, 1)[: len(rows)][rows >= 0] = d_features[-d_states.shape[1] :].T
        _backward(gru, self, d_states, gradient)


@inner
def _sigmoid(x: np.float32) -> np.float32:
    return HALF + HALF * tanh(HALF * x)


@inner
def _part(tape: Floats, step: int, first: int, length: int) -> Floats:
    """`length` numbers of a step's matrix, as a vector."""
    return view(tape, step * tape.shape[1] * tape.shape[2] + first, (length,))


@kernel
def _unroll(gru: Gru, inputs: Floats, rows: Array, tape: Tape) -> None:
    width, size = len(gru.mean), tape.states.shape[1]
    block = size * tape.states.shape[2]  # of one gate
    for i in range(len(rows)):
        for j in range(size):
            tape.states[0, j, i] = inputs[rows[i, 0], width + j]
    for t in range(rows.shape[1]):
        x = tape.inputs[t]
        for i in range(len(rows)):
            for j in range(width):
                x[j, i] = inputs[max(rows[i, t], 0), j]
        normalise(x, gru.mean, gru.scale, gru.limit)
        multiply(gru.input_weights, x, gru.input_bias, tape.gates[t])
        multiply(gru.state_weights, tape.states[t], gru.state_bias, tape.from_state[t])
        both, sums = _part(tape.gates, t, 0, 2 * block), _part(tape.from_state, t, 0, 2 * block)
        for i in range(2 * block):
            both[i] = _sigmoid(both[i] + sums[i])
        update, candidate = (
            _part(tape.gates, t, block, block),
            _part(tape.gates, t, 2 * block, block),
        )
        sums = _part(tape.from_state, t, 2 * block, block)
        for i in range(block):
            candidate[i] = tanh(candidate[i] + both[i] * sums[i])
        before, after = _part(tape.states, t, 0, block), _part(tape.states, t + 1, 0, block)
        for i in range(block):
            after[i] = candidate[i] + update[i] * (before[i] - candidate[i])


@kernel
def _backward(gru: Gru, tape: Tape, d_states: Floats, gradient: Floats) -> None:
    """The gradient is in torch's order: the inputs' weights, the state's, and both biases."""
    time, size, count = d_states.shape
    block, width = size * count, len(gru.mean)
    d_sums, carried = np.empty(3 * block, np.float32), np.zeros(block, np.float32)
    d_reset, d_update = view(d_sums, 0, (block,)), view(d_sums, block, (block,))
    d_candidate, d_matrix = view(d_sums, 2 * block, (block,)), view(d_sums, 0, (3 * size, count))
    step = np.empty(len(gradient), np.float32)  # one time step's share
    at_state, at_biases = 3 * size * width, 3 * size * (width + size)
    for i in range(len(gradient)):
        gradient[i] = ZERO
    for t in range(time - 1, -1, -1):
        reset, update = _part(tape.gates, t, 0, block), _part(tape.gates, t, block, block)
        candidate, before = _part(tape.gates, t, 2 * block, block), _part(tape.states, t, 0, block)
        sums, dh = _part(tape.from_state, t, 2 * block, block), _part(d_states, t, 0, block)
        for i in range(block):
            dh[i] += carried[i]
        for i in range(block):
            d_candidate[i] = dh[i] * (ONE - update[i]) * (ONE - candidate[i] * candidate[i])
        for i in range(block):
            d_update[i] = dh[i] * (before[i] - candidate[i]) * update[i] * (ONE - update[i])
        for i in range(block):
            d_reset[i] = d_candidate[i] * sums[i] * reset[i] * (ONE - reset[i])
        multiply_transposed(d_matrix, tape.inputs[t], view(step, 0, (3 * size, width)))
        for j in range(3 * size):
            step[at_biases + j] = row_sum(d_matrix, j)

        for i in range(block):  # the state reaches the candidate through the reset gate
            d_candidate[i] *= reset[i]
        multiply_transposed(d_matrix, tape.states[t], view(step, at_state, (3 * size, size)))
        for j in range(3 * size):
            step[at_biases + 3 * size + j] = row_sum(d_matrix, j)
        no_bias = view(step, 0, (0,))
        multiply(gru.state_weights.T, d_matrix, no_bias, view(carried, 0, (size, count)))
        for i in range(block):
            carried[i] += dh[i] * update[i]
        for i in range(len(gradient)):
            gradient[i] += step[i]

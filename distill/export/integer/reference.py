"""An integer program in NumPy, which gives the same bits as its C."""

import numpy as np

from distill.arrays import Array, Floats
from distill.export import operations as ops
from distill.export.integer import operations as integer
from distill.export.integer.operations import FRACTION_BITS, HIGHEST, LOWEST
from distill.export.integer.program import IntegerProgram


class IntegerInterpreter:
    name = "the integer reference"

    def __init__(self, program: IntegerProgram) -> None:
        self.program = program

    def act_int(self, observations: Array, state: Array) -> tuple[Array, Array]:
        """As the header's `act_int`, for a batch: the actions, and the next state."""
        step = _Step(state.astype(np.int64))
        actions = step.emit(self.program.operations, observations.astype(np.int64))
        return actions.astype(self.program.action_dtype), step.state.astype(np.int16)

    def act(self, observations: Floats, state: Array) -> tuple[Array, Array]:
        """The actions that the header's `act` gives for these inputs."""
        actions, state = self.act_int(self.program.to_integers(observations), state)
        return self.program.from_integers(actions), state


class _Step(ops.Target[Array]):
    def __init__(self, state: Array) -> None:
        self.state = state

    def integer_history(self, op: integer.IntegerHistory, x: Array) -> Array:
        self.state[:, 0] = self.state[:, 0] != 0
        inputs, self.state[:, : op.history.state_size] = op.history(
            x, self.state[:, : op.history.state_size]
        )
        np.clip(self.state, LOWEST, HIGHEST, out=self.state)
        return _saturate(inputs)

    def integer_frames(self, op: integer.IntegerFrames, x: Array) -> Array:
        stack, earlier, steps = op.inputs, len(op.blank), self.state[:, :1]
        parts = [np.where(steps == 0, op.blank, self.state[:, 1 : 1 + earlier])] if earlier else []
        parts += [x, np.zeros((len(x), stack.zeros), np.int64)]
        if stack.time_limit:
            parts.append(_saturate(stack.time_limit - steps))
        inputs = np.hstack(parts)
        if stack.counts_steps:
            newest = inputs[:, inputs.shape[1] - earlier :]
            self.state[:, : 1 + earlier] = np.hstack([_saturate(steps + 1), newest])
        return inputs

    def rescale(self, op: integer.Rescale, x: Array) -> Array:
        return _saturate((x * op.gain + op.offset) >> op.shift)

    def integer_dense(self, op: integer.IntegerDense, x: Array) -> Array:
        # In float64, which is exact for these sums and far faster.
        sums = (x.astype(float) @ op.weights.T).astype(np.int64) + op.bias
        return _saturate(((sums >> op.shift) * op.multiplier) >> integer.MULTIPLIER_BITS)

    def lookup(self, op: integer.Lookup, x: Array) -> Array:
        y = np.maximum(x, 0) * op.adds_relu
        if len(op.table):
            table, end = op.table.astype(np.int64), 1 << op.reach
            place, rest = np.divmod(x.clip(-end, end - 1) + end, 1 << op.step)
            y = y + table[place] + _rounded((table[place + 1] - table[place]) * rest, op.step)
        return _saturate(y)

    def integer_cell(self, op: integer.IntegerCell, inputs: Array) -> Array:
        x, size = self.emit(op.encoder, inputs), op.memory.size
        if op.encoder and op.memory.encoder_skip:
            x = np.hstack([x, inputs])
        for layer in op.layers:
            h = self.state[:, layer.hidden_at : layer.hidden_at + size]
            new, old = (
                self.integer_dense(layer.from_input, x),
                self.integer_dense(layer.from_hidden, h),
            )
            if op.memory.cell == "gru":
                reset, update = np.hsplit(self.lookup(layer.sigmoid, (new + old)[:, : 2 * size]), 2)
                proposal = new[:, 2 * size :] + _rounded(reset * old[:, 2 * size :], FRACTION_BITS)
                candidate = self.lookup(layer.tanh, proposal)
                h[:] = _saturate(candidate + _rounded(update * (h - candidate), FRACTION_BITS))
            else:
                c = self.state[:, layer.cell_at : layer.cell_at + size]
                into, forget, _, out = np.hsplit(self.lookup(layer.sigmoid, new + old), 4)
                added = into * self.lookup(layer.tanh, (new + old)[:, 2 * size : 3 * size])
                kept = _rounded(forget * c, FRACTION_BITS)
                c[:] = _saturate(kept + _rounded(added, 2 * FRACTION_BITS - layer.cell_bits))
                h[:] = _rounded(out * self.lookup(layer.cell_tanh, c), FRACTION_BITS)
            x = h.copy()
        return np.hstack([inputs, _rounded(x, integer.SKIP_SHIFT)]) if op.memory.skip else x

    def clamp_action(self, op: integer.ClampAction, x: Array) -> Array:
        return x.clip(op.low, op.high)

    def keep_mask(self, op: ops.KeepMask, x: Array) -> Array:
        self._mask = x[:, op.indices] > op.thresholds
        return x

    def apply_mask(self, op: ops.ApplyMask, x: Array) -> Array:
        return np.where(self._mask, x, op.lowest)

    def argmax(self, op: ops.Argmax, x: Array) -> Array:
        groups = np.hsplit(x, np.cumsum(op.groups)[:-1])
        return np.column_stack([each.argmax(1) for each in groups]) + op.starts

    def threshold(self, op: ops.Threshold, x: Array) -> Array:
        return (x > 0).astype(np.int64)

    def remember_action(self, op: ops.RememberAction, x: Array) -> Array:
        kept = np.column_stack([x[:, i] == value for i, value in op.one_hot]) if op.one_hot else x
        self.state[:, op.state_at : op.state_at + kept.shape[1]] = kept
        return x


def _saturate(x: Array) -> Array:
    return x.clip(LOWEST, HIGHEST)


def _rounded(x: Array, shift: int) -> Array:
    return (x + (1 << shift >> 1)) >> shift

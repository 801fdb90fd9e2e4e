"""Each integer operation as C statements. `$` stands for the header's prefix."""

import math

import numpy as np

from distill.arrays import Array
from distill.export.c_code import STATE, CWriter, Vector, index, part
from distill.export.integer import operations as ops
from distill.export.integer.operations import FRACTION_BITS

_ALIGNED = " $$ALIGNED"


class IntegerCTarget(CWriter):
    kind = "int16_t"

    def integer_history(self, op: ops.IntegerHistory, x: Vector) -> Vector:
        h, out = op.history, self._declare(op.history.width)
        self._copy(x, out)
        change = f"{STATE}[0] ? $saturate((int32_t){out}[i] - {STATE}[1 + i]) : 0"
        self._copy(Vector(f"(int16_t)({change})", x.size), out, x.size)
        self._shift_history(h, out)
        return Vector(f"{out}[i]", h.width, out)

    def integer_frames(self, op: ops.IntegerFrames, x: Vector) -> Vector:
        earlier, width = len(op.blank), op.inputs.width(x.size)
        out = self._declare(width, zeroed=True)
        if earlier:
            frames = f"(int16_t)({STATE}[0] ? {STATE}[1 + i] : {self._each('blank', op.blank)})"
            self._copy(Vector(frames, earlier), out)
        self._copy(x, out, earlier)
        limit = op.inputs.time_limit
        if limit:
            self.body.append(f"{out}[{width - 1}] = $saturate({limit} - (int32_t){STATE}[0]);")
        self._copy(part(out, width - earlier, width), STATE, 1)
        if op.inputs.counts_steps:
            self.body.append(f"{STATE}[0] = $saturate((int32_t){STATE}[0] + 1);")
        return Vector(f"{out}[i]", width, out)

    def rescale(self, op: ops.Rescale, x: Vector) -> Vector:
        gain, offset, shift = (
            self._constant(n, getattr(op, n)) for n in ("gain", "offset", "shift")
        )
        return x._replace(
            element=f"$saturate(((int32_t){x.element} * {gain} + {offset}) >> {shift})"
        )

    def integer_dense(self, op: ops.IntegerDense, x: Vector) -> Vector:
        """The layout is the one that `dense` in functions.h.j2 describes."""
        inputs, size = self._store(x).array, len(op.bias)
        pairs, quads, out = math.ceil(size / 2), math.ceil(x.size / 4), self._declare(size)
        weights = np.pad(op.weights, ((0, size % 2), (0, -x.size % 4)))
        packed = weights.reshape(pairs, 2, quads, 4)[..., [0, 2, 1, 3]].swapaxes(1, 2)
        scaling = np.pad(np.column_stack([op.shift, op.multiplier]), ((0, size % 2), (0, 0)))
        tables = [
            self._table("weights", packed, _ALIGNED),
            self._table("bias", np.pad(op.bias, (0, size % 2))),
            self._table("scaling", scaling),
        ]
        self.body.append(f"$dense({inputs}, {quads}, {', '.join(tables)}, {out}, {pairs});")
        return Vector(f"{out}[i]", size, out)

    def lookup(self, op: ops.Lookup, x: Vector) -> Vector:
        y, positive = self._store(x).element, f"({x.element} < 0 ? 0 : {x.element})"
        if not len(op.table):
            return x._replace(element=f"(int16_t){positive}")
        looked_up = self._looked_up(op, y)
        element = (
            f"$saturate({positive} + {looked_up})" if op.adds_relu else f"(int16_t){looked_up}"
        )
        return x._replace(element=element)

    def integer_cell(self, op: ops.IntegerCell, inputs: Vector) -> Vector:
        size, inputs = op.memory.size, self._store(inputs)
        x = self.emit(op.encoder, inputs)
        if op.encoder and op.memory.encoder_skip:
            x = self._joined(x, inputs)
        for layer in op.layers:
            hidden = part(STATE, layer.hidden_at, layer.hidden_at + size)
            new = self.integer_dense(layer.from_input, x).array
            old = self.integer_dense(layer.from_hidden, hidden).array
            update = self._gru if op.memory.cell == "gru" else self._lstm
            self._loop(0, size, update(layer, new, old, size))
            x = hidden
        if not op.memory.skip:
            return x
        return self._joined(
            inputs, Vector(f"(int16_t){_rounded(f'(int32_t){x.element}', ops.SKIP_SHIFT)}", size)
        )

    def clamp_action(self, op: ops.ClampAction, x: Vector) -> Vector:
        low, high = self._constant("low", op.low), self._constant("high", op.high)
        self._copy(Vector(f"(int16_t)$clamp({x.element}, {low}, {high})", x.size), "action")
        return part("action", 0, x.size)

    def _gru(self, layer: ops.CellLayer, new: str, old: str, size: int) -> str:
        h, last = f"{STATE}[{index(layer.hidden_at)}]", index(2 * size)
        reset, update = (self._gate(layer.sigmoid, new, old, at) for at in (0, size))
        proposal = f"{new}[{last}] + {_rounded(f'reset * {old}[{last}]', FRACTION_BITS)}"
        change = _rounded(f"update * ({h} - candidate)", FRACTION_BITS)
        return f"""
            const int32_t reset = {reset};
            const int32_t update = {update};
            const int32_t candidate = {self._looked_up(layer.tanh, proposal)};
            {h} = $saturate(candidate + {change});"""

    def _lstm(self, layer: ops.CellLayer, new: str, old: str, size: int) -> str:
        h, c = (f"{STATE}[{index(at)}]" for at in (layer.hidden_at, layer.cell_at))
        into, forget, out = (self._gate(layer.sigmoid, new, old, n * size) for n in (0, 1, 3))
        added = _rounded("into * proposal", 2 * FRACTION_BITS - layer.cell_bits)
        hidden = _rounded(f"out * {self._looked_up(layer.cell_tanh, c)}", FRACTION_BITS)
        return f"""
            const int32_t into = {into};
            const int32_t forget = {forget};
            const int32_t proposal = {self._gate(layer.tanh, new, old, 2 * size)};
            const int32_t out = {out};
            {c} = $saturate({_rounded(f"forget * {c}", FRACTION_BITS)} + {added});
            {h} = (int16_t){hidden};"""

    def _gate(self, table: ops.Lookup, new: str, old: str, at: int) -> str:
        return self._looked_up(table, f"(int32_t){new}[{index(at)}] + {old}[{index(at)}]")

    def _looked_up(self, op: ops.Lookup, x: str) -> str:
        return f"$lookup({x}, {self._table('table', op.table)}, {op.reach}, {op.step})"

    def _joined(self, first: Vector, second: Vector) -> Vector:
        size = first.size + second.size
        out = self._declare(size)
        self._copy(first, out)
        self._copy(second, out, first.size)
        return Vector(f"{out}[i]", size, out)

    def _constant(self, role: str, values: Array) -> str:
        return self._each(role, values[:1] if (values == values[0]).all() else values)

    def _declare(self, size: int, kind: str = "", zeroed: bool = False) -> str:
        """Padded with zeros to whole fours, since a dense layer reads four inputs at a time."""
        name, padded = f"x{len(self.body)}", 4 * math.ceil(size / 4)
        self.body.append(f"int16_t {name}[{padded}]{_ALIGNED};")
        self._loop(0 if zeroed else size, padded, f"{name}[i] = 0;")
        return name


def _rounded(x: str, shift: int) -> str:
    return f"(({x} + {1 << shift >> 1}) >> {shift})"

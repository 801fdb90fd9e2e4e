"""Each operation as C statements. In this file's C, `$` stands for the header's prefix."""

import math
import re
import textwrap
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from distill.arrays import Array
from distill.export import operations as ops
from distill.export.quantise import LEVELS

_STATE = "state->values"
_ACTIVATIONS = {
    "tanh": "$tanh(x)",
    "relu": "x < 0.0f ? 0.0f : x",
    "elu": "x < 0.0f ? expm1f(x) : x",
    "leaky_relu": "x < 0.0f ? 0.01f * x : x",
    "selu": "1.05070099f * (x < 0.0f ? 1.67326324f * expm1f(x) : x)",
    "gelu": "0.5f * x * (1.0f + erff(0.707106781f * x))",
    "silu": "x / (1.0f + expf(-x))",
    "sigmoid": "1.0f / (1.0f + expf(-x))",
    "gelu_tanh": "0.5f * x * (1.0f + $tanh(0.797884561f * x * (1.0f + 0.044715f * x * x)))",
    "softplus": "x > 20.0f ? x : log1pf(expf(x))",
    "softsign": "x / (1.0f + fabsf(x))",
    "mish": "x > 20.0f ? x : x * $tanh(log1pf(expf(x)))",
    "identity": "x",
}


class Vector(NamedTuple):
    """A vector as an expression, so that elementwise operations need no stack of their own."""

    element: str  # the C expression for element i
    size: int
    array: str = ""  # a local array of this size that may be overwritten with the elements


class CTarget(ops.Target[Vector]):
    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}  # constant arrays and functions, by name
        self.body: list[str] = []  # of the act function

    def replace_invalid(self, op: ops.ReplaceInvalid, x: Vector) -> Vector:
        if not re.fullmatch(
            r"[\w>-]+\[[^]]+]", x.element
        ):  # only an array's element has an address
            x = self._store(x)
        return Vector(f"$valid_or(&{x.element}, {self._each('fallback', op.fallback)})", x.size)

    def stack_frames(self, op: ops.StackFrames, x: Vector) -> Vector:
        earlier, width = len(op.blank), op.inputs.width(x.size)
        out = self._declare(width, zeroed=True)
        if earlier:
            frames = f"{_STATE}[0] < 0.5f ? {self._each('blank', op.blank)} : {_STATE}[1 + i]"
            self._copy(Vector(frames, earlier), out)
        self._copy(x, out, earlier)
        if limit := op.inputs.time_limit:
            self.body.append(f"{out}[{width - 1}] = 1.0f - {_STATE}[0] / {number(limit)};")
        self._copy(_slice(out, width - earlier, width), _STATE, 1)
        if op.inputs.counts_steps:
            self.body.append(f"{_STATE}[0] += 1.0f;")
        return _slice(out, 0, width)

    def append_history(self, op: ops.AppendHistory, x: Vector) -> Vector:
        h, out = op.history, self._declare(op.history.width)
        self._copy(x, out)
        self._copy(Vector(f"({out}[i] - {_STATE}[1 + i]) * {_STATE}[0]", x.size), out, x.size)
        self._copy(_slice(_STATE, 1 + x.size, h.state_size), out, 2 * x.size)
        self.body.append(f"{_STATE}[0] = 1.0f;")
        self._copy(_slice(out, 0, h.actions_at - 1), _STATE, 1)
        older_actions = _slice(out, h.width - h.steps * h.acted, h.width - h.acted)
        self._copy(older_actions, _STATE, h.actions_at + h.acted)
        return _slice(out, 0, h.width)

    def normalise(self, op: ops.Normalise, x: Vector) -> Vector:
        centre, gain, limit = (self._each(n, getattr(op, n)) for n in ("centre", "gain", "limit"))
        return Vector(f"$clip(({x.element} - {centre}) * {gain}, -{limit}, {limit})", x.size)

    def dense(self, op: ops.Dense, x: Vector) -> Vector:
        sums = self._declare(len(op.bias), zeroed=True)
        self._add_products(sums, op.weights, x)
        return Vector(f"{sums}[i] + {self._each('bias', op.bias)}", len(op.bias), sums)

    def int8_dense(self, op: ops.Int8Dense, x: Vector) -> Vector:
        size = len(op.bias)
        sums, out = self._declare(size, "int32_t", zeroed=True), self._declare(size)
        rounded = f"(int16_t)((int)({x.element} + {number(LEVELS + 1.5)}) - {LEVELS + 1})"
        self._add_products(sums, op.weights, Vector(rounded, x.size), "int16_t")
        step, bias = self._each("step", op.step), self._each("bias", op.bias)
        return Vector(f"(float){sums}[i] * {step} + {bias}", size, out)

    def activate(self, op: ops.Activate, x: Vector) -> Vector:
        function = self._function(f"activate_{op.function}", _ACTIVATIONS[op.function])
        return self._store(x._replace(element=f"{function}({x.element})"))

    def convolve(self, op: ops.Convolve, x: Vector) -> Vector:
        image, span, width = op.image, op.image.span, op.image.outputs(x.size)
        out, maps = self._declare(width), self._declare(math.prod(image.shape))
        index = pixel = f"(i - {span.start})"
        if image.channels_last:  # the maps run channel by channel, then row by row
            depth, area = image.shape[0] // image.frames, math.prod(image.shape[1:])
            channel = f"{pixel} / {depth * area} * {depth} + {pixel} % {depth}"
            index = f"({channel}) * {area} + {pixel} / {depth} % {area}"
        self._loop(span.start, span.stop, f"{maps}[{index}] = {x.element};")
        self._copy(Vector(x.element, span.start), out, math.prod(image.stages[-1].after))
        self._loop(span.stop, x.size, f"{out}[i + {width} - {x.size}] = {x.element};")
        for layer, (before, after, kernel, stride) in zip(op.layers, image.stages, strict=True):
            weights, bias = self._table("kernel", layer.weights), self._table("bias", layer.bias)
            source, area = maps, after[1] * after[2]
            maps = out if layer is op.layers[-1] else self._declare(math.prod(after))
            corner = f"{stride} * (i % {area} / {after[2]} * {before[2]} + i % {after[2]})"
            output = f"""
                const float *weight = {weights} + i / {area} * {layer.weights[0].size};
                const float *corner = {source} + {corner};
                float sum = {bias}[i / {area}];
                for (int c = 0; c < {before[0]}; ++c)
                    for (int row = 0; row < {kernel[0]}; ++row)
                        for (int j = 0; j < {kernel[1]}; ++j)
                            sum += *weight++ * corner[(c * {before[1]} + row) * {before[2]} + j];
                {maps}[i] = sum < 0.0f ? 0.0f : sum;"""
            self._loop(0, math.prod(after), output)
        return _slice(out, 0, width)

    def layer_norm(self, op: ops.LayerNorm, x: Vector) -> Vector:
        moments, share = self._declare(2, zeroed=True), number(1 / x.size)
        centred = f"({x.element} - {moments}[0])"
        self._loop(0, x.size, f"{moments}[0] += {share} * ({x.element});")
        self._loop(0, x.size, f"{moments}[1] += {share} * {centred} * {centred};")
        self.body.append(f"{moments}[1] = 1.0f / sqrtf({moments}[1] + {number(op.epsilon)});")
        gain, bias = self._each("gain", op.gain), self._each("bias", op.bias)
        return Vector(f"{centred} * {moments}[1] * {gain} + {bias}", x.size)

    def recurrent_cell(self, op: ops.RecurrentCell, x: Vector) -> Vector:
        size, inputs = op.memory.size, x.size
        self._function("sigmoid", "0.5f + 0.5f * $tanh(0.5f * x)")
        out = self._declare(inputs + size)  # the inputs, then the hidden state
        self._copy(x, out)
        x = self.emit(op.encoder, _slice(out, 0, inputs))
        if op.encoder and op.memory.encoder_skip:
            both = self._declare(x.size + inputs)
            self._copy(x, both)
            self._copy(_slice(out, 0, inputs), both, x.size)
            x = _slice(both, 0, x.size + inputs)
        for n in range(op.memory.layers):
            hidden, cell = (_slice(_STATE, at, at + size) for at in op.offsets(n))
            new = self._gates(op.from_input[n], x, size)
            old = self._gates(op.from_hidden[n], hidden, size)
            sums, h, c = list(map("{} + {}".format, new, old)), hidden.element, cell.element
            gru = f"""
                const float reset = $sigmoid({sums[0]}), update = $sigmoid({sums[1]});
                const float candidate = $tanh({new[2]} + reset * {old[2]});
                {out}[{inputs} + i] = {h} = candidate + update * ({h} - candidate);"""
            lstm = f"""
                const float input = $sigmoid({sums[0]}), forget = $sigmoid({sums[1]});
                {c} = forget * {c} + input * $tanh({sums[2]});
                {out}[{inputs} + i] = {h} = $sigmoid({sums[-1]}) * $tanh({c});"""
            self._loop(0, size, gru if op.memory.cell == "gru" else lstm)
            x = _slice(out, inputs, inputs + size)
        if op.norm:
            self._copy(self.layer_norm(op.norm, x), out, inputs)
        return _slice(out, 0, inputs + size) if op.memory.skip else x

    def beta_mean(self, op: ops.BetaMean, x: Vector) -> Vector:
        both = self.activate(ops.Activate("softplus"), x).array
        a, b = f"{both}[i]", f"{both}[{_index(op.size)}]"
        return Vector(f"({a} - {b}) / ({a} + {b} + 2.0f)", op.size)

    def scale_to_box(self, op: ops.ScaleToBox, x: Vector) -> Vector:
        y = "y" if (m := op.max_mean) is None else f"$clip(y, -{number(m)}, {number(m)})"
        y = f"$tanh({y})" if op.squash else y
        y = f"{self._each('offset', op.offset)} + {self._each('scale', op.scale)} * {y}"
        y = f"rintf({y})" if op.is_integer else y
        low, high = self._each("low", op.low), self._each("high", op.high)
        clipped = f"action[i] = $clip({y}, {low}, {high});"
        self._loop(0, x.size, f"const float y = {x.element};\n{clipped}")
        return _slice("action", 0, x.size)

    def argmax(self, op: ops.Argmax, x: Vector) -> Vector:
        firsts = self._table("firsts", np.cumsum([0, *op.groups]))
        group = f"""
            const float *logits = {self._store(x).array} + {firsts}[i];
            int best = 0;
            for (int j = 1; j < {firsts}[i + 1] - {firsts}[i]; ++j)
                if (logits[j] > logits[best]) best = j;
            action[i] = {self._table("starts", op.starts)}[i] + best;"""
        self._loop(0, len(op.groups), group)
        return _slice("action", 0, len(op.groups))

    def threshold(self, op: ops.Threshold, x: Vector) -> Vector:
        self._copy(Vector(f"{x.element} > 0.0f", x.size), "action")
        return _slice("action", 0, x.size)

    def remember_action(self, op: ops.RememberAction, x: Vector) -> Vector:
        remembered = Vector(f"(float){x.element}", x.size)
        if op.one_hot:
            pairs = self._table("one_hot", op.one_hot)
            is_set = f"action[{pairs}[2 * i]] == {pairs}[2 * i + 1]"
            remembered = Vector(f"{is_set} ? 1.0f : 0.0f", len(op.one_hot))
        self._copy(remembered, _STATE, op.state_at)
        return x

    def _gates(self, layer: ops.Dense, x: Vector, size: int) -> list[str]:
        """Element i of each of a recurrent layer's gates, before its activation."""
        sums = self._store(Vector(self._each("bias", layer.bias), len(layer.bias))).array
        self._add_products(sums, layer.weights, x)
        return [f"{sums}[{_index(first)}]" for first in range(0, len(layer.bias), size)]

    def _add_products(self, sums: str, weights: Array, x: Vector, kind: str = "float") -> None:
        """sums += weights · x. The table is [input][output], so that the inner loops vectorise."""
        product = f"({kind})(x * {self._table('weights', weights.T)}[{len(weights)} * i + j])"
        inner = [
            f"for (int j = {start}; j < {stop}; ++j) {sums}[j] += {product};"
            for start, stop in _vectorisable_ranges(len(weights))
        ]
        self._loop(0, x.size, "\n".join([f"const {kind} x = {x.element};", *inner]))

    def _store(self, x: Vector) -> Vector:
        array = x.array or self._declare(x.size)
        for start, stop in _vectorisable_ranges(x.size):
            self._loop(start, stop, f"{array}[i] = {x.element};")
        return Vector(f"{array}[i]", x.size, array)

    def _copy(self, x: Vector, array: str, at: int = 0) -> None:
        self._loop(0, x.size, f"{array}[{_index(at)}] = {x.element};")

    def _loop(self, start: int, stop: int, body: str) -> None:
        if "\n" in body:
            body = f"{{\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n}}"
        if start < stop:
            self.body.append(f"for (int i = {start}; i < {stop}; ++i) {body}")

    def _declare(self, size: int, kind: str = "float", zeroed: bool = False) -> str:
        name = f"x{len(self.body)}"
        self.body.append(f"{kind} {name}[{size}]{' = {0}' * zeroed};")
        return name

    def _each(self, role: str, values: Array | float) -> str:
        """Element i of a constant array, or a literal if one value serves for all."""
        array = np.ravel(values)
        return f"{self._table(role, array)}[i]" if array.size > 1 else number(array[0])

    def _table(self, role: str, values: ArrayLike) -> str:
        name = f"${role}{len(self.definitions)}"
        self.definitions[name] = constant_array(values, name)
        return name

    def _function(self, name: str, formula: str) -> str:
        self.definitions[name] = f"static inline float ${name}(float x) {{ return {formula}; }}"
        return f"${name}"


def number(value: float) -> str:
    """The shortest C literal that gives back the same float."""
    return f"{np.float32(value)!s}f"


def constant_array(values: ArrayLike, name: str) -> str:
    array = np.ravel(values)
    kind = "float" if array.dtype.kind == "f" else "int8_t" if array.dtype == np.int8 else "int"
    words = ", ".join(map(number if kind == "float" else str, array.tolist()))
    lines = textwrap.indent(textwrap.fill(words, 92, break_on_hyphens=False), "    ")
    return f"static const {kind} {name}[{array.size}] = {{\n{lines}\n}};"


def _slice(array: str, start: int, stop: int) -> Vector:
    return Vector(f"{array}[{_index(start)}]", stop - start)


def _index(offset: int) -> str:
    return f"{offset} + i" if offset else "i"


def _vectorisable_ranges(size: int) -> list[tuple[int, int]]:
    """Compilers vectorise a loop at -O2 only if its length divides evenly, so the rest is apart."""
    return list(pairwise(sorted({0, size // 8 * 8, size // 4 * 4, size})))

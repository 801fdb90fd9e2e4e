"""Each operation as C statements, in floats. `$` stands for the header's prefix."""

import math
import re
from itertools import pairwise

import numpy as np

from distill.export import operations as ops
from distill.export.c_code import STATE, CWriter, Vector, index, number, part

_ACTIVATIONS = {
    "tanh": "$tanh(x)",
    "relu": "x < 0.0f ? 0.0f : x",
    "elu": "x < 0.0f ? $decay(x) - 1.0f : x",
    "leaky_relu": "x < 0.0f ? 0.01f * x : x",
    "selu": "1.05070099f * (x < 0.0f ? 1.67326324f * ($decay(x) - 1.0f) : x)",
    "gelu": "x * (x < 0.0f ? $normal_tail(x) : 1.0f - $normal_tail(x))",
    "silu": "x * $logistic(x)",
    "sigmoid": "$logistic(x)",
    "gelu_tanh": "0.5f * x * (1.0f + $tanh(0.797884561f * x * (1.0f + 0.044715f * x * x)))",
    "softplus": "$softplus(x)",
    "softsign": "x / (1.0f + $abs(x))",
    "mish": "x > 20.0f ? x : x * $tanh($softplus(x))",
    "identity": "x",
}
_FUNCTIONS = {
    "abs": "$abs(x)",
    "sqrt": "x * $inverse_sqrt(x)",
    "exp": "x < 0.0f ? $decay(x) : 1.0f / $decay(x)",
    "reciprocal": "1.0f / x",
    "square": "x * x",
    "rsqrt": "$inverse_sqrt(x)",
}
# A dense layer sums this many outputs at a time, each in a register. A Cortex-M4F has 32.
_USUAL_BLOCK, _WIDEST_BLOCK = 16, 24
_ARRAY_ELEMENT = re.compile(r"[\w>-]+\[([^][]|\[[^][]+])+]")  # whose index may be a table's


class CTarget(CWriter):
    kind = "float"

    def replace_invalid(self, op: ops.ReplaceInvalid, x: Vector) -> Vector:
        if not _ARRAY_ELEMENT.fullmatch(x.element):  # nothing else has an address
            x = self._store(x)
        return Vector(f"$valid_or(&{x.element}, {self._each('fallback', op.fallback)})", x.size)

    def add(self, op: ops.Add, x: Vector) -> Vector:
        return x._replace(element=f"({x.element} + {self._each('offset', op.values)})")

    def multiply(self, op: ops.Multiply, x: Vector) -> Vector:
        return x._replace(element=f"({x.element} * {self._each('scale', op.values)})")

    def clip(self, op: ops.Clip, x: Vector) -> Vector:
        low, high = self._each("low", op.low), self._each("high", op.high)
        return x._replace(element=f"$clip({x.element}, {low}, {high})")

    def stack_frames(self, op: ops.StackFrames, x: Vector) -> Vector:
        earlier, width = len(op.blank), op.inputs.width(x.size)
        out = self._declare(width, zeroed=True)
        if earlier:
            frames = f"{STATE}[0] < 0.5f ? {self._each('blank', op.blank)} : {STATE}[1 + i]"
            self._copy(Vector(frames, earlier), out)
        self._copy(x, out, earlier)
        limit = op.inputs.time_limit
        if limit:
            self.body.append(f"{out}[{width - 1}] = 1.0f - {STATE}[0] / {number(limit)};")
        self._copy(part(out, width - earlier, width), STATE, 1)
        if op.inputs.counts_steps:
            self.body.append(f"{STATE}[0] += 1.0f;")
        return part(out, 0, width)

    def append_history(self, op: ops.AppendHistory, x: Vector) -> Vector:
        h, out = op.history, self._declare(op.history.width)
        self._copy(x, out)
        self._copy(Vector(f"({out}[i] - {STATE}[1 + i]) * {STATE}[0]", x.size), out, x.size)
        self._shift_history(h, out)
        return part(out, 0, h.width)

    def normalise(self, op: ops.Normalise, x: Vector) -> Vector:
        centre, gain, limit = (self._each(n, getattr(op, n)) for n in ("centre", "gain", "limit"))
        return Vector(f"$clip(({x.element} - {centre}) * {gain}, -{limit}, {limit})", x.size)

    def dense(self, op: ops.Dense, x: Vector) -> Vector:
        """Each block of outputs has its biases, and then its weights for each input in turn."""
        inputs, size = self._store(x).array, len(op.bias)
        out, rows = self._declare(size), np.vstack([op.bias, op.weights.T])
        count = max(0, math.ceil((size - _WIDEST_BLOCK) / _USUAL_BLOCK))
        blocks = np.hsplit(rows, _USUAL_BLOCK * np.arange(1, count + 1))
        table = self._table("weights", np.concatenate([block.ravel() for block in blocks]))

        def call(width: int, place: str) -> str:
            places = (
                f"{table} + {place} * {_USUAL_BLOCK * len(rows)}, {out} + {place} * {_USUAL_BLOCK}"
            )
            return f"{self._block_function(width)}({inputs}, {x.size}, {places});"

        if count:
            self._loop(0, count, call(_USUAL_BLOCK, "i"))
        self.body.append(call(blocks[-1].shape[1], str(count)))
        return Vector(f"{out}[i]", size, out)

    def activate(self, op: ops.Activate, x: Vector) -> Vector:
        function = self._function(f"activate_{op.function}", _ACTIVATIONS[op.function])
        return self._store(x._replace(element=f"{function}({x.element})"))

    def convolve(self, op: ops.Convolve, x: Vector) -> Vector:
        image, span, width = op.image, op.image.span, op.image.outputs(x.size)
        out, maps = self._declare(width), self._declare(math.prod(image.shape))
        place = pixel = f"(i - {span.start})"
        if image.channels_last:  # the maps run channel by channel, then row by row
            depth, area = image.shape[0] // image.frames, math.prod(image.shape[1:])
            channel = f"{pixel} / {depth * area} * {depth} + {pixel} % {depth}"
            place = f"({channel}) * {area} + {pixel} / {depth} % {area}"
        self._loop(span.start, span.stop, f"{maps}[{place}] = {x.element};")
        self._copy(Vector(x.element, span.start), out, math.prod(image.stages[-1].after))
        self._loop(span.stop, x.size, f"{out}[i + {width} - {x.size}] = {x.element};")
        for layer, (before, after, kernel, stride) in zip(op.layers, image.stages, strict=True):
            weights, bias = self._table("kernel", layer.weights), self._table("bias", layer.bias)
            source, area = maps, after[1] * after[2]
            maps = out if layer is op.layers[-1] else self._declare(math.prod(after))
            corner = f"{stride} * (i % {area} / {after[2]} * {before[2]} + i % {after[2]})"
            offset = f"(c * {before[1]} + row) * {before[2]} + j"
            output = f"""
                const float *weight = {weights} + i / {area} * {layer.weights[0].size};
                const float *corner = {source} + {corner};
                float sum = $$READ(float, {bias}[i / {area}]);
                for (int c = 0; c < {before[0]}; ++c)
                    for (int row = 0; row < {kernel[0]}; ++row)
                        for (int j = 0; j < {kernel[1]}; ++j, ++weight)
                            sum += $$READ(float, *weight) * corner[{offset}];
                {maps}[i] = sum < 0.0f ? 0.0f : sum;"""
            self._loop(0, math.prod(after), output)
        return part(out, 0, width)

    def layer_norm(self, op: ops.LayerNorm, x: Vector) -> Vector:
        moments, share = self._declare(2, zeroed=True), number(1 / x.size)
        centred = f"({x.element} - {moments}[0])"
        self._loop(0, x.size, f"{moments}[0] += {share} * ({x.element});")
        self._loop(0, x.size, f"{moments}[1] += {share} * {centred} * {centred};")
        self.body.append(f"{moments}[1] = $inverse_sqrt({moments}[1] + {number(op.epsilon)});")
        gain, bias = self._each("gain", op.gain), self._each("bias", op.bias)
        return Vector(f"{centred} * {moments}[1] * {gain} + {bias}", x.size)

    def recurrent_cell(self, op: ops.RecurrentCell, x: Vector) -> Vector:
        size, inputs = op.memory.size, x.size
        self._function("sigmoid", "0.5f + 0.5f * $tanh(0.5f * x)")
        out = self._declare(inputs + size)  # the inputs, then the hidden state
        self._copy(x, out)
        x = self.emit(op.encoder, part(out, 0, inputs))
        if op.encoder and op.memory.encoder_skip:
            both = self._declare(x.size + inputs)
            self._copy(x, both)
            self._copy(part(out, 0, inputs), both, x.size)
            x = part(both, 0, x.size + inputs)
        for n in range(op.memory.layers):
            hidden, cell = (part(STATE, at, at + size) for at in op.offsets(n))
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
            x = part(out, inputs, inputs + size)
        if op.norm:
            self._copy(self.layer_norm(op.norm, x), out, inputs)
        return part(out, 0, inputs + size) if op.memory.skip else x

    def function(self, op: ops.Function, x: Vector) -> Vector:
        function = self._function(f"function_{op.name}", _FUNCTIONS[op.name])
        return x._replace(element=f"{function}({x.element})")

    def softmax(self, op: ops.Softmax, x: Vector) -> Vector:
        x, totals = self._store(x), self._declare(2, zeroed=True)  # the largest, and the sum
        most, total = f"{totals}[0]", f"{totals}[1]"
        self._loop(0, x.size, f"if (i == 0 || {x.element} > {most}) {most} = {x.element};")
        self._loop(0, x.size, f"{total} += {x.element} = $decay({x.element} - {most});")
        return x._replace(element=f"({x.element} / {total})")

    def combined(self, step: ops.Combine, inputs: list[Vector]) -> Vector:
        if step.how != "join":
            sign = " + " if step.how == "add" else " * "
            return Vector(f"({sign.join(each.element for each in inputs)})", inputs[0].size)
        size, at = sum(each.size for each in inputs), 0
        out = self._declare(size)
        for each in inputs:
            self._copy(each, out, at)
            at += each.size
        return Vector(f"{out}[i]", size, out)

    def kept(self, x: Vector) -> Vector:
        return self._store(x)._replace(array="")  # so that nothing overwrites it

    def beta_mean(self, op: ops.BetaMean, x: Vector) -> Vector:
        both = self.activate(ops.Activate("softplus"), x).array
        a, b = f"{both}[i]", f"{both}[{index(op.size)}]"
        return Vector(f"({a} - {b}) / ({a} + {b} + 2.0f)", op.size)

    def scale_to_box(self, op: ops.ScaleToBox, x: Vector) -> Vector:
        m = op.max_mean
        y = "y" if m is None else f"$clip(y, -{number(m)}, {number(m)})"
        y = f"$tanh({y})" if op.squash else y
        y = f"{self._each('offset', op.offset)} + {self._each('scale', op.scale)} * {y}"
        y = f"$round({y})" if op.is_integer else y
        low, high = self._each("low", op.low), self._each("high", op.high)
        clipped = f"action[i] = $clip({y}, {low}, {high});"
        self._loop(0, x.size, f"const float y = {x.element};\n{clipped}")
        return part("action", 0, x.size)

    def _gates(self, layer: ops.Dense, x: Vector, size: int) -> list[str]:
        """Element i of each of a recurrent layer's gates, before its activation."""
        sums = self.dense(layer, x).array
        return [f"{sums}[{index(first)}]" for first in range(0, len(layer.bias), size)]

    def _block_function(self, width: int) -> str:
        def each(statement: str) -> str:
            return " ".join(statement.format(j) for j in range(width))

        arguments = "const float *x, int inputs, const float *w, float *y"
        lines = [
            f"$$SHARED void $dense{width}({arguments}) {{",
            *_wrapped(each("float s{0} = $$READ(float, w[{0}]);"), 1),
            "    for (int i = 0; i < inputs; ++i) {",
            f"        const float v = x[i];\n        w += {width};",
            *_wrapped(each("s{0} += v * $$READ(float, w[{0}]);"), 2),
            "    }",
            *_wrapped(each("y[{0}] = s{0};"), 1),
            "}",
        ]
        self.definitions[f"dense{width}"] = "\n".join(lines)
        return f"$dense{width}"

    def _function(self, name: str, formula: str) -> str:
        self.definitions[name] = f"static inline float ${name}(float x) {{ return {formula}; }}"
        return f"${name}"

    def _ranges(self, size: int) -> list[tuple[int, int]]:
        """Compilers vectorise a loop at -O2 only if its length divides evenly."""
        return list(pairwise(sorted({0, size // 8 * 8, size // 4 * 4, size})))


def _wrapped(statements: str, depth: int) -> list[str]:
    return ["    " * depth + line.strip() for line in re.findall(r"(?:[^;]+;){1,2}", statements)]

"""Each operation as nodes of a `Graph`. A value is the name of a tensor [batch, n].

Converters to float16 cut every finite constant down to 10,000. So no constant that matters is that
large: large values are scaled by a power of two, which changes no bit of a float32 result.
"""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from distill.arrays import Array, Floats
from distill.export import operations as ops
from distill.export.graph import Graph
from distill.export.quantise import LEVELS

_LARGEST = 8192.0  # of a constant
_SHRINK = 2.0**-100  # brings INVALID_FROM to about 1
_ACTIVATIONS = {
    "tanh": "Tanh",
    "relu": "Relu",
    "elu": "Elu",
    "leaky_relu": "LeakyRelu",
    "selu": "Selu",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "identity": "Identity",
}


class GraphTarget(Graph, ops.Target[str]):
    def __init__(self) -> None:
        super().__init__()
        self.state = ""  # the tensor [batch, n] of the state
        self.next_state: dict[int, str] = {}  # its parts, by their offsets
        self._logits = self._mask = ""

    def replace_invalid(self, op: ops.ReplaceInvalid, x: str) -> str:
        return self.valid_or(x, op.fallback)

    def pick(self, op: ops.Pick, x: str) -> str:
        return self.node("Gather", x, op.indices, axis=1)

    def add(self, op: ops.Add, x: str) -> str:
        unit = _unit_for(op.values)
        return self._times(self.node("Add", self._times(x, 1 / unit), op.values / unit), unit)

    def multiply(self, op: ops.Multiply, x: str) -> str:
        return self._times(x, op.values)

    def clip(self, op: ops.Clip, x: str) -> str:
        return self._clip(x, op.low, op.high)

    def keep_mask(self, op: ops.KeepMask, x: str) -> str:
        self._mask = self.node("Greater", self.pick(ops.Pick(op.indices), x), op.thresholds)
        return x

    def apply_mask(self, op: ops.ApplyMask, x: str) -> str:
        return self.node("Where", self._mask, x, op.lowest)

    def one_hot(self, op: ops.OneHot, x: str) -> str:
        distance = self.node("Abs", self.node("Sub", x, np.nan_to_num(op.categories)))
        ones = self._as_numbers(self.node("Less", distance, 0.5))
        return self.node("Where", np.isnan(op.categories), x, ones)

    def stack_frames(self, op: ops.StackFrames, x: str) -> str:
        inputs, earlier, node = op.inputs, len(op.blank), self.node
        if inputs.zeros:
            x = self.joined([x, self.zeros(x, inputs.zeros)])
        if not inputs.counts_steps:
            return x
        steps = self.slice(self.state, 0, 1)
        if inputs.time_limit:
            time_left = node("Sub", 1.0, node("Div", steps, float(inputs.time_limit)))
            x = node("Concat", x, time_left, axis=1)
        self.next_state[0] = node("Add", steps, 1.0)
        if earlier:
            stored, frame = self.slice(self.state, 1, 1 + earlier), earlier // (inputs.frames - 1)
            x = node("Concat", node("Where", node("Less", steps, 0.5), op.blank, stored), x, axis=1)
            self.next_state[1] = self.slice(x, frame, frame + earlier)
        return x

    def append_history(self, op: ops.AppendHistory, x: str) -> str:
        h, node, begun = op.history, self.node, self.slice(self.state, 0, 1)
        change = node("Mul", node("Sub", x, self.slice(self.state, 1, 1 + h.observed)), begun)
        x = node("Concat", x, change, self.slice(self.state, 1 + h.observed, h.state_size), axis=1)
        self.next_state |= {0: node("Max", begun, 1.0), 1: self.slice(x, 0, h.actions_at - 1)}
        if h.steps > 1:
            older_actions = self.slice(self.state, h.actions_at, h.state_size - h.acted)
            self.next_state[h.actions_at + h.acted] = older_actions
        return x

    def normalise(self, op: ops.Normalise, x: str) -> str:
        # As near to 1 as keeps the centre, σ and the gain within float16's reach.
        with np.errstate(divide="ignore"):
            spread = np.where(op.gain, 1 / np.abs(op.gain), 0)
        unit = _unit_for(op.centre, spread) / _unit_for(op.gain)
        centred = self.node("Sub", self._times(x, 1 / unit), op.centre / unit)
        x = self.node("Mul", centred, op.gain * unit)
        return self._clip(x, -op.limit, op.limit)

    def dense(self, op: ops.Dense, x: str) -> str:
        return self.node("Gemm", x, op.weights, op.bias, transB=1)

    def int8_dense(self, op: ops.Int8Dense, x: str) -> str:
        x = self.node("Sub", self.node("Floor", self.node("Add", x, LEVELS + 1.5)), LEVELS + 1.0)
        sums = self.node("MatMulInteger", self.node("Cast", x, to="int8"), op.weights.T)
        return self.node(
            "Add", self.node("Mul", self.node("Cast", sums, to="float32"), op.step), op.bias
        )

    def activate(self, op: ops.Activate, x: str) -> str:
        node = self.node
        match op.function:
            case "silu":
                return node("Mul", x, node("Sigmoid", x))
            case "mish":
                return node("Mul", x, node("Tanh", node("Softplus", x)))
            case "gelu":
                gate = node("Erf", node("Div", x, 2**0.5))
            case "gelu_tanh":
                cubic = node("Mul", x, node("Add", node("Mul", node("Mul", x, x), 0.044715), 1.0))
                gate = node("Tanh", node("Mul", cubic, (2 / np.pi) ** 0.5))
            case _:
                return node(_ACTIVATIONS[op.function], x)
        return node("Mul", node("Mul", x, node("Add", gate, 1.0)), 0.5)

    def convolve(self, op: ops.Convolve, x: str) -> str:
        image, span, node = op.image, op.image.span, self.node
        maps = self.slice(x, span.start, span.stop)
        if image.channels_last:
            maps = node("Reshape", maps, [-1, *image.shape[1:], image.shape[0] // image.frames])
            maps = node("Transpose", maps, perm=[0, 3, 1, 2])
        maps = node("Reshape", maps, [-1, *image.shape])
        for layer, stage in zip(op.layers, image.stages, strict=True):
            maps = node("Conv", maps, layer.weights, layer.bias, strides=[stage.stride] * 2)
            maps = node("Relu", maps)
        others = [
            self.slice(x, a, b) for a, b in ((0, span.start), (span.stop, op.inputs)) if a < b
        ]
        return node("Concat", node("Flatten", maps), *others, axis=1)

    def layer_norm(self, op: ops.LayerNorm, x: str) -> str:
        """In basic operators, since ONNX has had one of its own only since opset 17."""
        size, node = len(op.gain), self.node
        mean = ops.Dense(np.full((1, size), 1 / size, np.float32), np.zeros(1, np.float32))
        centred = node("Sub", x, self.dense(mean, x))
        variance = node("Add", self.dense(mean, node("Mul", centred, centred)), float(op.epsilon))
        return node(
            "Add", node("Mul", node("Div", centred, node("Sqrt", variance)), op.gain), op.bias
        )

    def recurrent_cell(self, op: ops.RecurrentCell, x: str) -> str:
        """The cell in basic operators, which small runtimes have more often than GRU and LSTM."""
        size, inputs, node = op.memory.size, x, self.node

        def gate(sums: str, number: int) -> str:
            return self.slice(sums, number * size, (number + 1) * size)

        x = self.emit(op.encoder, x)
        if op.encoder and op.memory.encoder_skip:
            x = node("Concat", x, inputs, axis=1)
        for n in range(op.memory.layers):
            hidden_at, cell_at = op.offsets(n)
            hidden = self.slice(self.state, hidden_at, hidden_at + size)
            new, old = self.dense(op.from_input[n], x), self.dense(op.from_hidden[n], hidden)
            sums = node("Add", new, old)
            # A GRU's reset and update gates, or an LSTM's input and forget gates.
            first, second = (node("Sigmoid", gate(sums, i)) for i in (0, 1))
            if op.memory.cell == "gru":
                candidate = node(
                    "Tanh", node("Add", gate(new, 2), node("Mul", first, gate(old, 2)))
                )
                x = node("Add", candidate, node("Mul", second, node("Sub", hidden, candidate)))
            else:
                kept = node("Mul", second, self.slice(self.state, cell_at, cell_at + size))
                cell = node("Add", kept, node("Mul", first, node("Tanh", gate(sums, 2))))
                x = node("Mul", node("Sigmoid", gate(sums, 3)), node("Tanh", cell))
                self.next_state[cell_at] = cell
            self.next_state[hidden_at] = x
        x = self.layer_norm(op.norm, x) if op.norm else x
        return node("Concat", inputs, x, axis=1) if op.memory.skip else x

    def function(self, op: ops.Function, x: str) -> str:
        match op.name:
            case "square":
                return self.node("Mul", x, x)
            case "reciprocal":
                return self.node("Div", 1.0, x)
            case "rsqrt":
                return self.node("Div", 1.0, self.node("Sqrt", x))
        return self.node(op.name.capitalize(), x)

    def softmax(self, op: ops.Softmax, x: str) -> str:
        return self.node("Softmax", x, axis=1)

    def combined(self, step: ops.Combine, inputs: list[str]) -> str:
        if step.how == "join":
            return self.joined(inputs)
        return self.node("Add" if step.how == "add" else "Mul", *inputs)

    def beta_mean(self, op: ops.BetaMean, x: str) -> str:
        x = self.activate(ops.Activate("softplus"), x)
        a, b, node = self.slice(x, 0, op.size), self.slice(x, op.size, 2 * op.size), self.node
        return node("Div", node("Sub", a, b), node("Add", node("Add", a, b), 2.0))

    def scale_to_box(self, op: ops.ScaleToBox, x: str) -> str:
        if op.max_mean is not None:
            x = self._clip(x, -float(op.max_mean), float(op.max_mean))
        x = self.node("Tanh", x) if op.squash else x
        low, high = _unbounded(op.low), _unbounded(op.high)
        unit = _unit_for(op.offset, op.scale, low, high)
        x = self.node("Add", self.node("Mul", x, op.scale / unit), op.offset / unit)
        x = self._times(self._clip(x, low / unit, high / unit), unit)
        return self.node("Round", x) if op.is_integer else x

    def argmax(self, op: ops.Argmax, x: str) -> str:
        self._logits = x
        if op.is_scalar:
            return self.node("Add", self.node("ArgMax", x, axis=1, keepdims=0), op.starts)
        spans = pairwise(accumulate(op.groups, initial=0))
        best = (self.node("ArgMax", self.slice(x, *span), axis=1, keepdims=1) for span in spans)
        return self.node("Add", self.node("Concat", *best, axis=1), op.starts)

    def threshold(self, op: ops.Threshold, x: str) -> str:
        return self.node("Cast", self.node("Greater", x, 0.0), to="int64")

    def remember_action(self, op: ops.RememberAction, x: str) -> str:
        remembered = x
        if op.one_hot:
            indices, values = zip(*op.one_hot, strict=True)
            columns = self.node("Gather", self.node("Flatten", x), indices, axis=1)
            remembered = self._as_numbers(self.node("Equal", columns, values))
        elif not op.is_float:
            remembered = self._as_numbers(self.node("Equal", x, [1]))
        self.next_state[op.state_at] = remembered
        return x

    def give_scores(self, op: ops.GiveScores, x: str) -> str:
        operator = {"probabilities": "Softmax", "log_probabilities": "LogSoftmax"}.get(op.gives)
        return self.node(operator, self._logits, axis=1) if operator else self._logits

    def valid_or(self, x: str, fallback: Any) -> str:
        """`x`, with `fallback` in place of each invalid element."""
        return self.node("Where", self._is_valid(x), x, fallback)

    def zeros(self, valid: str, size: int) -> str:
        """[batch, size], for the batch of a tensor that holds no NaN or infinity."""
        return self.node("Mul", self.slice(valid, 0, 1), np.zeros(size, np.float32))

    def state_after(self) -> str:
        """The next state, once all operations have been emitted."""
        return self.valid_or(self.joined([x for _, x in sorted(self.next_state.items())]), 0.0)

    def _is_valid(self, x: str) -> str:
        """NaN fails the comparison. In float16, every finite value is valid."""
        size = self.node("Mul", self.node("Abs", x), _SHRINK)
        return self.node("Less", size, ops.INVALID_FROM * _SHRINK)

    def _as_numbers(self, flags: str) -> str:
        """Not by a Cast, whose type a converter to float16 may leave as it is."""
        return self.node("Where", flags, 1.0, 0.0)

    def _times(self, x: str, factors: Array) -> str:
        return x if (factors == 1).all() else self.node("Mul", x, factors)

    def _clip(self, x: str, low: Any, high: Any) -> str:
        for operator, bound in (("Max", _unbounded(low)), ("Min", _unbounded(high))):
            if np.isfinite(bound).any():
                x = self.node(operator, x, bound)
        return x


def _unbounded(bounds: Array | float) -> Floats:
    """With infinity in place of a bound that stands for none, since converters keep that."""
    given = np.asarray(bounds, np.float32)
    return np.where(np.abs(given) < ops.INVALID_FROM, given, np.copysign(np.float32("inf"), given))


def _unit_for(*constants: Array) -> Floats:
    """For each element, the least power of two from 1 up that brings these within `_LARGEST`."""
    sizes = np.nan_to_num(np.abs(np.broadcast_arrays(*constants)), posinf=0).max(0)
    return np.exp2(np.ceil(np.log2(np.maximum(sizes / _LARGEST, 1)))).astype(np.float32)

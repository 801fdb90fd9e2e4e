"""Each operation as ONNX nodes. A value is the name of a tensor [batch, n]."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from distill.export import operations as ops
from distill.export.onnx_names import INTERNAL
from distill.export.quantise import LEVELS
from distill.extras import require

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


class OnnxTarget(ops.Target[str]):
    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx", "exporting ONNX")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.state = ""  # the tensor [batch, n] of the policy's state
        self.next_state: dict[int, str] = {}  # its parts, by their offsets

    def replace_invalid(self, op: ops.ReplaceInvalid, x: str) -> str:
        return self.valid_or(x, op.fallback)

    def stack_frames(self, op: ops.StackFrames, x: str) -> str:
        inputs, earlier, node = op.inputs, len(op.blank), self.node
        if inputs.zeros:
            x = node("Pad", x, [0, 0, 0, inputs.zeros])
        if not inputs.counts_steps:
            return x
        steps = self._slice(self.state, 0, 1)
        if inputs.time_limit:
            time_left = node("Sub", 1.0, node("Div", steps, float(inputs.time_limit)))
            x = node("Concat", x, time_left, axis=1)
        self.next_state[0] = node("Add", steps, 1.0)
        if earlier:
            stored, frame = self._slice(self.state, 1, 1 + earlier), earlier // (inputs.frames - 1)
            x = node(
                "Concat", node("Where", node("Equal", steps, 0.0), op.blank, stored), x, axis=1
            )
            self.next_state[1] = self._slice(x, frame, frame + earlier)
        return x

    def append_history(self, op: ops.AppendHistory, x: str) -> str:
        h, node, begun = op.history, self.node, self._slice(self.state, 0, 1)
        change = node("Mul", node("Sub", x, self._slice(self.state, 1, 1 + h.observed)), begun)
        x = node("Concat", x, change, self._slice(self.state, 1 + h.observed, h.state_size), axis=1)
        self.next_state |= {0: node("Max", begun, 1.0), 1: self._slice(x, 0, h.actions_at - 1)}
        if h.steps > 1:
            older_actions = self._slice(self.state, h.actions_at, h.state_size - h.acted)
            self.next_state[h.actions_at + h.acted] = older_actions
        return x

    def normalise(self, op: ops.Normalise, x: str) -> str:
        x = self.node("Mul", self.node("Sub", x, op.centre), op.gain)
        return self._clip(x, -op.limit, op.limit)

    def dense(self, op: ops.Dense, x: str) -> str:
        return self.node("Gemm", x, op.weights, op.bias, transB=1)

    def int8_dense(self, op: ops.Int8Dense, x: str) -> str:
        x = self.node("Sub", self.node("Floor", self.node("Add", x, LEVELS + 1.5)), LEVELS + 1.0)
        sums = self.node("MatMulInteger", self._cast(x, "INT8"), op.weights.T)
        return self.node("Add", self.node("Mul", self._cast(sums, "FLOAT"), op.step), op.bias)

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
        maps = self._slice(x, span.start, span.stop)
        if image.channels_last:
            maps = node("Reshape", maps, [-1, *image.shape[1:], image.shape[0] // image.frames])
            maps = node("Transpose", maps, perm=[0, 3, 1, 2])
        maps = node("Reshape", maps, [-1, *image.shape])
        for layer, stage in zip(op.layers, image.stages, strict=True):
            maps = node("Conv", maps, layer.weights, layer.bias, strides=[stage.stride] * 2)
            maps = node("Relu", maps)
        others = [
            self._slice(x, a, b) for a, b in ((0, span.start), (span.stop, op.inputs)) if a < b
        ]
        return node("Concat", node("Flatten", maps), *others, axis=1)

    def layer_norm(self, op: ops.LayerNorm, x: str) -> str:
        return self.node("LayerNormalization", x, op.gain, op.bias, epsilon=op.epsilon)

    def recurrent_cell(self, op: ops.RecurrentCell, x: str) -> str:
        """The cell in basic operators, which small runtimes have more often than GRU and LSTM."""
        size, inputs, node = op.memory.size, x, self.node

        def gate(sums: str, number: int) -> str:
            return self._slice(sums, number * size, (number + 1) * size)

        x = self.emit(op.encoder, x)
        if op.encoder and op.memory.encoder_skip:
            x = node("Concat", x, inputs, axis=1)
        for n in range(op.memory.layers):
            hidden_at, cell_at = op.offsets(n)
            hidden = self._slice(self.state, hidden_at, hidden_at + size)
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
                kept = node("Mul", second, self._slice(self.state, cell_at, cell_at + size))
                cell = node("Add", kept, node("Mul", first, node("Tanh", gate(sums, 2))))
                x = node("Mul", node("Sigmoid", gate(sums, 3)), node("Tanh", cell))
                self.next_state[cell_at] = cell
            self.next_state[hidden_at] = x
        x = self.layer_norm(op.norm, x) if op.norm else x
        return node("Concat", inputs, x, axis=1) if op.memory.skip else x

    def beta_mean(self, op: ops.BetaMean, x: str) -> str:
        x = self.activate(ops.Activate("softplus"), x)
        a, b, node = self._slice(x, 0, op.size), self._slice(x, op.size, 2 * op.size), self.node
        return node("Div", node("Sub", a, b), node("Add", node("Add", a, b), 2.0))

    def scale_to_box(self, op: ops.ScaleToBox, x: str) -> str:
        if op.max_mean is not None:
            x = self._clip(x, -float(op.max_mean), float(op.max_mean))
        x = self.node("Tanh", x) if op.squash else x
        x = self.node("Add", self.node("Mul", x, op.scale), op.offset)
        return self._clip(self.node("Round", x) if op.is_integer else x, op.low, op.high)

    def argmax(self, op: ops.Argmax, x: str) -> str:
        if op.is_scalar:
            return self.node("Add", self.node("ArgMax", x, axis=1, keepdims=0), op.starts)
        spans = pairwise(accumulate(op.groups, initial=0))
        best = (self.node("ArgMax", self._slice(x, *span), axis=1) for span in spans)
        return self.node("Add", self.node("Concat", *best, axis=1), op.starts)

    def threshold(self, op: ops.Threshold, x: str) -> str:
        return self._cast(self.node("Greater", x, 0.0), "INT64")

    def remember_action(self, op: ops.RememberAction, x: str) -> str:
        remembered = x
        if op.one_hot:
            indices, values = zip(*op.one_hot, strict=True)
            columns = self.node("Gather", self.node("Flatten", x), indices, axis=1)
            remembered = self.node("Equal", columns, values)
        self.next_state[op.state_at] = x if op.is_float else self._cast(remembered, "FLOAT")
        return x

    def node(self, operator: str, *inputs: Any, out: str | None = None, **attributes: Any) -> str:
        """Adds a node, and gives its output's name. An input is a tensor's name or a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        out = out or f"{INTERNAL}{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [out], **attributes))
        return out

    def valid_or(self, x: str, fallback: Any) -> str:
        """`x`, with `fallback` in place of each invalid element. NaN fails the comparison."""
        is_valid = self.node("Less", self.node("Abs", x), ops.INVALID_FROM)
        return self.node("Where", is_valid, x, fallback)

    def _cast(self, x: str, kind: str) -> str:
        return self.node("Cast", x, to=getattr(self.onnx.TensorProto, kind))

    def _clip(self, x: str, low: Any, high: Any) -> str:
        return self.node("Min", self.node("Max", x, low), high)

    def _slice(self, x: str, start: int, stop: int) -> str:
        return self.node("Slice", x, [start], [stop], [1])

    def _constant(self, value: Any) -> str:
        """A float becomes float32, and a sequence of integers int64."""
        if not isinstance(value, np.ndarray):
            value = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        name = f"{INTERNAL}c{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(value, name))
        return name

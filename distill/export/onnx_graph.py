"""A program as an ONNX model."""

from typing import Any

import numpy as np

from distill.export.program import (
    INVALID_FROM,
    BoxOutput,
    Cell,
    ChoiceOutput,
    Convolved,
    Dense,
    Program,
    Scaling,
)
from distill.export.quantise import LEVELS
from distill.extras import require
from distill.policies.history import History

_OPSET, _IR_VERSION = 17, 8
_ACTIVATIONS = {
    "tanh": "Tanh",
    "relu": "Relu",
    "elu": "Elu",
    "leaky_relu": "LeakyRelu",
    "selu": "Selu",
    "sigmoid": "Sigmoid",
}


class OnnxBuilder:
    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx", "exporting ONNX")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(
        self, operator: str, *inputs: Any, out: str | None = None, **attributes: Any
    ) -> str:
        """Add a node, and give its output's name. An input is a name, a float or an array."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        out = out or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [out], **attributes))
        return out

    def cast(self, x: str, kind: str) -> str:
        return self("Cast", x, to=getattr(self.onnx.TensorProto, kind))

    def clip(self, x: str, low: Any, high: Any) -> str:
        return self("Min", self("Max", x, low), high)

    def valid_or(self, x: str, fallback: Any, out: str | None = None) -> str:
        """`x`, with `fallback` in place of each invalid element. NaN fails the comparison."""
        return self("Where", self("Less", self("Abs", x), INVALID_FROM), x, fallback, out=out)

    def columns(self, x: str, start: int, stop: int) -> str:
        return self("Slice", x, *(np.array([n], np.int64) for n in (start, stop, 1)))

    def value(self, name: str, kind: str, *shape: int) -> Any:
        element = getattr(self.onnx.TensorProto, kind)
        return self.onnx.helper.make_tensor_value_info(name, element, ["batch", *shape])

    def _constant(self, value: Any) -> str:
        array = (
            np.array(value, np.float32) if isinstance(value, float) else np.ascontiguousarray(value)
        )
        self.constants.append(
            self.onnx.numpy_helper.from_array(array, name := f"c{len(self.constants)}")
        )
        return name


def to_onnx(program: Program) -> bytes:
    graph = OnnxBuilder()
    x, history = graph.valid_or("obs", program.fallback), program.history
    x, state = _history(graph, history, x) if history else _inputs(graph, program, x)
    carried: list[str] = []
    if program.scaling:
        x = _scale(graph, program.scaling, x)
    if program.convolved:
        x = _convolve(graph, program.convolved, x, len(program.blank))
    if program.cell:
        x, carried = _cell(graph, program.cell, x)
    if program.may_round_nan:
        x = graph.valid_or(x, 0.0)
    for layer in program.layers:
        x = _dense(graph, layer, x)
        if layer is not program.layers[-1]:
            x = _activate(graph, program.activation, x)
    x, output = graph.valid_or(x, 0.0), program.output
    if isinstance(output, BoxOutput):
        x, action = _box(graph, output, x), graph.value("action", "FLOAT", program.action_size)
    else:
        shape = () if output.is_single else (program.action_size,)
        x, action = _choices(graph, output, x), graph.value("action", "INT64", *shape)
    graph("Identity", x, out="action")
    inputs, outputs = [graph.value("obs", "FLOAT", program.observed)], [action]
    if history:
        older = graph.columns("state_in", history.actions_at, history.state_size - history.acted)
        state += [_remembered(graph, output, x), *[older] * (history.steps > 1)]
    if program.state_size:
        graph.valid_or(graph("Concat", *state, *carried, axis=1), 0.0, out="state_out")
        inputs.append(graph.value("state_in", "FLOAT", program.state_size))
        outputs.append(graph.value("state_out", "FLOAT", program.state_size))
    helper = graph.onnx.helper
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="distill",
    )
    facts = {"env": program.env, "observations": program.observation_words}
    facts["observes"] = ",".join(program.observes or ())
    facts |= program.metadata | {"guesses": "\n".join(program.guesses)}
    helper.set_model_props(model, {key: value for key, value in facts.items() if value})
    graph.onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def _inputs(graph: OnnxBuilder, program: Program, x: str) -> tuple[str, list[str]]:
    """The network's inputs, and the parts of the next state."""
    inputs = program.inputs
    if inputs.zeros:
        x = graph("Pad", x, np.array([0, 0, 0, inputs.zeros], np.int64))
    if not inputs.counts_steps:
        return x, []
    steps = graph.columns("state_in", 0, 1)
    if inputs.time_limit:
        time_left = graph("Sub", 1.0, graph("Div", steps, float(inputs.time_limit)))
        x = graph("Concat", x, time_left, axis=1)
    state = [graph("Add", steps, 1.0)]
    if inputs.frames > 1:
        earlier = inputs.state_size(program.observed) - 1
        blank, stored = program.blank[:earlier], graph.columns("state_in", 1, 1 + earlier)
        x = graph("Concat", graph("Where", graph("Equal", steps, 0.0), blank, stored), x, axis=1)
        state.append(graph.columns(x, inputs.frame_width(program.observed), len(program.blank)))
    return x, state


def _history(graph: OnnxBuilder, history: History, obs: str) -> tuple[str, list[str]]:
    begun = graph.columns("state_in", 0, 1)
    change = graph(
        "Mul", graph("Sub", obs, graph.columns("state_in", 1, 1 + history.observed)), begun
    )
    older = graph.columns("state_in", 1 + history.observed, history.state_size)
    x = graph("Concat", obs, change, older, axis=1)
    return x, [graph("Max", begun, 1.0), graph.columns(x, 0, history.actions_at - 1)]


def _remembered(graph: OnnxBuilder, output: BoxOutput | ChoiceOutput, action: str) -> str:
    if isinstance(output, BoxOutput):
        return action
    if output.is_bits:
        return graph.cast(action, "FLOAT")
    action = graph("Reshape", action, np.array([-1, len(output.groups)], np.int64))
    owners = np.repeat(np.arange(len(output.groups), dtype=np.int64), output.groups)
    values = [
        start + i
        for start, size in zip(output.starts, output.groups, strict=True)
        for i in range(size)
    ]
    return graph.cast(
        graph("Equal", graph("Gather", action, owners, axis=1), np.array(values, np.int64)), "FLOAT"
    )


def _convolve(graph: OnnxBuilder, convolved: Convolved, x: str, inputs: int) -> str:
    (channels, height, width), span = (image := convolved.image).shape, image.span
    shape = (height, width, channels // image.frames) if image.channels_last else image.shape
    maps = graph(
        "Reshape", graph.columns(x, span.start, span.stop), np.array([-1, *shape], np.int64)
    )
    if image.channels_last:
        maps = graph("Transpose", maps, perm=[0, 3, 1, 2])
        maps = graph("Reshape", maps, np.array([-1, *image.shape], np.int64))
    for layer, stage in zip(convolved.layers, image.stages, strict=True):
        maps = graph(
            "Relu", graph("Conv", maps, layer.weights, layer.bias, strides=[stage.stride] * 2)
        )
    others = [graph.columns(x, a, b) for a, b in ((0, span.start), (span.stop, inputs)) if a < b]
    return graph("Concat", graph("Flatten", maps), *others, axis=1)


def _cell(graph: OnnxBuilder, cell: Cell, x: str) -> tuple[str, list[str]]:
    """Spelt out in plain operators, which small runtimes are likelier to have than GRU and LSTM."""
    size, outputs, cells = cell.memory.size, [], []

    def gate(sums: str, number: int) -> str:
        return graph.columns(sums, number * size, (number + 1) * size)

    inputs = x
    for number, (from_inputs, from_output) in enumerate(cell.layers):
        output_at, cell_at = cell.places(number)
        before = graph.columns("state_in", output_at, output_at + size)
        new, old = _dense(graph, from_inputs, x), _dense(graph, from_output, before)
        sums = graph("Add", new, old)
        first, keep = (graph("Sigmoid", gate(sums, i)) for i in (0, 1))
        if cell.memory.cell == "gru":
            fresh = graph("Tanh", graph("Add", gate(new, 2), graph("Mul", first, gate(old, 2))))
            x = graph("Add", fresh, graph("Mul", keep, graph("Sub", before, fresh)))
        else:
            kept = graph("Mul", keep, graph.columns("state_in", cell_at, cell_at + size))
            cells.append(graph("Add", kept, graph("Mul", first, graph("Tanh", gate(sums, 2)))))
            x = graph("Mul", graph("Sigmoid", gate(sums, 3)), graph("Tanh", cells[-1]))
        outputs.append(x)
    return graph("Concat", inputs, x, axis=1) if cell.memory.skip else x, outputs + cells


def _scale(graph: OnnxBuilder, scaling: Scaling, x: str) -> str:
    x = graph("Mul", graph("Sub", x, scaling.centre), scaling.gain)
    return graph.clip(x, -scaling.limit, scaling.limit)


def _dense(graph: OnnxBuilder, layer: Dense, x: str) -> str:
    if layer.scaling:
        x = _scale(graph, layer.scaling, x)
    if layer.step is None:
        return graph("Gemm", x, layer.weights, layer.bias, transB=1)
    x = graph("Sub", graph("Floor", graph("Add", x, LEVELS + 1.5)), LEVELS + 1.0)
    sums = graph("MatMulInteger", graph.cast(x, "INT8"), layer.weights.T)
    return graph("Add", graph("Mul", graph.cast(sums, "FLOAT"), layer.step), layer.bias)


def _activate(graph: OnnxBuilder, activation: str, x: str) -> str:
    if activation == "silu":
        return graph("Mul", x, graph("Sigmoid", x))
    if activation == "gelu":
        gate = graph("Add", graph("Erf", graph("Div", x, 2**0.5)), 1.0)
        return graph("Mul", graph("Mul", x, gate), 0.5)
    return graph(_ACTIVATIONS[activation], x)


def _box(graph: OnnxBuilder, output: BoxOutput, x: str) -> str:
    if output.max_mean is not None:
        x = graph.clip(x, -float(output.max_mean), float(output.max_mean))
    x = graph(
        "Add", graph("Mul", graph("Tanh", x) if output.squash else x, output.scale), output.offset
    )
    return graph.clip(graph("Round", x) if output.whole else x, output.low, output.high)


def _choices(graph: OnnxBuilder, output: ChoiceOutput, x: str) -> str:
    if output.is_bits:
        return graph.cast(graph("Greater", x, 0.0), "INT64")
    starts, ends = np.array(output.starts, np.int64), np.cumsum(output.groups).tolist()
    if output.is_single:
        return graph("Add", graph("ArgMax", x, axis=1, keepdims=0), starts)
    groups = (
        graph.columns(x, end - size, end) for end, size in zip(ends, output.groups, strict=True)
    )
    return graph(
        "Add", graph("Concat", *(graph("ArgMax", g, axis=1) for g in groups), axis=1), starts
    )

"""Following an ONNX graph from its observation to its action, into a `Chain`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from distill.arrays import Array
from distill.extras import require
from distill.importers.chain import Chain, NotAChain
from distill.importers.onnx.graph import ModelGraph
from distill.policies.activations import ACTIVATIONS

# Taken to leave a row's values in order. The check against ONNX Runtime shows if they do not.
_RESHAPING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Dropout"}
_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Exp", "Log", "Erf", "Min", "Max", "Where"),
    *("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Tanh", "Sigmoid", "Relu", "Elu", "Celu"),
    *("Selu", "LeakyRelu", "Gelu", "Softplus", "Softsign", "Mish", "Swish"),
}
_GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2]}  # where ONNX has each of torch's gates
_MAGNITUDES = [*np.linspace(0, 20, 81), *np.geomspace(1e-6, 1e29, 281)]
_GRID = np.outer([-1, 1], _MAGNITUDES).astype(np.float32).reshape(-1, 1)
# The constants in the activations' formulas. With any other, a graph could branch off the grid.
_FORMULAS = np.array([
    *(0, 0.5, 1, 2, 3, 20, 0.01),  # 20 is softplus's threshold, and 0.01 leaky ReLU's slope
    *(2**0.5, 0.5**0.5, 0.044715, (2 / np.pi) ** 0.5, 0.044715 * (2 / np.pi) ** 0.5),  # GELU
    *(1.6732632, 1.0507010, 1.6732632 * 1.0507010),  # SELU
])  # fmt: skip
_INVALID_FROM = 1e30  # distill's exports replace values of this size, which no policy is given


class Tracer:
    def __init__(self, graph: ModelGraph) -> None:
        self.onnx, self.graph, self.chain = require("onnx", "onnx", "reading ONNX"), graph, Chain()
        self.constants = {tensor.name: tensor for tensor in graph.model.graph.initializer}

    def trace(self, observation: str, action: str) -> Chain:
        for nodes, source, result in self._stages(observation, action):
            if len(nodes) > 1 or not self._follow(nodes[0], source, result):
                self._activation(nodes, source, result)
        return self.chain

    def _stages(self, observation: str, action: str) -> Iterator[tuple[list[Any], str, str]]:
        """The shortest runs of nodes that lead from one tensor to one tensor, with those two."""
        varying = self.graph.computed_from([observation])
        needed = set(map(id, self.graph.ancestors(action)))
        nodes = [n for n in self.graph.nodes if id(n) in needed and varying & {*n.output}]
        last_use = {name: i for i, node in enumerate(nodes) for name in node.input}
        last_use[action], live, start, source = len(nodes), {observation}, 0, observation
        for i, node in enumerate(nodes):
            live = {name for name in (*live, *node.output) if name and last_use.get(name, 0) > i}
            if len(live) == 1:
                yield nodes[start : i + 1], source, next(iter(live))
                start, source = i + 1, next(iter(live))

    def _follow(self, node: Any, source: str, result: str) -> bool:
        """Apply a node that is not an activation. False for any other."""
        chain, kind, is_first = self.chain, node.op_type, node.input[0] == source
        if node.domain not in ("", "ai.onnx"):
            raise NotAChain(f"it uses the operator {kind}")
        options = {a.name: self.onnx.helper.get_attribute_value(a) for a in node.attribute}
        is_float = options.get("to") in (self.onnx.TensorProto.FLOAT, self.onnx.TensorProto.DOUBLE)
        if (
            kind in _RESHAPING
            or (kind == "Cast" and is_float)
            or (kind, *node.input) == ("Concat", source)
        ):
            return is_first
        if kind in _GATES and is_first:
            self._cell(kind, *map(self._constant, [*node.input, ""][1:4]))
            return True
        if list(node.input).count(source) > 1 or kind == "Concat":
            return False
        others = [self._constant(name) for name in node.input if name != source]
        first, second, *_ = *others, None, None
        match kind:
            case "Gemm" if is_first and not options.get("transA"):
                weight = options.get("alpha", 1) * (first if options.get("transB") else first.T)
                chain.linear(weight, None if second is None else options.get("beta", 1) * second)
            case "MatMul":
                chain.linear(first.T if is_first else first)
            case "Add":
                chain.add(first)
            case "Sub":
                chain.multiply(1 if is_first else -1)
                chain.add(-first if is_first else first)
            case "Mul":
                chain.multiply(first)
            case "Div" if is_first:
                chain.multiply(1 / first.astype(float))
            case "BatchNormalization" if is_first and not options.get("training_mode"):
                gain, shift, mean, variance = (each.astype(float) for each in others)
                chain.add(-mean)
                chain.multiply(gain / np.sqrt(variance + options.get("epsilon", 1e-5)))
                chain.add(shift)
            case "Max" | "Min" if len(others) == 1:
                chain.clip(**{"low" if kind == "Max" else "high": first})
            case "Clip":
                low = options.get("min", -np.inf) if first is None else first
                chain.clip(low, options.get("max", np.inf) if second is None else second)
            case "Split" if result == node.output[0]:
                equal = [-(-chain.width // len(node.output))]
                chain.keep_first(int((options.get("split", equal) if first is None else first)[0]))
            case "Slice":
                starts, ends = others[:2] if others else (options["starts"], options["ends"])
                if np.any(starts):
                    return False
                chain.keep_first(int(ends[-1]) + chain.width * bool(ends[-1] < 0))
            case "Gather" if is_first and first.ndim == 0:  # the only step of a sequence
                pass
            case "ArgMax":
                chain.choose()
            case _:
                return False
        return True

    def _activation(self, nodes: list[Any], source: str, result: str) -> None:
        """Recognise an activation by its values, since exporters spell each in several ways."""
        kinds = dict.fromkeys(node.op_type for node in nodes)
        unknown = [kind for kind in kinds if kind not in _ELEMENTWISE]
        if unknown:
            branches = " in branches" if len(nodes) > 1 else ""
            raise NotAChain(f"it uses {', '.join(unknown[:4])}{branches}")
        values = {source: _GRID}
        opsets = {each.domain: each.version for each in self.graph.model.opset_import}
        for node in nodes:
            feed = {n: values[n] if n in values else self._row(n) for n in node.input}
            evaluator = require("onnx.reference", "onnx", "reading ONNX").ReferenceEvaluator(
                node, opsets={"": opsets[""]}
            )
            values[node.output[0]] = evaluator.run(None, feed)[0]
        constants = [self._row(n) for node in nodes for n in node.input if n not in values]
        is_formula = _is_guard([node.op_type for node in nodes], constants) or all(
            np.isclose(np.abs(each.T.astype(float)), _FORMULAS, 1e-4, 0).any(1).all()
            for each in constants
        )
        overflows = np.isposinf(values[result]) & (_GRID > 80)  # the evaluator's Softplus does
        if is_formula:
            for name, function in ACTIVATIONS.items():
                for factor in (1, 2):  # GELU's 0.5 may come after its last product
                    expected = factor * function(torch.tensor(_GRID)).numpy()
                    if (
                        np.isclose(values[result], expected, rtol=1e-5, atol=1e-5) | overflows
                    ).all():
                        self.chain.activate(name)
                        self.chain.multiply(factor)
                        return
        raise NotAChain(f"distill has no activation like its {', '.join(kinds)}")

    def _cell(self, kind: str, from_input: Any, from_hidden: Any, bias: Any) -> None:
        def in_torch_order(array: Array) -> Array:
            gates = np.split(array.astype(np.float32), len(_GATES[kind]))
            return np.concatenate([gates[i] for i in _GATES[kind]])

        if len(from_input) != 1:
            raise NotAChain(f"its {kind} runs in both directions")
        weights = {"weight_ih": from_input[0], "weight_hh": from_hidden[0]}
        if bias is not None:
            weights |= zip(("bias_ih", "bias_hh"), np.split(bias[0], 2), strict=True)
        self.chain.recur({name: in_torch_order(array) for name, array in weights.items()})

    def _row(self, name: str) -> Array:
        return np.reshape(self._constant(name), (1, -1))

    def _constant(self, name: str) -> Any:
        """An initializer's values, or None for an optional input that is left out."""
        if name and name not in self.constants:
            raise NotAChain(f"its tensor {name[:60]!r} enters the chain from the side")
        return self.onnx.numpy_helper.to_array(self.constants[name]) if name else None


def _is_guard(operators: list[str], constants: list[Array]) -> bool:
    """Whether the nodes replace only values whose size, perhaps scaled, passes a vast limit."""
    if operators == ["Abs", "Less", "Where"]:
        return bool(constants[0].min() >= _INVALID_FROM)
    if operators == ["Abs", "Mul", "Less", "Where"]:
        return bool((constants[1] / constants[0]).min() >= _INVALID_FROM)
    return False

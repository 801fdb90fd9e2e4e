"""What an ONNX graph's structure shows, without running it."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

_WEIGHTED = ("Gemm", "MatMul", "MatMulInteger", "Conv", "GRU", "LSTM")
_RECURRENT = ("LSTM", "GRU", "RNN")
_STATE_INPUTS = slice(5, 7)  # initial_h and initial_c, among a recurrent operator's inputs
_READS_ONLY_SHAPE = ("Shape", "Size")


class ModelGraph:
    def __init__(self, model: Any) -> None:
        self.model, self.nodes = model, list(model.graph.node)
        self._makers = {name: node for node in self.nodes for name in node.output if name}
        self._functions = {(each.domain, each.name): each for each in model.functions}

    def has_loop(self) -> bool:
        bodies = (self.nodes, *(function.node for function in self.model.functions))
        return any(node.op_type == "Loop" for body in bodies for node in _with_subgraphs(body))

    def computed_from(self, inputs: Iterable[str]) -> set[str]:
        """The tensors whose values depend on those of `inputs`."""
        users: dict[str, list[Any]] = {}
        for node in self.nodes:
            for name in () if node.op_type in _READS_ONLY_SHAPE else _reads(node):
                users.setdefault(name, []).append(node)
        found, waiting = set[str](), list(inputs)
        while waiting:
            if (name := waiting.pop()) and name not in found:
                found.add(name)
                waiting += [each for node in users.get(name, ()) for each in node.output]
        return found

    def nodes_behind(self, output: str) -> list[Any]:
        """Those that `output` depends on."""
        found, waiting = dict[int, Any](), [output]
        while waiting:
            if (node := self._makers.get(waiting.pop())) is not None and id(node) not in found:
                found[id(node)] = node
                waiting += _reads(node)
        return list(found.values())

    def sampler(self, output: str) -> str | None:
        """An operator that draws random numbers on the way to `output`."""
        bodies, functions = [self.nodes_behind(output)], dict(self._functions)
        while bodies:
            for node in _with_subgraphs(bodies.pop()):
                kind = str(node.op_type)
                if kind.startswith("Random") or kind in ("Multinomial", "Bernoulli"):
                    return kind
                if function := functions.pop((node.domain, kind), None):
                    bodies.append(function.node)
        return None

    def frozen_cell(self, output: str, inputs: Iterable[str], onnx: Any) -> str | None:
        """A recurrent cell on the way to `output` that takes one step from a constant state."""
        varying, nodes = self.computed_from(inputs), self.nodes_behind(output)
        for node in nodes:
            if (
                node.op_type in _RECURRENT
                and not varying.intersection(node.input[_STATE_INPUTS])
                and self._sequence_length(node, onnx) <= 1
            ):
                return str(node.op_type)
        is_unrolled = any(self._gates_a_constant(node, varying) for node in nodes)
        return "recurrent cell" if is_unrolled else None

    def parameters(self, output: str) -> int:
        """The weights and biases of the layers that `output` depends on."""
        sizes = {tensor.name: math.prod(tensor.dims) for tensor in self.model.graph.initializer}
        products = {node.output[0] for node in self.nodes if node.op_type.startswith("MatMul")}
        counted = {
            name
            for node in self.nodes_behind(output)
            if node.op_type in _WEIGHTED or (node.op_type == "Add" and products & {*node.input})
            for name in node.input
        }
        return sum(sizes.get(name, 0) for name in counted)

    def _sequence_length(self, node: Any, onnx: Any) -> int:
        """0 if unknown. A cell that runs over a window of observations needs no carried state."""
        graph = onnx.shape_inference.infer_shapes(self.model).graph
        axis = next((each.i for each in node.attribute if each.name == "layout"), 0)
        for value in (*graph.input, *graph.value_info):
            if value.name == node.input[0] and len(dims := value.type.tensor_type.shape.dim) == 3:
                return int(dims[axis].dim_value)
        return 0

    def _gates_a_constant(self, node: Any, varying: set[str]) -> bool:
        """tanh(sigmoid(…) · constant + …), which an LSTM or a GRU has if its state is constant."""
        return node.op_type == "Tanh" and any(
            self._made_by(product, "Sigmoid") and not varying.issuperset(product.input)
            for total in self._made_by(node, "Add")
            for product in self._made_by(total, "Mul")
            if product.output[0] in varying
        )

    def _made_by(self, node: Any, operator: str) -> list[Any]:
        """The nodes of that operator which give `node` an input."""
        makers = (self._makers.get(name) for name in node.input)
        return [maker for maker in makers if maker is not None and maker.op_type == operator]


def _with_subgraphs(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _with_subgraphs(graph.node)


def _subgraphs(node: Any) -> list[Any]:
    single = [each.g for each in node.attribute if each.HasField("g")]
    return [*single, *(graph for each in node.attribute for graph in each.graphs)]


def _reads(node: Any) -> set[str]:
    """A subgraph may read any tensor of the graph around it."""
    return {name for each in _with_subgraphs([node]) for name in each.input}

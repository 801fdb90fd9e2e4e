"""What an ONNX graph's structure shows, without running it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

_WEIGHTED = ("Gemm", "MatMul", "MatMulInteger", "Conv", "GRU", "LSTM")
_RECURRENT = ("LSTM", "GRU", "RNN")
_STATE_INPUTS = slice(5, 7)  # initial_h and initial_c, among a recurrent operator's inputs
_READS_ONLY_SHAPE = ("Shape", "Size")


class ModelGraph:
    def __init__(self, model: Any, infer_shapes: Callable[[Any], Any]) -> None:
        self._infer_shapes = infer_shapes  # from onnx, which is an optional dependency
        self.model, self.nodes = model, list(model.graph.node)
        self._producers = {name: node for node in self.nodes for name in node.output if name}
        self._functions = {(each.domain, each.name): each for each in model.functions}

    @property
    def opset(self) -> int | None:
        """The version of the standard operators."""
        standard = (each for each in self.model.opset_import if each.domain in ("", "ai.onnx"))
        return max((each.version for each in standard), default=None)

    def has_loop(self) -> bool:
        bodies = (self.nodes, *(function.node for function in self.model.functions))
        return any(node.op_type == "Loop" for body in bodies for node in _with_subgraphs(body))

    def computed_from(self, inputs: Iterable[str]) -> set[str]:
        """The tensors whose values depend on those of `inputs`."""
        consumers: dict[str, list[Any]] = {}
        for node in self.nodes:
            if node.op_type not in _READS_ONLY_SHAPE:
                for name in _reads(node):
                    consumers.setdefault(name, []).append(node)
        found, pending = set[str](), list(inputs)
        while pending:
            name = pending.pop()
            if name and name not in found:
                found.add(name)
                pending += [each for node in consumers.get(name, ()) for each in node.output]
        return found

    def ancestors(self, output: str) -> list[Any]:
        """The nodes that `output` depends on."""
        found, pending = dict[int, Any](), [output]
        while pending:
            node = self._producers.get(pending.pop())
            if node is not None and id(node) not in found:
                found[id(node)] = node
                pending += _reads(node)
        return list(found.values())

    def needed_for(self, output: str, states: Mapping[str, str]) -> set[str]:
        """The tensors that `output` depends on, now or through `states`: inputs → their outputs."""
        found, pending = set[str](), [output]
        while pending:
            last = pending.pop()
            read = {last}.union(*map(_reads, self.ancestors(last)))
            pending += [states[name] for name in read - found if name in states]
            found |= read
        return found

    def weight_dimensions(self) -> list[int]:
        dims = (dim for tensor in self.model.graph.initializer for dim in tensor.dims)
        return list(dict.fromkeys(dims))

    def external_files(self) -> list[str]:
        """The files beside the model that hold weights."""
        entries = (each for tensor in self.model.graph.initializer for each in tensor.external_data)
        return sorted({entry.value for entry in entries if entry.key == "location"})

    def sampling_operator(self, output: str) -> str | None:
        """An operator that draws random numbers on the way to `output`."""
        bodies, functions = [self.ancestors(output)], dict(self._functions)
        while bodies:
            for node in _with_subgraphs(bodies.pop()):
                kind = str(node.op_type)
                if kind.startswith("Random") or kind in ("Multinomial", "Bernoulli"):
                    return kind
                function = functions.pop((node.domain, kind), None)
                if function:
                    bodies.append(function.node)
        return None

    def frozen_cell(self, output: str, inputs: Iterable[str]) -> str | None:
        """A recurrent cell on the way to `output` that takes one step from a constant state."""
        varying, nodes = self.computed_from(inputs), self.ancestors(output)
        for node in nodes:
            if (
                node.op_type in _RECURRENT
                and not varying.intersection(node.input[_STATE_INPUTS])
                and self._sequence_length(node) <= 1
            ):
                return str(node.op_type)
        is_unrolled = any(self._gates_a_constant(node, varying) for node in nodes)
        return "recurrent cell" if is_unrolled else None

    def parameters(self, output: str) -> int:
        """The number of weights and biases in the layers that `output` depends on."""
        sizes = {tensor.name: math.prod(tensor.dims) for tensor in self.model.graph.initializer}
        for node in self.nodes:
            if node.op_type == "Constant" and node.attribute:
                sizes[node.output[0]] = math.prod(node.attribute[0].t.dims)
        products = {node.output[0] for node in self.nodes if node.op_type.startswith("MatMul")}
        counted = {
            name
            for node in self.ancestors(output)
            if node.op_type in _WEIGHTED or (node.op_type == "Add" and products & {*node.input})
            for name in node.input
        }
        return sum(sizes.get(name, 0) for name in counted)

    def _sequence_length(self, node: Any) -> int:
        """The steps that a recurrent node runs over, or 0 if unknown. A window needs no state."""
        graph = self._infer_shapes(self.model).graph
        axis = next((each.i for each in node.attribute if each.name == "layout"), 0)
        for value in (*graph.input, *graph.value_info):
            dims = value.type.tensor_type.shape.dim
            if value.name == node.input[0] and len(dims) == 3:
                return int(dims[axis].dim_value)
        return 0

    def _gates_a_constant(self, node: Any, varying: set[str]) -> bool:
        """Whether `node` is tanh(sigmoid(…) · constant + …): an RNN cell with a constant state."""
        return node.op_type == "Tanh" and any(
            self._producers_of(product, "Sigmoid") and not varying.issuperset(product.input)
            for total in self._producers_of(node, "Add")
            for product in self._producers_of(total, "Mul")
            if product.output[0] in varying
        )

    def _producers_of(self, node: Any, operator: str) -> list[Any]:
        """The nodes of that operator which give `node` an input."""
        producers = [self._producers[name] for name in node.input if name in self._producers]
        return [producer for producer in producers if producer.op_type == operator]


def _with_subgraphs(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):  # an unset `g` has no nodes
                yield from _with_subgraphs(graph.node)


def _reads(node: Any) -> set[str]:
    """The tensors that the node reads, including outer ones that its subgraphs read."""
    return {name for each in _with_subgraphs([node]) for name in each.input}

"""A computation in ONNX's basic operators, from which ONNX and TorchScript are written."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from distill.arrays import Array

INTERNAL = "distill."  # begins the name of every tensor but the file's inputs and outputs


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]  # a Slice has `start` and `stop`, of the axis 1


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}

    def node(self, operator: str, *inputs: Any, out: str | None = None, **attributes: Any) -> str:
        """Adds a node, and gives its output's name. An input is a tensor's name or a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        out = out or f"{INTERNAL}{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(Node(operator, names, out, attributes))
        return out

    def constant(self, value: Any) -> str:
        """A float becomes float32, and a sequence of integers int64."""
        if not isinstance(value, np.ndarray):
            value = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        name = f"{INTERNAL}c{len(self.constants)}"
        self.constants[name] = value
        return name

    def slice(self, x: str, start: int, stop: int) -> str:
        return self.node("Slice", x, start=int(start), stop=int(stop))

    def joined(self, parts: list[str]) -> str:
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=1)

    def keep_only(self, outputs: Iterable[str]) -> None:
        """Drop the nodes and constants that these do not depend on."""
        needed = set(outputs)
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(node.inputs)
        self.nodes = [node for node in self.nodes if node.output in needed]
        self.constants = {name: each for name, each in self.constants.items() if name in needed}

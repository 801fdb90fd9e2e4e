"""Plain graphs, through networkx: one type of node, and one of edge."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distill.errors import InputError
from distill.extras import require
from distill.methods.gcpn.envs.building import (
    MAX_NODES,
    Graph,
    GraphBuilding,
    Unusable,
    find_property,
)

networkx = require("networkx", "graphs", "building graphs")

PROPERTIES = {
    "none": lambda graph: 0.0,
    "clustering": networkx.average_clustering,
    "density": networkx.density,
    "diameter": networkx.diameter,
}


class PlainGraphs(GraphBuilding):
    noun, notation = "graphs", "graph6"

    def __init__(
        self,
        property: Any = "none",
        weight: float = 5.0,
        max_nodes: int = 20,
        max_degree: int = MAX_NODES,
        max_steps: int | None = None,
    ) -> None:
        if type(max_degree) is not int or max_degree < 1:
            raise InputError(f"env_kwargs.max_degree must be 1 or more, not {max_degree!r}.")
        goal = find_property(property, PROPERTIES, {})
        super().__init__(max_nodes, [max_degree], 1, goal, weight, max_steps)

    def parse(self, text: str) -> Graph:
        try:
            graph = networkx.from_graph6_bytes(text.encode("ascii"))
        except (networkx.NetworkXError, ValueError, IndexError):
            raise Unusable("unreadable") from None
        return Graph(np.ones(len(graph), np.int8), networkx.to_numpy_array(graph, dtype=np.int8))

    def native(self, graph: Graph) -> Any:
        return networkx.from_numpy_array(graph.edges, edge_attr=None)

    def text(self, native: Any) -> str:
        return str(networkx.to_graph6_bytes(native, header=False).decode().strip())

    def identity(self, native: Any) -> str:
        """The Weisfeiler–Lehman hash. A few regular graphs share one, and so count as the same."""
        labelled = networkx.Graph(native)
        networkx.set_node_attributes(labelled, dict(native.degree), "degree")
        return str(networkx.weisfeiler_lehman_graph_hash(labelled, node_attr="degree"))

    def draw(self, natives: Sequence[Any], captions: Sequence[str], file: Any) -> None:
        from matplotlib.figure import Figure

        rows = math.ceil(len(natives) / 4)
        figure = Figure((12, 2.6 * rows), layout="constrained")
        for number, (graph, caption) in enumerate(zip(natives, captions, strict=True), 1):
            axes = figure.add_subplot(rows, 4, number, title=caption)
            networkx.draw(graph, networkx.kamada_kawai_layout(graph), axes, node_size=40)
        figure.savefig(file, format="png")

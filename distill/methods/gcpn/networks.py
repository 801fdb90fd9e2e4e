"""Graph convolutions, and the network that chooses a graph's next edge (You et al. 2018)."""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from msgspec import Meta, Struct
from torch import Tensor, nn
from torch.nn.functional import one_hot

from distill.errors import InputError
from distill.policies.heads import Head, Softmax
from distill.policies.images import initialise_orthogonal
from distill.policies.networks import Network, Normaliser
from distill.settings.schema import Widths

_MASKED = -1e4  # a logit that is never drawn, and still finite
_HOPS = 7  # distances from the first node that the choice of the second can tell apart
_FIRST_STOP = -3.0  # so that a new policy's graphs have some twenty steps, and not two
Size = Annotated[int, Meta(ge=1, le=256)]

# Given which node to pick (0: first, 1: second) and its log-probabilities, the nodes' indices.
Pick = Callable[[int, Tensor], Tensor]


class GraphBatch(NamedTuple):
    """A batch of graphs, padded to its largest."""

    nodes: Tensor  # [batch, n, node types], one-hot; zeros where there is no node
    edges: Tensor  # [batch, n, edge types, n]: an adjacency matrix for each type


class GraphShape(Struct, frozen=True, forbid_unknown_fields=True):
    nodes: Size
    node_types: Size
    edge_types: Size
    widths: Annotated[Widths, Meta(min_length=1)]

    @classmethod
    def of(cls, space: Space, widths: tuple[int, ...]) -> Self:
        members = space.spaces if isinstance(space, Dict) else {}
        nodes, edges = members.get("nodes"), members.get("edges")
        if not (
            isinstance(nodes, Box) and isinstance(edges, Box) and edges.shape == nodes.shape * 2
        ):
            raise InputError(
                "--algo gcpn needs a graph to build. Use --env Molecules-v0 or Graphs-v0."
            )
        if not widths:
            raise InputError("a graph network needs a convolution. Give --hidden a width.")
        return cls(nodes.low.size, int(nodes.high.max()), int(edges.high.max()), widths)

    @property
    def span(self) -> slice:
        return slice(0, self.nodes * (self.nodes + 1))

    @property
    def parameters(self) -> int:
        sizes = (self.node_types, *self.widths)
        return sum(((1 + self.edge_types) * a + 1) * b for a, b in pairwise(sizes))

    def outputs(self, inputs: int) -> int:
        return 2 * self.widths[-1] + 1

    def module(self) -> "GraphConvolutions":
        return GraphConvolutions(self)

    def tensors(self, rows: Tensor) -> GraphBatch:
        table = rows[:, self.span].reshape(len(rows), self.nodes + 1, self.nodes)
        count = max(1, int(table[:, -1].count_nonzero(1).max()))
        kinds = torch.arange(1, 1 + max(self.node_types, self.edge_types), device=rows.device)
        return GraphBatch(
            (table[:, -1, :count, None] == kinds[: self.node_types]).float(),
            (table[:, :count, None, :count] == kinds[: self.edge_types, None]).float(),
        )


class GraphConvolutions(nn.Module):
    """A node's next features come from its own, and its neighbours' sums by edge type."""

    def __init__(self, shape: GraphShape) -> None:
        super().__init__()
        self.shape, sizes = shape, (shape.node_types, *shape.widths)
        self.layers = nn.ModuleList(
            nn.Linear((1 + shape.edge_types) * a, b) for a, b in pairwise(sizes)
        )

    def forward(self, rows: Tensor) -> Tensor:
        graphs = self.shape.tensors(rows)
        return self.pool(graphs, self.embed(graphs))

    def embed(self, graphs: GraphBatch) -> Tensor:
        features, links = graphs.nodes, graphs.edges.flatten(1, 2)
        for layer in self.layers:
            sums = (links @ features).reshape(*features.shape[:2], -1)
            features = layer(torch.cat([features, sums], -1)).relu()
        return features

    def pool(self, graphs: GraphBatch, features: Tensor) -> Tensor:
        """The nodes' mean and sum, and their number."""
        present = graphs.nodes.sum(-1, keepdim=True)
        total, count = (features * present).sum(1), present.sum(1)
        scale = 2 / self.shape.nodes
        return torch.cat([total / count.clamp(min=1), scale * total, 2 * scale * count], -1)

    def initialise(self, generator: torch.Generator) -> None:
        initialise_orthogonal(self, 1.0, generator)


def graph_scorer(shape: GraphShape, rng: np.random.Generator) -> Network:
    """A discriminator's network: one number for each graph."""
    normaliser = Normaliser(shape.span.stop)
    network = Network(normaliser, shape.widths[-1:], "relu", Head(1), encoder=shape)
    network.initialise(rng, last_gain=0.1)
    return network


class GraphNetwork(Network):
    """The graph policy's network. An input row is a graph, then the two nodes that were picked.

    The later components of the action are conditioned on those. `Network`'s layers give the stop.
    """

    def __init__(self, shape: GraphShape) -> None:
        width = shape.widths[-1]
        normaliser = Normaliser(shape.span.stop + 2)
        super().__init__(normaliser, [width], "relu", Softmax([2]), encoder=shape)
        self.shape, self.normaliser.fixed = shape, slice(None)
        # Each action component's hidden layer sums one term for each thing that it depends on.
        terms = {
            "first": width,
            "first_in_graph": width,
            "second": width,
            "second_after_first": 2 * width,
            "distance": _HOPS,
            "edge": 2 * width + _HOPS,
        }
        scores = {"first": 1, "second": 1, "edge": shape.edge_types}
        with torch.random.fork_rng(devices=[]):
            self.terms = nn.ModuleDict({name: nn.Linear(n, width) for name, n in terms.items()})
            self.scores = nn.ModuleDict({name: nn.Linear(width, n) for name, n in scores.items()})

    def forward_with_trunk(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.decide(x, lambda component, _: x[:, component - 2].long())

    def decide(self, rows: Tensor, pick: Pick) -> tuple[Tensor, Tensor]:
        """Each action component's log-probabilities and the two nodes picked; and the features."""
        assert self.convolutions is not None
        shape, terms, graphs = self.shape, self.terms, self.shape.tensors(rows)
        nodes, batch = self.convolutions.embed(graphs), torch.arange(len(rows), device=rows.device)
        pooled = self.trunk(self.convolutions.pool(graphs, nodes))
        present, count = graphs.nodes.sum(-1) > 0, nodes.shape[1]

        hidden = terms["first"](nodes) + terms["first_in_graph"](pooled)[:, None]
        of_first = self._log_probabilities("first", hidden, present, count)
        first = pick(0, of_first).clamp(max=count - 1)
        chosen = nodes[batch, first]

        distances = _distances(graphs.edges.sum(2), first)
        has_room = (present.sum(1, keepdim=True) < shape.nodes).expand(-1, shape.node_types)
        allowed = torch.cat([present & (distances[..., :2].sum(-1) == 0), has_room], 1)
        others = torch.cat([nodes, self._free_nodes(rows).expand(len(rows), -1, -1)], 1)
        distances = nn.functional.pad(distances, (0, 0, 0, shape.node_types))
        context = terms["second_after_first"](torch.cat([chosen, pooled], -1))[:, None]
        hidden = terms["second"](others) + terms["distance"](distances) + context
        of_second = self._log_probabilities("second", hidden, allowed, count)
        second = pick(1, of_second)
        place = torch.where(
            second < shape.nodes, second.clamp(max=count - 1), second - shape.nodes + count
        )

        pair = torch.cat([chosen, others[batch, place], distances[batch, place]], -1)
        of_edge = self.scores["edge"](terms["edge"](pair).relu()).log_softmax(-1)
        log_probabilities = of_first, of_second, of_edge, self.outputs(pooled)
        return torch.cat([*log_probabilities, first[:, None], second[:, None]], -1), pooled

    @torch.no_grad()
    def initialise(self, rng: np.random.Generator, last_gain: float, log_sigma: float = 0) -> None:
        super().initialise(rng, last_gain)
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        initialise_orthogonal(self.terms, 1.0, generator)
        initialise_orthogonal(self.scores, last_gain, generator)
        self.linears[-1].bias[1] = _FIRST_STOP

    def _free_nodes(self, like: Tensor) -> Tensor:
        """The embedding of one unconnected node of each type."""
        assert self.convolutions is not None
        types = self.shape.node_types
        no_edges = like.new_zeros(1, types, self.shape.edge_types, types)
        return self.convolutions.embed(GraphBatch(torch.eye(types).to(like)[None], no_edges))

    def _log_probabilities(self, node: str, hidden: Tensor, allowed: Tensor, count: int) -> Tensor:
        """A masked softmax over nodes. The batch's `count` nodes are padded to `shape.nodes`."""
        logits = self.scores[node](hidden.relu())[..., 0].masked_fill(~allowed, _MASKED)
        padding = logits.new_full((len(logits), self.shape.nodes - count), _MASKED)
        return torch.cat([logits[:, :count], padding, logits[:, count:]], 1).log_softmax(-1)


def _distances(adjacency: Tensor, first: Tensor) -> Tensor:
    """One-hot distances from `first`, [batch, n, hops]: convolutions cannot see a ring's size."""
    reached = one_hot(first, adjacency.shape[1]).float()
    rings = [reached]
    for _ in range(_HOPS - 1):
        rings.append(((adjacency * rings[-1][:, None]).sum(-1) > 0) * (1 - reached))
        reached = reached + rings[-1]
    return torch.stack(rings, -1)

"""Steps that an expert would take, cut from reference graphs, and when they are used."""

import math

import numpy as np

from distill.arrays import Floats
from distill.methods.gcpn import GraphSettings
from distill.methods.gcpn.envs.building import Graph, GraphBuilding
from distill.state import Stateful

_HEAD_START = 5  # iterations that the discriminators train for before PPO begins


class LossSchedule(Stateful):
    """Which losses count in the current iteration."""

    saved = ("number",)

    def __init__(self, settings: GraphSettings, has_expert: bool) -> None:
        self.settings, self.has_expert, self.number = settings, has_expert, 0
        # Without an expert, PPO has nothing to wait for.
        self.ppo_start = settings.ppo_start if has_expert and settings.expert_weight else 0

    @property
    def ppo_weight(self) -> float:
        return self.settings.ppo_weight * self._is_within(self.ppo_start, self.settings.ppo_end)

    @property
    def expert_weight(self) -> float:
        is_on = self._is_within(self.settings.expert_start, self.settings.expert_end)
        return self.settings.expert_weight * is_on * self.has_expert

    @property
    def uses_discriminators(self) -> bool:
        is_on = self._is_within(self.ppo_start - _HEAD_START, self.settings.ppo_end)
        return is_on and bool(self.settings.ppo_weight)

    def _is_within(self, start: int, end: int) -> bool:
        return start <= self.number < (end or math.inf)


class Expert:
    def __init__(self, graphs: list[Graph], env: GraphBuilding, rng: np.random.Generator) -> None:
        self.graphs = sorted(graphs, key=lambda graph: len(graph.nodes))
        self.env = env
        self.rng = rng
        # A graph is drawn as often as it has steps, or stopping would be learnt too early.
        self.steps_until = np.cumsum([np.count_nonzero(g.edges) // 2 + 1 for g in self.graphs])
        self.available = len(graphs)

    def set_level(self, level: int, levels: int) -> None:
        """Set the curriculum's level. Each level adds the next larger graphs."""
        self.available = math.ceil(len(self.graphs) * min(level + 1, levels) / levels)

    def finished_graphs(self, count: int) -> Floats:
        return self._rows([self.graphs[i] for i in self.rng.integers(self.available, size=count)])

    def steps(self, count: int) -> tuple[Floats, Floats]:
        """Random connected subgraphs, and for each an action that extends it, or stops."""
        places = self.rng.integers(self.steps_until[self.available - 1], size=count)
        picks = np.searchsorted(self.steps_until, places, side="right")
        cuts = [
            self._cut(self.graphs[i], self.steps_until[i] - 1 - at)
            for i, at in zip(picks, places, strict=True)
        ]
        actions = np.array([action for _, action in cuts], np.float32).reshape(-1, 4)
        return self._rows([graph for graph, _ in cuts]), actions

    def _rows(self, graphs: list[Graph]) -> Floats:
        width = self.env.max_nodes * (self.env.max_nodes + 1)
        return np.array([self.env.flat(graph) for graph in graphs], np.float32).reshape(-1, width)

    def _cut(self, graph: Graph, edges: int) -> tuple[Graph, tuple[int, ...]]:
        """A subgraph of this many edges, grown from a random node; and the action that follows."""
        neighbours: list[list[int]] = [[] for _ in graph.nodes]
        for one, other in np.argwhere(graph.edges).tolist():
            neighbours[one].append(other)
        start = int(self.rng.integers(len(graph.nodes)))
        places, frontier = {start: 0}, [(start, other) for other in neighbours[start]]
        kept, action = np.zeros_like(graph.edges), (0, 0, 0, 1)
        for step, draw in enumerate(self.rng.random(edges + 1).tolist()):
            if not frontier:
                break
            one, other = frontier.pop(int(draw * len(frontier)))
            order = int(graph.edges[one, other])
            if step == edges:
                second = places.get(other, self.env.max_nodes + int(graph.nodes[other]) - 1)
                action = (places[one], second, order - 1, 0)
                break
            if other not in places:
                places[other] = len(places)
                # An edge back to a node that is already there is on the frontier from that end.
                frontier += [(other, far) for far in neighbours[other] if far not in places]
            kept[places[one], places[other]] = kept[places[other], places[one]] = order
        return Graph(graph.nodes[list(places)], kept[: len(places), : len(places)]), action

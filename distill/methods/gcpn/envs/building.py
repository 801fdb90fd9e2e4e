"""Building a graph edge by edge (You et al. 2018)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, MultiDiscrete

from distill import user_code
from distill.arrays import Array, Floats, Tree
from distill.envs.source import EnvSource
from distill.errors import InputError, RunError, did_you_mean
from distill.state import Stateful

MAX_NODES = 256


class Unusable(Exception):
    """A reference graph that cannot be built. Its text is the reason, in a word or two."""


class Graph(NamedTuple):
    nodes: Array  # [n]: 1 + each node's type
    edges: Array  # [n, n]: 1 + each edge's type, or 0


class Property(NamedTuple):
    name: str
    measure: Callable[[Any], float]
    reward_for: Callable[[float], float] = float  # a measured value's reward, before weighting


class GraphBuilding(gymnasium.Env, Stateful, ABC):
    """An environment that builds a graph. An action is (first node, second node, edge type, stop).

    The second node is one of the graph's, or max_nodes + t for a free node of type t. An edge of
    type t takes t + 1 of each end's valence.
    """

    saved = ("edges", "nodes", "steps")
    noun: str
    notation: str

    def __init__(
        self,
        max_nodes: int,
        valences: Sequence[int],
        edge_types: int,
        goal: Property,
        weight: float,
        max_steps: int | None,
    ) -> None:
        _check_range("max_nodes", max_nodes, 2, MAX_NODES)
        if max_steps is not None:
            _check_range("max_steps", max_steps, 1, MAX_NODES**2)
        if not isinstance(weight, int | float) or not math.isfinite(weight):
            raise InputError(f"env_kwargs.weight must be a number, not {weight!r}.")
        self.max_nodes = max_nodes
        self.valences = np.array([0, *valences])
        self.goal = goal
        self.weight = weight
        self.max_steps = max_steps or 3 * max_nodes
        self.step_reward = 0.5 / max_nodes
        self.observation_space = Dict(
            edges=Box(0, edge_types, (max_nodes, max_nodes), np.int8),
            nodes=Box(0, len(valences), (max_nodes,), np.int8),
        )
        self.action_space = MultiDiscrete([max_nodes, max_nodes + len(valences), edge_types, 2])
        self.nodes, self.edges = np.zeros(max_nodes, np.int8), np.zeros((max_nodes,) * 2, np.int8)
        self.steps = 0

    @abstractmethod
    def parse(self, text: str) -> Graph: ...

    @abstractmethod
    def native(self, graph: Graph) -> Any:
        """The graph as an object of RDKit or networkx, which is what a property measures."""

    @abstractmethod
    def text(self, native: Any) -> str: ...

    @abstractmethod
    def draw(self, natives: Sequence[Any], captions: Sequence[str], file: Any) -> None:
        """Draw the graphs in a grid, as a PNG."""

    def identity(self, native: Any) -> str:
        """A text that is the same for graphs that differ only in the order of their nodes."""
        return self.text(native)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tree, Tree]:
        super().reset(seed=seed)
        self.nodes[:], self.edges[:], self.steps = 0, 0, 0
        self.nodes[0] = 1
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Tree, float, bool, bool, Tree]:
        first, second, kind, stop = map(int, action)
        self.steps += 1
        reward = 0.0
        if not stop:
            reward = self.step_reward * (1 if self._join(first, second, kind + 1) else -1)
        ended = bool(stop) or self.steps >= self.max_steps
        if ended:
            count = np.count_nonzero(self.nodes)
            value = self.measure(self.native(Graph(self.nodes[:count], self.edges[:count, :count])))
            reward += self.weight * self.goal.reward_for(value)
        return self._observe(), reward, ended, False, {}

    def measure(self, native: Any) -> float:
        value = self.goal.measure(native)
        if not isinstance(value, int | float | np.number) or not math.isfinite(value):
            raise RunError(
                f"the property {self.goal.name} is {str(value)[:40]} for {self.text(native)}. "
                "It must be a finite number."
            )
        return float(value)

    def checked(self, graph: Graph) -> Graph:
        if len(graph.nodes) > self.max_nodes or np.count_nonzero(graph.edges) > 2 * self.max_steps:
            raise Unusable("too large")
        if not graph.edges.any() or not _is_connected(graph):
            raise Unusable("not one connected piece")
        if (graph.edges.sum(1) > self.valences[graph.nodes]).any():
            raise Unusable("beyond a valence")
        return graph

    def flat(self, graph: Graph) -> Floats:
        """The graph as a flattened observation."""
        size, count = self.max_nodes, len(graph.nodes)
        row = np.zeros((size + 1, size), np.float32)
        row[:count, :count], row[size, :count] = graph.edges, graph.nodes
        return row.ravel()

    def graph_of(self, flat: Floats) -> Graph:
        table = flat.reshape(-1, self.max_nodes).astype(np.int8)
        count = np.count_nonzero(table[-1])
        return Graph(table[-1, :count], table[:count, :count])

    def _observe(self) -> Tree:
        return {"edges": self.edges.copy(), "nodes": self.nodes.copy()}

    def _join(self, first: int, second: int, order: int) -> bool:
        count, kind = int(np.count_nonzero(self.nodes)), second - self.max_nodes + 1
        if kind > 0:
            second = count
            if count == self.max_nodes:
                return False
        elif second >= count or second == first or self.edges[first, second]:
            return False
        else:
            kind = self.nodes[second]
        ends = ((first, self.nodes[first]), (second, kind))  # an absent node has no valence
        if any(self.edges[node].sum() + order > self.valences[of] for node, of in ends):
            return False
        self.nodes[second] = kind
        self.edges[first, second] = self.edges[second, first] = order
        return True


def find_property(
    given: Any, known: dict[str, Callable[[Any], float]], scales: dict[str, float]
) -> Property:
    """The property to reward: a known name, `name:low:high` for a range, or a user's function."""
    if callable(given):
        return Property("property", given)
    name, *ends = (given if isinstance(given, str) else "").split(":")
    if name in known and not ends:
        return Property(name, known[name])
    if isinstance(given, str) and user_code.is_code_reference(given):
        return Property("property", user_code.load_callable(str(given)))
    try:
        measure, (low, high), scale = known[name], map(float, ends), scales.get(name, 1.0)
        if not low <= high:
            raise ValueError
    except (KeyError, ValueError):
        raise InputError(
            "env_kwargs.property cannot be "
            f"{given!r}.{did_you_mean(name, known) * (name not in known)} Choose one of "
            f"{', '.join(known)}; a range of one, as in {next(reversed(known))}:2:3; or "
            "file.py:function."
        ) from None
    return Property(name, measure, lambda value: 1 - max(low - value, value - high, 0) / scale)


def graph_env(source: EnvSource) -> GraphBuilding:
    """One copy of the environment, for reading, writing and measuring graphs."""
    env = source.make(num_envs=1)
    env.close()
    if not isinstance(env.unwrapped, GraphBuilding):
        raise InputError(f"{source.name} builds no graphs. Use --env Molecules-v0 or Graphs-v0.")
    return env.unwrapped


def _check_range(name: str, value: Any, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise InputError(f"env_kwargs.{name} must be from {low} to {high}, not {value!r}.")


def _is_connected(graph: Graph) -> bool:
    reached, count = np.arange(len(graph.nodes)) == 0, 0
    while count < reached.sum():
        count = int(reached.sum())
        reached |= graph.edges[reached].any(0)
    return bool(reached.all())

"""A policy that builds graphs."""

from typing import Self

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from distill.arrays import Floats, Tree
from distill.envs.source import EnvSource
from distill.maths.distributions import Categorical, Chained, Family
from distill.policies.actions import Actions
from distill.policies.architecture import Architecture
from distill.policies.graph_networks import GraphNetwork, GraphShape
from distill.policies.network_policy import Infer, NetworkPolicy


class GraphPolicy(NetworkPolicy):
    network: GraphNetwork
    is_generative = True

    @classmethod
    def new(
        cls,
        observation_space: Space,
        actions: Actions,
        source: EnvSource | None,
        widths: tuple[int, ...],
        rng: np.random.Generator,
    ) -> Self:
        architecture = Architecture(
            widths[-1:], "relu", graph=GraphShape.of(observation_space, widths)
        )
        policy = cls(observation_space, actions, source, architecture)
        policy.network.initialise(rng, last_gain=0.01)
        return policy

    def _build(self) -> GraphNetwork:
        shape = self.architecture.graph
        assert shape is not None
        groups = (shape.nodes, shape.nodes + shape.node_types, shape.edge_types, 2)
        if self.actions.family != Categorical(groups) or self.observed != shape.span.stop:
            raise ValueError("its graphs do not fit its spaces")
        self._family = Chained(groups, drawn=2)
        return GraphNetwork(shape)

    @property
    def kind(self) -> str:
        return "a graph policy"

    @property
    def family(self) -> Family:
        return self._family

    @property
    def parameters(self) -> int:
        return len(self.network.flat_weights())

    def features(self, observations: Floats, state: Floats) -> tuple[Floats, Floats]:
        return np.pad(observations, ((0, 0), (0, 2))), state

    def conditioned(self, features: Floats, parameters: Floats) -> Floats:
        features[:, -2:] = parameters[:, -2:]
        return features

    @torch.no_grad()
    def forward_through(
        self,
        infer: Infer,
        observations: Floats,
        state: Floats,
        rng: np.random.Generator | None = None,
    ) -> tuple[Floats, Floats]:
        def pick(part: int, log_probabilities: Tensor) -> Tensor:
            noise = (
                0 if rng is None else self.network.tensor(rng.gumbel(size=log_probabilities.shape))
            )
            return (log_probabilities + noise).argmax(1)

        return self.network.decide(self.network.tensor(observations), pick)[0].cpu().numpy(), state

    def details(self) -> Tree:
        shape = self.network.shape
        return {
            "graphs": f"up to {shape.nodes} nodes of {shape.node_types} types; {shape.edge_types} "
            "edge types",
            "graph_convolutions": list(shape.widths),
            "distribution": "first node, second node, edge type, stop",
        }

"""A policy that builds graphs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from distill.arrays import Floats, Tree
from distill.envs.source import EnvSource
from distill.maths.distributions import Categorical, Family
from distill.methods.gcpn.envs.building import graph_env
from distill.methods.gcpn.networks import GraphNetwork, GraphShape
from distill.methods.gcpn.samples import write_samples
from distill.policies.actions import Actions
from distill.policies.architecture import Architecture
from distill.policies.network_policy import Infer, NetworkPolicy
from distill.settings.schema import PolicySettings, SensorSettings


@dataclass(frozen=True)
class Autoregressive(Categorical):
    """Autoregressive categoricals: each group is conditioned on those sampled before it.

    So the first `drawn` groups are sampled in the forward pass, and their values end the row of
    parameters. Entropy and KL are sums over the groups, given those values.
    """

    drawn: int

    @property
    def width(self) -> int:
        return sum(self.groups) + self.drawn

    def mode(self, parameters: Floats) -> Floats:
        return np.hstack([parameters[:, -self.drawn :], super().mode(parameters)[:, self.drawn :]])

    def sample(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        noise = rng.gumbel(size=parameters.shape).astype(np.float32)
        noise[:, -self.drawn :] = 0
        return self.mode(parameters + noise)

    def entropy(self, parameters: Tensor) -> Tensor:
        return super().entropy(parameters[:, : -self.drawn])

    def kl(self, p: Tensor, q: Tensor) -> Tensor:
        return super().kl(p[:, : -self.drawn], q[:, : -self.drawn])


class GraphArchitecture(Architecture, frozen=True, kw_only=True):
    graph: GraphShape

    def parameters(self, observation_space: Space, actions: Actions) -> int:
        """A lower bound on the number of parameters, which is enough to check a file by."""
        return self.graph.parameters + 8 * self.graph.widths[-1] ** 2


class GraphPolicy(NetworkPolicy):
    network: GraphNetwork
    architecture: GraphArchitecture
    architecture_type, is_generative = GraphArchitecture, True

    @classmethod
    def untrained(
        cls,
        observation_space: Space,
        actions: Actions,
        source: EnvSource | None,
        settings: PolicySettings,
        rng: np.random.Generator,
        sensors: SensorSettings | None = None,
        **more: Any,
    ) -> Self:
        shape = GraphShape.of(observation_space, settings.hidden)
        architecture = GraphArchitecture(settings.hidden[-1:], "relu", graph=shape)
        policy = cls(observation_space, actions, source, architecture)
        policy.network.initialise(rng, last_gain=0.01)
        return policy

    def write_samples(self, source: Any, finals: Floats, path: Path, picture: Path | None) -> Tree:
        return write_samples(graph_env(source), finals, path, picture)

    def _build(self) -> GraphNetwork:
        shape = self.architecture.graph
        groups = (shape.nodes, shape.nodes + shape.node_types, shape.edge_types, 2)
        if self.actions.family != Categorical(groups) or self.observed != shape.span.stop:
            raise ValueError("its graphs do not fit its spaces")
        self._family = Autoregressive(groups, drawn=2)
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
        def pick(component: int, log_probabilities: Tensor) -> Tensor:
            if rng is None:
                return log_probabilities.argmax(1)
            noise = self.network.tensor(rng.gumbel(size=log_probabilities.shape))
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

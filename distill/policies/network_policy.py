"""A policy that is one of our own networks."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from gymnasium import Space
from gymnasium.spaces import MultiBinary
from msgspec import Struct

from distill.arrays import Floats, Tree
from distill.envs.source import EnvSource
from distill.envs.spaces import flat_size
from distill.maths.distributions import Categorical
from distill.policies import networks
from distill.policies.actions import Actions
from distill.policies.inputs import Inputs
from distill.policies.policy import Policy
from distill.settings.schema import Activation, PolicySettings, Widths


class Architecture(Struct, frozen=True, forbid_unknown_fields=True):
    hidden: Widths
    activation: Activation
    sigma: Literal["shared", "state", "features"] = "shared"
    max_log_sigma: float = 10.0
    max_mean: float | None = None  # only with σ from features
    inputs: Inputs = Inputs()


class NetworkPolicy(Policy):
    def __init__(
        self,
        observation_space: Space,
        actions: Actions,
        source: EnvSource | None,
        architecture: Architecture,
    ) -> None:
        super().__init__(observation_space, actions, source)
        self.architecture = architecture
        self.inputs, observed = architecture.inputs, flat_size(observation_space)
        self.state_size = self.inputs.state_size(observed)
        self.network = networks.Network(
            networks.Normaliser(self.inputs.width(observed)),
            architecture.hidden,
            architecture.activation,
            _head(actions, architecture, self.inputs.width(observed)),
        )

    @classmethod
    def untrained(
        cls,
        observation_space: Space,
        actions: Actions,
        source: EnvSource | None,
        settings: PolicySettings,
        rng: np.random.Generator,
    ) -> "NetworkPolicy":
        architecture = Architecture(settings.hidden, settings.activation, settings.sigma)
        policy = cls(observation_space, actions, source, architecture)
        policy.network.initialise(rng, last_gain=0.01, log_sigma=settings.initial_log_sigma)
        return policy

    @property
    def parameters(self) -> int:
        return self.network.action_parameters

    def forward(self, observations: Floats, state: Floats) -> tuple[Floats, Floats]:
        return self.forward_through(self.network.infer, observations, state)

    def forward_through(
        self, infer: Callable[[Floats], Floats], observations: Floats, state: Floats
    ) -> tuple[Floats, Floats]:
        """`forward`, with the network computed by `infer`."""
        features, state = self.features(observations, state)
        return infer(features), state

    def features(self, observations: Floats, state: Floats) -> tuple[Floats, Floats]:
        """The network's inputs, before it normalises them."""
        if self.inputs.is_identity:
            return observations, state
        return self.inputs(observations, state, self.network.normaliser.mean.cpu().numpy())

    def details(self) -> Tree:
        normaliser = self.network.normaliser
        is_discrete = isinstance(self.actions.family, Categorical)
        return {
            "wrappers": self.inputs.describe(),
            "layers": [*self.network.sizes[:-1], self.network.head.action_outputs],
            "activation": self.architecture.activation if self.architecture.hidden else None,
            "distribution": "categorical" if is_discrete else f"Gaussian, {self._sigma_words}",
            "statistics": {
                "mean": normaliser.mean.tolist(),
                "sigma": (1 / normaliser.scale).tolist(),
                "clip": float(normaliser.limit.min()),
            }
            if normaliser.is_set
            else None,
        }

    @property
    def _sigma_words(self) -> str:
        words = {"shared": "one σ for all states", "state": "σ from the state", "features": "gSDE"}
        squashed = ", squashed by tanh" if getattr(self.actions, "squash", False) else ""
        return words[self.architecture.sigma] + squashed


def action_outputs(actions: Actions) -> int:
    """How many of a network's outputs decide its deterministic action."""
    return _head(actions, Architecture((), "tanh"), 1).action_outputs


def _head(actions: Actions, architecture: Architecture, inputs: int) -> networks.Head:
    family = actions.family
    if isinstance(actions.space, MultiBinary):
        return networks.Bits(family.size)
    if isinstance(family, Categorical):
        return networks.Softmax(family.groups)
    if architecture.sigma == "state":
        return networks.StateSigma(family.size, architecture.max_log_sigma)
    if architecture.sigma == "features":
        features = (inputs, *architecture.hidden)[-1]
        return networks.FeatureSigma(family.size, features, architecture.max_mean)
    return networks.SharedSigma(family.size)

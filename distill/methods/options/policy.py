"""A policy of options: each acts until it terminates, and then the next is chosen."""

from typing import Annotated

import numpy as np
from gymnasium import Space
from msgspec import Meta
from scipy.special import expit

from distill.arrays import Array, Floats, Tree
from distill.envs.source import EnvSource
from distill.maths.distributions import Categorical, Family, Gaussian
from distill.policies.actions import Actions
from distill.policies.architecture import Architecture
from distill.policies.cells import mlp_parameters
from distill.policies.heads import Head, Softmax
from distill.policies.network_policy import Infer, NetworkPolicy
from distill.policies.networks import Network


def option_columns(family: Family, count: int) -> Array:
    """[options, width]: where each option's parameters lie among the network's outputs."""
    blocks = 2 if isinstance(family, Gaussian) else 1  # all the means come before all the ln σ
    columns = np.arange(count * family.width).reshape(blocks, count, -1)
    return columns.swapaxes(0, 1).reshape(count, -1)


def option_in(states: Floats) -> Array:
    """The option that took the step before each state; −1 at an episode's start."""
    return states[..., 0].astype(int) - 1


class OptionArchitecture(Architecture, frozen=True):
    options: Annotated[int, Meta(ge=1, le=64)] = 1

    def __post_init__(self) -> None:
        if self.history or self.memory or self.image or not self.inputs.is_identity:
            raise ValueError("its options are not on a plain network")

    @property
    def heads(self) -> int:
        return self.options

    def parameters(self, observation_space: Space, actions: Actions) -> int:
        """The number of parameters, with the termination network and the policy over options."""
        sizes = self.width(observation_space, actions), *self.hidden, self.options
        switching = 2 * mlp_parameters(*sizes) * (self.options > 1)
        return super().parameters(observation_space, actions) + switching


class OptionPolicy(NetworkPolicy):
    """A policy of options. Its state is 1 + the option that took the last step, the steps that
    this option has taken, and the probability that it would have ended by now.

    Without sampling, an option ends once that passes ½. Waiting for one step's β to pass ½
    would hold for ever an option that in training ends slowly but surely.
    """

    architecture_type = OptionArchitecture

    def __init__(
        self,
        observation_space: Space,
        actions: Actions,
        source: EnvSource | None,
        architecture: OptionArchitecture,
    ) -> None:
        super().__init__(observation_space, actions, source, architecture)
        self.count, self.state_size = architecture.options, 3
        layers = self.network.normaliser, architecture.hidden, architecture.activation
        self.termination = Network(*layers, Head(self.count))  # logits
        self.chooser = Network(*layers, Softmax([self.count]))
        self.option_columns = option_columns(actions.family, self.count)

    @property
    def kind(self) -> str:
        return "a policy that switches between options"

    @property
    def networks(self) -> dict[str, Network]:
        return super().networks | {"termination": self.termination, "chooser": self.chooser}

    def features(self, observations: Floats, state: Floats) -> tuple[Floats, Floats]:
        return self.view(observations), state

    def forward_through(
        self,
        infer: Infer,
        observations: Floats,
        state: Floats,
        rng: np.random.Generator | None = None,
    ) -> tuple[Floats, Floats]:
        inputs, option = self.view(observations), option_in(state)
        begins, chance = option < 0, state[:, 2]
        if self.count > 1:
            beta = expit(infer(self.termination, inputs)[np.arange(len(state)), option])
            chance = chance + (1 - chance) * beta
            begins |= chance > 0.5 if rng is None else beta > rng.random(len(state))
        if begins.any():
            option[begins] = self._choose(infer, inputs[begins], rng)
        state = np.column_stack([option + 1, 1 + state[:, 1] * ~begins, chance * ~begins])
        state = state.astype(np.float32)
        return self.as_acted(infer(self.network, inputs), state), state

    def as_acted(self, outputs: Floats, next_states: Floats) -> Floats:
        return np.take_along_axis(outputs, self.option_columns[option_in(next_states)], axis=1)

    def details(self) -> Tree:
        return super().details() | {"options": self.count}

    def _choose(self, infer: Infer, inputs: Floats, rng: np.random.Generator | None) -> Array | int:
        if self.count == 1:
            return 0
        family, logits = Categorical((self.count,)), infer(self.chooser, inputs)
        return (family.mode(logits) if rng is None else family.sample(logits, rng))[:, 0]

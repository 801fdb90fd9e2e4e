"""A policy that does not observe action masks, in an environment that has them."""

from typing import NamedTuple, cast

import numpy as np
import torch
from gymnasium import Space

from distill.arrays import Array, Floats, Tree
from distill.envs.base import HasSpaces
from distill.envs.spaces import flat_size, without_masks
from distill.maths.distributions import Categorical
from distill.policies.masks import MASKS, Mask
from distill.policies.policy import Policy


class _Spaces(NamedTuple):
    name: str
    observation_space: Space
    action_space: Space


class MaskedPolicy(Policy):
    """The policy's own distribution, over the choices that are allowed."""

    def __init__(self, policy: Policy, observation_space: Space) -> None:
        super().__init__(observation_space, policy.actions, policy.source)
        self.policy, self.format, self.state_size = policy, policy.format, policy.state_size
        self.files, self.remarks, self.sensors = policy.files, policy.remarks, policy.sensors
        self.has_teacher = policy.has_teacher
        self.assumptions, self._rng = policy.assumptions.copy(), policy._rng
        self.assumptions.guesses.pop(MASKS, None)  # that there are none
        groups = cast(Categorical, policy.actions.family).groups
        self.mask = Mask(slice(flat_size(observation_space) - sum(groups), None), groups)

    @classmethod
    def fitting(cls, policy: Policy, envs: HasSpaces, role: str) -> "MaskedPolicy":
        own = without_masks(envs.observation_space)
        fitted = policy.in_spaces_of(_Spaces(envs.name, own, envs.action_space), role)
        return cls(fitted, envs.observation_space)

    @property
    def kind(self) -> str:
        return "a policy that is given action masks outside its network"

    @property
    def gives_only_actions(self) -> bool:  # type: ignore[override]
        return self.policy.gives_only_actions

    @property
    def assumed(self) -> list[str]:
        return self.policy.assumed

    @property
    def parameters(self) -> int | None:
        return self.policy.parameters

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        own, masks = np.hsplit(observations, [self.mask.columns.start])
        parameters, state = self.policy.forward_with_masks(own, state, masks > 0.5, rng)
        labels = torch.tensor(self.policy.as_label(parameters))
        return self.mask.applied(labels, torch.tensor(observations)).numpy(), state

    def remember(self, state: Floats, actions: Array) -> None:
        self.policy.remember(state, actions)

    def details(self) -> Tree:
        return self.policy.details()

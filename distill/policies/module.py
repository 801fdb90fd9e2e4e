"""A policy as a torch module."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.maths.torch_distributions import as_distribution
from distill.policies.actions import BoxActions
from distill.policies.architecture import Architecture
from distill.policies.network_policy import NetworkPolicy
from distill.policies.own_network import OwnArchitecture
from distill.policies.policy import Policy


class PolicyModule(nn.Module):
    """`module(observation)` is the deterministic action, for one flat observation or a batch.

    With memory, `module(observation, state)` gives the action and the next state, and None starts
    an episode. Gradients flow through a network of distill's that has no memory.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy, self.size = policy, flat_size(policy.observation_space)
        if isinstance(policy, NetworkPolicy):
            self.network = policy.network

    def forward(
        self, observation: Tensor, state: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        policy, (rows, batch) = self.policy, self._rows(observation)
        shape = (*batch, *(policy.action_space.shape or ()))
        if self._is_in_torch and isinstance(policy.actions, BoxActions):
            mean = self._parameters_for(rows)[:, : policy.actions.family.size]
            return _in_the_box(policy.actions, mean).reshape(shape)
        before = policy.initial_state(len(rows))
        if state is not None:
            before[:] = state.detach().cpu().numpy()
        acted = policy.act(rows.detach().cpu().numpy(), before)
        action = torch.tensor(acted.actions, device=rows.device).reshape(shape)
        if not policy.state_size:
            return action
        return action, torch.tensor(acted.state, device=rows.device)

    def distribution(self, observation: Tensor) -> Distribution:
        """Of the actions before they are scaled to the box, as a loss of your own gets it."""
        policy, (rows, batch) = self.policy, self._rows(observation)
        if not self._is_in_torch or getattr(policy, "is_correlated", False):
            raise InputError("only a network with no memory and a diagonal σ gives a distribution.")
        return as_distribution(policy.family, self._parameters_for(rows).reshape(*batch, -1))

    @property
    def _is_in_torch(self) -> bool:
        policy = self.policy
        return (
            isinstance(policy, NetworkPolicy)
            and policy.architecture_type in (Architecture, OwnArchitecture)
            and policy.inputs.is_identity
            and policy.given_case is None
            and not policy.state_size
        )

    def _rows(self, observation: Tensor) -> tuple[Tensor, tuple[int, ...]]:
        """Also the shape of the batch."""
        observation = torch.as_tensor(observation)
        shape, own = tuple(observation.shape), self.policy.observation_space.shape
        for each in filter(None, (own, (self.size,))):
            if shape[-len(each) :] == each and math.prod(each) == self.size:
                return observation.reshape(-1, self.size).float(), shape[: -len(each)]
        last = ", the action mask last" if self.policy.observes_masks else ""
        raise InputError(
            f"the policy takes {self.size} numbers{last}, and was given the shape {shape}."
        )

    def _parameters_for(self, rows: Tensor) -> Tensor:
        columns = getattr(self.policy, "columns", None)
        parameters: Tensor = self.network(rows if columns is None else rows[:, columns.tolist()])
        return parameters


def _in_the_box(actions: BoxActions, mean: Tensor) -> Tensor:
    arrays = actions.offset, actions.scale, actions.space.low, actions.space.high
    offset, scale, low, high = (mean.new_tensor(np.ravel(each)) for each in arrays)
    scaled = offset + scale * (mean.tanh() if actions.squash else mean)
    return (scaled if actions.space.dtype.kind == "f" else scaled.round()).clamp(low, high)

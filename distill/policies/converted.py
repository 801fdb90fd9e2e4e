"""A teacher whose labels are in its student's units, where the two scale their actions apart."""

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.policies.actions import Actions, is_same_scaling
from distill.policies.policy import Forward, Policy


def in_units_of(actions: Actions, teacher: Policy) -> Policy:
    return teacher if is_same_scaling(actions, teacher.actions) else ActionsOnly(teacher, actions)


class ActionsOnly(Policy):
    """A policy's deterministic actions, as distributions of a fixed σ under another scaling."""

    def __init__(self, policy: Policy, actions: Actions) -> None:
        super().__init__(policy.observation_space, actions, policy.source)
        self.policy, self.state_size = policy, policy.state_size

    @property
    def parameters(self) -> int | None:
        return self.policy.parameters

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        return self.forward_through(self.policy.forward, observations, state)

    def forward_through(
        self,
        forward: Forward,
        observations: Floats,
        state: Floats,
        rng: np.random.Generator | None = None,
    ) -> tuple[Floats, Floats]:
        """`forward`, with the original policy's computed by the function given."""
        parameters, state = forward(observations, state)
        actions = self.policy.actions(self.policy.choose(parameters, None))
        return self.actions.centred_on(actions), state

    def remember(self, state: Floats, actions: Array) -> None:
        self.policy.remember(state, actions)

    def details(self) -> Tree:
        return self.policy.details()

"""What the environments and a policy did over some steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from distill.arrays import Array, Flags, Floats
from distill.policies.network_policy import NetworkPolicy


@dataclass(frozen=True)
class Rollout:
    """Arrays are [time, environment, …]. The first three are one step longer than the rest.

    Public: `distributions`, `actions`, `rewards`, `terminated`, `done`, `size`, `rows`, `inputs`.
    """

    observations: Floats  # raw
    readings: Floats  # the observations as the policy's sensors gave them
    states: Floats  # the policy's, as it met each observation
    starts: Flags  # the observation is an episode's first
    distributions: Floats  # the parameters of those that the policy gave
    actions: Floats  # as sampled: before they are scaled and clipped to the action space
    rewards: Array
    terminated: Flags
    done: Flags
    valid: Flags  # false for a step that an environment spent on resetting
    # The final values of the episodes that ended, in the order of `done.nonzero()`:
    last_observations: Floats
    last_readings: Floats
    last_states: Floats
    info: dict[str, Floats] = field(default_factory=dict)  # the entries that the method asked for

    def followed_by(self, later: "Rollout") -> "Rollout":
        """Joined with the rollout that came next."""

        def joined(name: str) -> Array:
            ours = getattr(self, name)
            overlaps = name in ("observations", "readings", "states")
            return np.concatenate([ours[:-1] if overlaps else ours, getattr(later, name)])

        arrays = {each.name: joined(each.name) for each in fields(self) if each.name != "info"}
        info = {key: np.concatenate([self.info[key], later.info[key]]) for key in self.info}
        return Rollout(**arrays, info=info)

    @staticmethod
    def side_by_side(rollouts: Sequence["Rollout"]) -> "Rollout":
        """Rollouts of the same length, as one of all their environments."""
        order = np.argsort(np.concatenate([r.done.nonzero()[0] for r in rollouts]), kind="stable")

        def joined(name: str) -> Array:
            arrays = [getattr(each, name) for each in rollouts]
            if name.startswith("last_"):
                return np.concatenate(arrays)[order]
            return np.concatenate(arrays, axis=1)

        arrays = {each.name: joined(each.name) for each in fields(Rollout) if each.name != "info"}
        info = {key: np.concatenate([r.info[key] for r in rollouts], 1) for key in rollouts[0].info}
        return Rollout(**arrays, info=info)

    def reached(self) -> Floats:
        """The observation that each step led to, before any reset."""
        reached = self.observations[1:].copy()
        reached[self.done] = self.last_observations
        return reached

    def next_states(self) -> Floats:
        """The policy's state after each step, before an episode's end cleared it."""
        states = self.states[1:].copy()
        states[self.done] = self.last_states
        return states

    @cached_property
    def size(self) -> int:
        """The number of transitions."""
        return int(self.valid.sum())

    def rows(self, array: Array) -> Array:
        """[transitions, width], from an array of [time, environment, …]."""
        rows = array[: len(self.valid)].reshape(self.valid.size, math.prod(array.shape[2:]))
        return rows if self.size == self.valid.size else rows[self.valid.ravel()]

    def inputs(self, policy: NetworkPolicy) -> Floats:
        """The inputs that this policy's network was given, a row for each transition."""
        features = policy.features(self.rows(self.readings), self.rows(self.states))[0]
        return policy.conditioned(features, self.rows(self.distributions))

    def by_episode(self) -> tuple[Array, Flags]:
        """The rows in an order that keeps each episode together, and flags where one begins."""
        valid = self.valid.T
        numbers = (np.cumsum(self.valid) - 1).reshape(self.valid.shape).T
        begins = self.starts.T.copy()
        begins[:, 0] = True
        return numbers[valid], begins[valid]

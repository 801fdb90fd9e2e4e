"""What the environments and a policy did over some steps."""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from distill.arrays import Array, Flags, Floats
from distill.policies.network_policy import NetworkPolicy


@dataclass(frozen=True)
class Rollout:
    """Arrays are [time, environment, …]. The first three are one step longer than the rest."""

    observations: Floats  # raw
    readings: Floats  # the observations as the policy's sensors gave them
    states: Floats  # the policy's, as it met each observation
    starts: Flags  # the observation is an episode's first
    parameters: Floats  # of the distribution that the policy gave
    choices: Floats  # as drawn, before clipping
    rewards: Array
    terminated: Flags
    done: Flags
    real: Flags  # false for a step that an environment spent on resetting
    motion: Floats  # each step's info["motion"], if that was asked for; else it has no columns
    # What the episodes that ended came to, in the order of `done.nonzero()`:
    last_observations: Floats
    last_readings: Floats
    last_states: Floats

    def then(self, later: "Rollout") -> "Rollout":
        """Joined with the one that came next."""
        ours, theirs = (
            [getattr(each, field.name) for field in fields(self)] for each in (self, later)
        )
        ours[:3] = [array[:-1] for array in ours[:3]]
        return Rollout(*map(np.concatenate, zip(ours, theirs, strict=True)))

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
        return int(self.real.sum())

    def rows(self, array: Array) -> Array:
        """One row a transition."""
        rows = array[: len(self.real)].reshape(self.real.size, math.prod(array.shape[2:]))
        return rows if self.size == self.real.size else rows[self.real.ravel()]

    def inputs(self, policy: NetworkPolicy) -> Floats:
        """What the network of the policy that acted was given, one row a transition."""
        features = policy.features(self.rows(self.readings), self.rows(self.states))[0]
        return policy.conditioned(features, self.rows(self.parameters))

    def by_episode(self) -> tuple[Array, Flags]:
        """The rows in an order that keeps each episode together, and where a new piece begins."""
        real = self.real.T
        numbers = (np.cumsum(self.real) - 1).reshape(self.real.shape).T
        begins = self.starts.T.copy()
        begins[:, 0] = True
        return numbers[real], begins[real]

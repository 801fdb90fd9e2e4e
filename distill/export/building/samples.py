"""The observations and states on which an exported file is compared with its policy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from distill.arrays import Floats
from distill.envs.spaces import flat_size
from distill.evaluation.evaluator import Evaluator
from distill.export.building.visits import most_rows, visits
from distill.policies.network_policy import NetworkPolicy

_MAX_SAMPLES, _VISITED_STEPS, _FIRST_STEPS = 4096, 500, 8


@dataclass(frozen=True)
class Samples:
    """Observations to check an export on, each with the policy's state at that step."""

    observations: Floats
    states: Floats
    episode_start: Floats  # the first observations of one episode

    def first(self, count: int) -> "Samples":
        return Samples(self.observations[:count], self.states[:count], self.episode_start)

    def in_float16(self) -> "Samples":
        """As a file whose input has that type receives them."""
        rounded = self.observations.astype(np.float16).astype(np.float32)
        return Samples(rounded, self.states, self.episode_start)

    @classmethod
    def visited(cls, by_case: Mapping[str, Evaluator], policy: NetworkPolicy) -> "Samples":
        rng, parts, starts = np.random.default_rng(0), [], dict[str, Floats]()
        rows = math.ceil(min(_MAX_SAMPLES, most_rows(policy)) / len(by_case))
        for name, evaluator in by_case.items():
            acting = policy.in_case(name)
            for rollout, kept in visits(evaluator, acting, _VISITED_STEPS, rows):
                picks = rng.permutation(rollout.size)[:kept]
                readings = acting.with_given_case(rollout.readings)
                parts.append([rollout.rows(array)[picks] for array in (readings, rollout.states)])
                starts.setdefault(name, readings[:_FIRST_STEPS, 0].copy())
        observations, states = map(np.concatenate, zip(*parts, strict=True))
        order = rng.permutation(len(states))[:_MAX_SAMPLES] if len(parts) > 1 else slice(None)
        return cls(observations[order], states[order], starts[name])

    @classmethod
    def synthetic(cls, policy: NetworkPolicy) -> "Samples":
        """Samples drawn from the policy's observation statistics, if there is no environment."""
        mean, scale, _ = (
            buffer.numpy()[: policy.observed] for buffer in policy.network.normaliser.buffers()
        )
        count = min(_MAX_SAMPLES, most_rows(policy))
        observations = np.zeros((count, flat_size(policy.observation_space)), np.float32)
        seen = slice(None) if policy.columns is None else policy.columns
        observations[:, seen] = np.random.default_rng(0).normal(mean, 1 / scale, (count, len(mean)))
        return cls(observations, policy.initial_state(count), observations[:_FIRST_STEPS])

"""Checking an exported file against the policy that it came from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.envs.spaces import flat_size, unflatten
from distill.errors import RunError
from distill.evaluation.evaluator import Evaluator
from distill.export.building.visits import most_rows, visits
from distill.export.runners import microseconds_per_call
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy

_MAX_SAMPLES, _VISITED_STEPS, _FIRST_STEPS = 4096, 500, 8


@dataclass(frozen=True)
class Samples:
    """Observations to check an export on, each with the policy's state at that step."""

    observations: Floats
    states: Floats
    episode_start: Floats  # the first observations of one episode

    def first(self, count: int) -> "Samples":
        return Samples(self.observations[:count], self.states[:count], self.episode_start)

    @classmethod
    def visited(cls, by_case: Mapping[str, Evaluator], policy: NetworkPolicy) -> "Samples":
        rng, parts, starts = np.random.default_rng(0), [], dict[str, Floats]()
        rows = math.ceil(min(_MAX_SAMPLES, most_rows(policy)) / len(by_case))
        for name, evaluator in by_case.items():
            told = policy.told(name)
            for rollout, kept in visits(evaluator, told, _VISITED_STEPS, rows):
                picks = rng.permutation(rollout.size)[:kept]
                readings = told.with_given_case(rollout.readings)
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


def require_agreement(
    where: str, actions: Array, states: Floats, policy: Policy, samples: Samples, allowed: float
) -> None:
    """Raises if a file's results differ from the policy's in more than this share of samples."""
    expected, expected_states = _act(policy, samples)
    wrong = (np.abs(actions - expected) > 1e-3 * np.maximum(1, np.abs(expected))).any(1)
    wrong |= ~np.isclose(states, expected_states, 1e-3, 1e-3).all(1)
    if wrong.mean() > allowed:
        raise RunError(
            f"the export disagrees with the policy on {wrong.mean():.1%} of {len(wrong):,} states "
            f"in {where}, so it was not written. This is a fault in distill: please report it."
        )


def errors(actions: Array, original: Policy, samples: Samples) -> Tree:
    """How far a file's actions are from those of the policy, before any quantising."""
    sizes = np.abs(actions - _act(original, samples)[0])
    if isinstance(original.actions, BoxActions):
        return {"max_error": float(sizes.max()), "states": len(sizes)}
    return {"agreement": float((sizes == 0).all(1).mean()), "states": len(sizes)}


def predict_microseconds(policy: Policy, observation: Floats) -> float:
    if policy.cases:
        policy, observation = policy.told(policy.cases[0]), observation[: -len(policy.cases)]
    raw = unflatten(policy.observation_space, observation)
    return microseconds_per_call(lambda: policy.predict(raw))


def _act(policy: Policy, samples: Samples) -> tuple[Array, Floats]:
    _, _, actions, state = policy.act(samples.observations, samples.states)
    return actions.reshape(len(actions), -1).astype(float), state

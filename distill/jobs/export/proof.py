"""Checking an exported file against the policy that it came from."""

from dataclasses import dataclass

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.envs.spaces import flat_size, unflatten
from distill.errors import RunError
from distill.evaluation.evaluator import Evaluator
from distill.export.runners import Runner, microseconds_per_call
from distill.policies.actions import BoxActions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy

_MOST_SAMPLES, _OPENING_STEPS = 4096, 8


@dataclass(frozen=True)
class Samples:
    """Observations, each with the policy's state as it met it."""

    observations: Floats
    states: Floats
    opening: Floats  # the first observations of one episode

    @classmethod
    def visited(cls, evaluator: Evaluator, policy: Policy) -> "Samples":
        rollout = evaluator.visit(policy, steps=500)
        picks = np.random.default_rng(0).permutation(rollout.size)[:_MOST_SAMPLES]
        rows = (rollout.rows(array)[picks] for array in (rollout.readings, rollout.states))
        return cls(next(rows), next(rows), rollout.readings[:_OPENING_STEPS, 0])

    @classmethod
    def invented(cls, policy: NetworkPolicy) -> "Samples":
        """Drawn from the policy's statistics, for want of an environment."""
        mean, scale, _ = (
            buffer.numpy()[: policy.observed] for buffer in policy.network.normaliser.buffers()
        )
        observations = np.zeros((_MOST_SAMPLES, flat_size(policy.observation_space)), np.float32)
        seen = slice(None) if policy.columns is None else policy.columns
        observations[:, seen] = np.random.default_rng(0).normal(
            mean, 1 / scale, (_MOST_SAMPLES, len(mean))
        )
        return cls(observations, policy.initial_state(_MOST_SAMPLES), observations[:_OPENING_STEPS])

    def actions(self, policy: Policy) -> Array:
        return _act(policy, self.observations, self.states)[0]


def compare(runner: Runner, exported: NetworkPolicy, original: Policy, samples: Samples) -> Tree:
    """The file must match what was exported; how far that lies from the original is reported."""
    actions, states = runner.act(exported.view(samples.observations), samples.states)
    meant, meant_states = _act(exported, samples.observations, samples.states)
    wrong = (np.abs(actions - meant) > 1e-3 * np.maximum(1, np.abs(meant))).any(1)
    wrong |= ~np.isclose(states, meant_states, 1e-3, 1e-3).all(1)
    # A tie between discrete actions, or an int8 rounding, can fall either way now and then.
    if wrong.mean() > (0.002 if exported is original else 0.05):
        raise RunError(
            f"the export disagrees with the policy on {wrong.mean():.1%} of {len(wrong):,} states "
            f"in {runner.name}, so it was not written. This is a "
            "fault in distill: please report it."
        )
    errors = np.abs(actions - samples.actions(original))
    if isinstance(original.actions, BoxActions):
        return {"max_error": float(errors.max()), "states": len(errors)}
    return {"agreement": float((errors == 0).all(1).mean()), "states": len(errors)}


def predict_microseconds(policy: Policy, observation: Floats) -> float:
    raw = unflatten(policy.observation_space, observation)
    return microseconds_per_call(lambda: policy.predict(raw))


def _act(policy: Policy, observations: Floats, state: Floats) -> tuple[Array, Floats]:
    _, _, actions, state = policy.act(observations, state)
    return actions.reshape(len(actions), -1).astype(float), state

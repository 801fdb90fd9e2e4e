"""The inputs from which an int8 policy's ranges are set."""

import math
from collections.abc import Mapping
from itertools import chain

import numpy as np

from distill.arrays import Flags, Floats
from distill.evaluation.conditions import with_mixture
from distill.evaluation.evaluator import Evaluator
from distill.export.building.visits import most_rows, visits
from distill.maths.distributions import Categorical, Family
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import RobustSettings
from distill.training.rollout import Rollout

_MAX_ROWS = 12_500  # of each kind of episode
_STEPS, _NOISY_STEPS, _MAX_NOISE = 1000, 500, 0.3
_FAILING_STEPS = 20
_HEADROOM = 1.25


class ActionNoise:
    """Perturbs the policy's actions, by an amount that rises from one environment to the next.

    The amount is the σ of Gaussian noise, or the chance that a discrete choice is made at random.
    """

    def __init__(self, family: Family, rng: np.random.Generator) -> None:
        self.family, self.rng = family, rng

    def override(self, observations: Floats, starts: Flags, actions: Floats) -> Floats:
        amounts = np.linspace(0, _MAX_NOISE, len(actions) + 1)[1:, None]
        if isinstance(self.family, Categorical):
            at_random = self.rng.integers(self.family.groups, size=actions.shape)
            noisy = np.where(self.rng.random(actions.shape) < amounts, at_random, actions)
        else:
            noisy = actions + amounts * self.rng.standard_normal(actions.shape)
        return noisy.astype(np.float32)


def visited_inputs(
    by_case: Mapping[str, Evaluator], policy: NetworkPolicy, robust: RobustSettings
) -> Floats:
    """The network's inputs, shuffled, from episodes without action noise, with it, and disturbed.

    A good policy stays close to one trajectory, so noise-free episodes alone give ranges that the
    first disturbance exceeds.
    """
    rng, found = np.random.default_rng(0), []
    rows = math.ceil(min(_MAX_ROWS, most_rows(policy) / 2) / len(by_case))
    for name, evaluator in by_case.items():
        acting = policy.in_case(name)
        for rollout, kept in visits(evaluator, acting, _STEPS, rows):
            found.append(_some_of(rollout.inputs(acting), kept, rng))
        perturbed = [visits(evaluator, acting, _NOISY_STEPS, rows, ActionNoise(policy.family, rng))]
        disturbances = with_mixture(evaluator.source, robust).disturbances
        if disturbances:
            perturbed.append(visits(evaluator.under(disturbances), acting, _STEPS, rows))
        for rollout, kept in chain(*perturbed):
            found.append(_some_of(rollout.inputs(acting)[~_is_failing(rollout)], kept, rng))
    return rng.permutation(np.vstack(found))


def _some_of(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    return rows[rng.permutation(len(rows))[:count]]


def _is_failing(rollout: Rollout) -> Flags:
    """The steps just before a termination. Ranges that covered falls would be needlessly coarse."""
    is_failing = rollout.terminated.copy()
    for ahead in range(1, _FAILING_STEPS):
        is_failing[:-ahead] |= rollout.terminated[ahead:]
    return rollout.rows(is_failing).ravel()


def with_headroom(inputs: Floats) -> Floats:
    """The inputs, and a copy stretched about their mean.

    Stretching the inputs, not the ranges, spends no levels beyond what the normaliser's clipping
    or a bounded activation lets through.
    """
    mean = inputs.mean(0, dtype=float).astype(np.float32)
    return np.vstack([inputs, mean + _HEADROOM * (inputs - mean)])

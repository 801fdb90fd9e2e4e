"""Comparing an exported file's actions with those of the policy that it came from."""

import numpy as np

from distill.arrays import Array, Floats
from distill.errors import RunError
from distill.export.building.samples import Samples
from distill.export.integer.program import IntegerProgram
from distill.export.program import Program
from distill.export.quantise import QuantisedNetwork
from distill.policies.policy import Policy


def allowed_share(program: Program) -> float:
    """Of wrong samples. A tie between actions, or a rounding, can fall either way now and then."""
    rounds = isinstance(program, IntegerProgram) or isinstance(
        program.policy.network, QuantisedNetwork
    )
    return 0.05 if rounds else 0.002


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


def errors(actions: Array, original: Policy, samples: Samples) -> Array:
    """[sample, element]: how far a file's actions are from the policy's, before any quantising."""
    return np.asarray(np.abs(actions - _act(original, samples)[0]))


def _act(policy: Policy, samples: Samples) -> tuple[Array, Floats]:
    _, _, actions, state = policy.act(samples.observations, samples.states)
    return actions.reshape(len(actions), -1).astype(float), state

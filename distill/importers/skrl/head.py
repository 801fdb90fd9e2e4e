"""The distribution that a skrl policy's outputs give, and the map from those to actions."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from distill.arrays import Array
from distill.errors import InputError
from distill.importers import mlp
from distill.importers.mlp import USE_A_FUNCTION
from distill.importers.skrl.config import (
    CATEGORICAL,
    DETERMINISTIC,
    GAUSSIAN,
    MULTICATEGORICAL,
    Model,
)
from distill.importers.skrl.modules import Q_NETWORK
from distill.policies.actions import FIXED_SIGMA, Actions, BoxActions, DiscreteActions
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import ask_about_actions


def distribution_of(
    model: Model | None,
    role: str,
    modules: dict[str, Any],
    has_sigma: bool,
    assumptions: Assumptions,
) -> str:
    if role == Q_NETWORK:
        return CATEGORICAL
    if model and model.distribution:
        return model.distribution
    if has_sigma or "target_policy" in modules:
        return GAUSSIAN if has_sigma else DETERMINISTIC
    reason = "the skrl policy has no σ, so its outputs are taken as the logits of one choice."
    choices = (CATEGORICAL, MULTICATEGORICAL, DETERMINISTIC)
    return assumptions.guess("distribution", CATEGORICAL, reason, choices)


def actions_of(
    distribution: str, role: str, size: int, scale: float, squash: bool, assumptions: Assumptions
) -> Actions:
    if distribution not in (CATEGORICAL, MULTICATEGORICAL):
        if not 1e-30 < scale < 1e30:
            raise ValueError(f"its outputs are scaled by {scale:g}")
        ask_about_actions(assumptions)
        scales = np.full(size, scale if squash else 1, np.float32)  # else the last layer has it
        return BoxActions(mlp.unbounded(size), np.zeros(size, np.float32), scales, squash)
    if squash:
        raise InputError(f"distill cannot run a {role} whose scores end in tanh. {USE_A_FUNCTION}")
    if distribution == CATEGORICAL:
        return DiscreteActions(Discrete(size))
    reason = f"the skrl policy does not say how its {size} logits are split among its choices."
    text = assumptions.require("choices", f"{size // 2},{size - size // 2}", reason)
    sizes = [int(each) if each.strip().isdecimal() else 0 for each in text.split(",")]
    if sum(sizes) != size or min(sizes) < 1:
        raise InputError(f"--assume choices must list sizes that add up to {size}, not {text!r}.")
    return DiscreteActions(MultiDiscrete(sizes))


def log_sigma_of(
    stored: Array | None, model: Model, distribution: str, actions: Actions
) -> Array | None:
    if not isinstance(actions, BoxActions):
        if stored is not None:
            raise ValueError(f"it has a σ, but is {distribution}")
        return None
    if stored is None:
        return np.full(len(actions.scale), np.log(FIXED_SIGMA))
    return stored.clip(*model.log_sigma_range).clip(-80, 80) - np.log(actions.scale)

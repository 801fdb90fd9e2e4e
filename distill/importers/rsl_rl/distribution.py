"""What an rsl_rl network's outputs stand for: a mean, a mean and σ, or a Beta's α and β."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import numpy as np

from distill.arrays import Array, Tree
from distill.errors import InputError
from distill.importers.rsl_rl.config import ActorConfig, Kind
from distill.importers.rsl_rl.layout import SIGMAS, Weights
from distill.policies.actions import FIXED_SIGMA
from distill.policies.assumptions import Assumptions

DISTRIBUTION, ACTION_RANGE = "distribution", "action_range"  # keys of --assume
# The kinds that save no tensors of their own, so that only settings tell them apart.
_WITHOUT_TENSORS = ("state_std", "state_log_std", "beta", "none")
_STD_RANGE = (1e-6, 1e6)  # rsl_rl's defaults
_SQUASHED_STD_RANGE = (math.exp(-5), math.exp(2))


@dataclass
class Distribution:
    size: int  # of an action
    log_sigma: Array | None = None  # if it is the same in all states
    architecture: Tree = field(default_factory=dict)
    action_range: tuple[Array, Array] | None = None  # the offset and scale of outputs within ±1
    squash: bool = False
    notes: list[str] = field(default_factory=list)


def read_distribution(
    path: Path, weights: Weights, config: ActorConfig, assumptions: Assumptions
) -> Distribution:
    kind, outputs = _kind(path, weights, config, assumptions), len(weights.layers[-1].bias)
    if kind == "gaussian":
        return Distribution(outputs, _log_sigma(weights, config))
    if kind == "none":
        note = f"its file gives no σ, so it teaches with a σ of {FIXED_SIGMA}"
        return Distribution(outputs, np.full(outputs, math.log(FIXED_SIGMA)), notes=[note])
    size, is_odd = divmod(outputs, 2)
    if is_odd:
        raise InputError(
            f"{path} has {outputs} outputs, but the distribution {kind} takes two for each action. "
            f"Check {config.file if config.kind else f'--assume {DISTRIBUTION}'}."
        )
    if kind == "beta":
        low, high = np.full((size, 2), _beta_range(path, config, assumptions)).T
        note = "it teaches with a Gaussian of the same mean and σ as its Beta distribution"
        span = (high + low) / 2, (high - low) / 2
        return Distribution(size, None, {"sigma": "beta"}, span, notes=[note])
    function = {"state_std": "identity", "state_log_std": "exp", "squashed": "exp_tanh"}[kind]
    usual = _SQUASHED_STD_RANGE if kind == "squashed" else _STD_RANGE
    low, high = np.clip(config.std_range or usual, *_STD_RANGE).tolist()
    sigma = {"function": function, "low": low, "high": high}
    found = Distribution(size, None, {"sigma": "state", "sigma_function": sigma})
    if kind == "squashed":
        offset, scale = (np.broadcast_to(each, size) for each in weights.tanh_range)
        if not (scale > 0).all():
            raise ValueError("its action_range is empty")
        found.action_range, found.squash = (offset, scale), True
        if config.kind is None and config.std_range is None:
            found.notes.append(f"its std_range is taken to be the default, {low:.2g} to {high:.2g}")
    return found


def _kind(path: Path, weights: Weights, config: ActorConfig, assumptions: Assumptions) -> Kind:
    if weights.is_deterministic:
        return "none"
    shown: Kind | None = None
    if weights.distribution:
        shown = "squashed" if weights.tanh_range else "gaussian"
    stated = config.kind
    if shown and stated in (None, "none", shown):
        return shown
    if shown or stated not in (None, *_WITHOUT_TENSORS):
        raise InputError(
            f"{config.file} has {config.kind_setting}, but {path} holds the weights of another "
            "distribution. Check that the two files are from the same run."
        )
    if stated:
        assumptions.state(DISTRIBUTION, stated, config.file)
        return stated
    reason = (
        f"{path} holds no σ, and no params/agent.yaml or cfgs.pkl beside it names its "
        "distribution. Its outputs may be a mean and then σ or ln σ, a Beta's parameters, or the "
        "actions alone."
    )
    return cast(Kind, assumptions.require(DISTRIBUTION, "state_std", reason, _WITHOUT_TENSORS))


def _log_sigma(weights: Weights, config: ActorConfig) -> Array:
    ((name, values),), least = weights.distribution.items(), _STD_RANGE[0]
    if name in SIGMAS:  # trained without a constraint, it may have strayed past zero
        values = np.log(np.maximum(values if config.std_range else np.abs(values), least))
    return values.clip(*np.log(np.maximum(config.std_range, least))) if config.std_range else values


def _beta_range(path: Path, config: ActorConfig, assumptions: Assumptions) -> tuple[float, float]:
    if config.action_range or config.kind:
        return config.action_range or (-1, 1)
    reason = f"no settings beside {path} give its Beta's action_range, so −1 to 1 is taken."
    text = assumptions.guess(ACTION_RANGE, "-1,1", reason)
    try:
        low, high = map(float, text.split(","))
        if -1e30 < low < high < 1e30:
            return low, high
    except ValueError:
        pass
    raise InputError(f"--assume {ACTION_RANGE} must be LOW,HIGH, such as -1,1, not {text!r}.")

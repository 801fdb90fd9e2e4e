"""The last layer of an rl_games actor, its σ, and the map from its outputs to actions."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from distill.arrays import Array
from distill.errors import InputError
from distill.importers import mlp
from distill.importers.mlp import USE_A_FUNCTION, Layer, StateDict, activation_named
from distill.importers.rl_games.config import PLAIN_SIGMA, SQUASHED, Config
from distill.policies.actions import FIXED_SIGMA, Actions, BoxActions, DiscreteActions
from distill.policies.activations import ACTIVATIONS
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import ACTIONS, CLIP_ACTIONS, NORMALIZED, RAW

_MIN_SIGMA = 1e-6


@dataclass
class Head:
    layer: Layer
    actions: Actions
    log_sigma: Array | None = None
    architecture: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def pop_head(tensors: StateDict, config: Config, assumptions: Assumptions) -> Head:
    if "logits.weight" in tensors.remaining:
        layer = tensors.pop_linear("logits")
        return Head(layer, DiscreteActions(Discrete(len(layer.bias))))
    groups: list[Layer] = []
    while f"logits.{len(groups)}.weight" in tensors.remaining:
        groups.append(tensors.pop_linear(f"logits.{len(groups)}"))
    if groups:
        weights, biases = zip(*groups, strict=True)
        space = MultiDiscrete(list(map(len, biases)))
        return Head(Layer(np.vstack(weights), np.hstack(biases)), DiscreteActions(space))
    if "mu.weight" not in tensors.remaining:
        tensors.refuse_remaining()
    return _pop_gaussian(tensors, config, assumptions)


def sac_head(last: Layer, config: Config, assumptions: Assumptions) -> Head:
    size = len(last.bias) // 2
    if config.box == 1:
        assumptions.default(ACTIONS, RAW, (RAW, NORMALIZED))
    else:
        reason = (
            "rl_games' SAC player gives actions from −1 to 1, and so does distill. Version 1.6.5 "
            f"rescales them to the action box in training, as {ACTIONS}={NORMALIZED} does."
        )
        assumptions.guess(ACTIONS, RAW, reason, (RAW, NORMALIZED))
    note = (
        f"it teaches with σ = {FIXED_SIGMA} before its tanh, since its own σ depends on the "
        "version of rl_games, which the file does not give"
    )
    return Head(
        Layer(last.weight[:size], last.bias[:size]),
        _box_actions(size, min(config.clip_actions, 1.0), 1.0, squash=True),
        np.full(size, np.log(FIXED_SIGMA)),
        notes=[note],
    )


def _pop_gaussian(tensors: StateDict, config: Config, assumptions: Assumptions) -> Head:
    mean, last = tensors.pop_linear("mu"), activation_named(config.mu_activation, config.file)
    if last not in (("identity",) if config.model == SQUASHED else ("identity", "tanh")):
        raise InputError(
            f"{config.file} has the mu_activation {last}, which distill cannot apply to "
            f"{config.model}. {USE_A_FUNCTION}"
        )
    squash = last == "tanh"
    notes = ["it teaches with its σ before its last tanh, and not after it"] if squash else []
    if config.model == SQUASHED:
        reason = (
            f"{config.file} has the model {SQUASHED}, whose actions rl_games passes through tanh "
            "in training, but not in deterministic play. The tanh is applied."
        )
        choices = ("tanh", "identity")
        squash = assumptions.guess("output_activation", "tanh", reason, choices) == "tanh"
    spans_the_box = config.rescales and config.box is None
    assumptions.default(ACTIONS, NORMALIZED if spans_the_box else RAW, (RAW, NORMALIZED))
    if spans_the_box:
        notes.append("its actions are from −1 to 1 until --env gives the box that they span")
    scale = (config.box or 1.0) if config.rescales else 1.0
    bound = min(config.clip_actions, scale if config.rescales else math.inf)
    if bound < math.inf:  # outputs beyond its own clip are no sign of the wrong units
        assumptions.state(CLIP_ACTIONS, f"{bound:g}", config.file or "rl_games' default")
    head = Head(mean, _box_actions(len(mean.bias), bound, scale, squash), notes=notes)
    _pop_sigma(tensors, config, head)
    return head


def _pop_sigma(tensors: StateDict, config: Config, head: Head) -> None:
    """σ is the model's function of the sigma_activation of a parameter, or of a layer's outputs."""
    functions: dict[str, dict[str, Any]] = {
        PLAIN_SIGMA: {"function": "identity"},
        SQUASHED: mlp.BRAX_SIGMA,
    }
    outer = functions.get(config.model, {"function": "exp"})
    inner = activation_named(config.sigma_activation, config.file)
    parameter = tensors.remaining.pop("sigma", None)
    if parameter is not None:
        sigma = ACTIVATIONS[inner](torch.tensor(parameter))
        sigma = sigma.exp() if outer["function"] == "exp" else ACTIVATIONS[outer["function"]](sigma)
        head.log_sigma = (sigma + outer.get("offset", 0)).clamp(_MIN_SIGMA, 1e30).log().numpy()
        return
    if (config.model, inner) == (PLAIN_SIGMA, "softplus"):
        outer = {"function": inner}
    elif inner != "identity":
        raise InputError(
            f"{config.file} has the sigma_activation {inner}, which distill cannot apply to a σ "
            f"from the state in {config.model}. {USE_A_FUNCTION}"
        )
    head.layer = head.layer.concatenated(tensors.pop_linear("sigma"))
    head.architecture = {"sigma": "state", "sigma_function": outer}


def _box_actions(size: int, bound: float, scale: float, squash: bool) -> BoxActions:
    if scale > 1e30:
        raise ValueError(f"its actions are scaled by {scale:g}")
    bound = bound if bound <= 1e30 else math.inf
    box = Box(-bound, bound, (size,), np.float32)
    return BoxActions(box, np.zeros(size, np.float32), np.full(size, scale, np.float32), squash)

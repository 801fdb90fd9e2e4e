"""What in a Stable-Baselines3 model would act differently here than it does in that library."""

import re
from pathlib import Path

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from distill.arrays import Tree
from distill.errors import InputError
from distill.importers.mlp import USE_A_FUNCTION, activation_named
from distill.importers.sb3.spaces import is_image
from distill.policies.assumptions import Assumptions
from distill.policies.networks import ACTIVATIONS
from distill.settings.schema import Activation

_STOCK_EXTRACTOR = r"<class 'stable_baselines3\.common\.\w+\.(Flatten|Combined)Extractor'>"
# Those that are read, that the weights show, or that matter only in training.
_POLICY_KWARGS = {
    *("activation_fn", "net_arch", "squash_output", "clip_mean", "normalize_images"),
    *("use_sde", "use_expln", "full_std", "log_std_init", "sde_net_arch", "ortho_init"),
    *("features_extractor_class", "features_extractor_kwargs", "share_features_extractor"),
    *("lstm_hidden_size", "n_lstm_layers", "shared_lstm", "enable_critic_lstm", "lstm_kwargs"),
    *("optimizer_class", "optimizer_kwargs", "n_critics", "n_quantiles", "device"),
    *(":type:", ":serialized:"),
}


def refuse_unsupported(path: Path, data: Tree, seen: Space, actions: Space) -> None:
    extractor = (data.get("policy_kwargs") or {}).get("features_extractor_class")
    parts = list(seen.spaces.values()) if isinstance(seen, Dict) else [seen]
    obstacles = {
        "needs action masks": "maskable" in _module(data),
        f"uses the features extractor {extractor}": extractor is not None
        and not re.fullmatch(_STOCK_EXTRACTOR, str(extractor)),
        "takes images": any(map(is_image, parts)),
    }
    for words, applies in obstacles.items():
        if applies:
            raise InputError(f"{path} {words}, which distill cannot reproduce. {USE_A_FUNCTION}")
    for verb, space in (("acts in", actions), *(("observes", part) for part in parts)):
        if np.any(getattr(space, "start", 0)):
            raise InputError(
                f"{path} {verb} {space}, but Stable-Baselines3 ignores `start` and counts from 0, "
                f"so the values that it trained with are not those of the space. {USE_A_FUNCTION}"
            )


def unknown_kwargs(data: Tree) -> list[str]:
    options = data.get("policy_kwargs") or {}
    return [f"policy_kwargs.{key}" for key in options if key not in _POLICY_KWARGS]


def choose_activation(path: Path, data: Tree, default: str, assumptions: Assumptions) -> Activation:
    """A policy class of the user's own is code: it may change the activation, or anything else."""
    stated = (data.get("policy_kwargs") or {}).get("activation_fn")
    activation: str = activation_named(stated or default, path)
    if (module := _module(data)).startswith(("stable_baselines3.", "sb3_contrib.")):
        return activation_named(assumptions.state("activation", activation, path), path)
    activation = assumptions.default("activation", activation, ACTIVATIONS) or activation
    assumptions.guess(
        "policy_class",
        "standard",
        f"{path} has a policy class of its own, from {module[:80]}, whose code distill does not "
        f"run. It is taken to act as the standard class does, with the activation {activation}.",
        ["standard"],
    )
    return activation_named(activation, path)


def _module(data: Tree) -> str:
    return str(data["policy_class"].get("__module__"))

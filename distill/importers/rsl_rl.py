"""Checkpoints of rsl_rl, which Isaac Lab and legged_gym train with."""

from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from distill.arrays import Array
from distill.errors import InputError
from distill.importers.mlp import Statistics, Tensors, activation_named, assemble, unbounded
from distill.importers.reading import read_yaml, reading
from distill.importers.torch_file import TorchFile
from distill.policies.actions import BoxActions
from distill.policies.assumptions import Assumptions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import ACTIVATIONS

_EPSILON = 0.01  # added to σ
_SIGMAS = ("std", "distribution.std_param")
_LOG_SIGMAS = ("log_std", "distribution.log_std_param")
_NORMALISERS = ("actor_obs_normalizer.", "obs_normalizer.")


def read_checkpoint(path: Path, assumptions: Assumptions) -> NetworkPolicy:
    agent_file = path.parent / "params" / "agent.yaml"
    agent = read_yaml(agent_file) if agent_file.is_file() else {}
    with reading(path, "an rsl_rl checkpoint"):
        saved = TorchFile(path.read_bytes())
        weights = saved.content.get("actor_state_dict") or saved.content.get("model_state_dict")
        if weights is None:
            raise InputError(
                f"{path} is a torch file, but not an rsl_rl checkpoint: it has no model_state_dict "
                "or actor_state_dict. For Stable-Baselines3, name the whole .zip; for another "
                "network, wrap it in a Python function and name that as file.py:function."
            )
        tensors = Tensors(path, saved.tensors(weights, skip=("critic", "memory_c")))
        layers = tensors.sequence("actor") or tensors.sequence("mlp")
        cell = tensors.cell("memory_a.rnn")
        log_sigma, statistics = _take_log_sigma(tensors), _take_statistics(tensors, saved)
        tensors.refuse_the_rest()
        if log_sigma is None:
            raise InputError(
                f"{path} computes σ from the state, which distill cannot read. "
                "Use its ONNX export, exported/policy.onnx."
            )
        stated = [(agent.get(part) or {}).get("activation") for part in ("actor", "policy")]
        activation = next((name for name in stated if isinstance(name, str)), None)
        if activation is None:
            reason = f"no params/agent.yaml beside {path} names its activation, so ELU is taken."
            activation = assumptions.guess("activation", "elu", reason, ACTIVATIONS)
        else:
            assumptions.state("activation", activation_named(activation, agent_file), agent_file)
        bound = float(agent.get("clip_actions") or np.inf)
        policy = assemble(
            unbounded((cell["weight_ih_l0"] if cell else layers[0].weight).shape[1]),
            BoxActions.unscaled(Box(-bound, bound, layers[-1].bias.shape, np.float32)),
            layers,
            log_sigma,
            statistics,
            cell,
            activation=activation_named(activation, agent_file),
        )
    policy.format, policy.knows_spaces = "rsl_rl", False
    policy.files = [str(path), *([str(agent_file)] if agent else [])]
    return policy


def _take_log_sigma(tensors: Tensors) -> Array | None:
    for name in (*_SIGMAS, *_LOG_SIGMAS):
        if (values := tensors.left.pop(name, None)) is not None:
            # σ itself is trained without a constraint, and may have strayed to zero.
            return np.log(np.maximum(np.abs(values), 1e-6)) if name in _SIGMAS else values
    return None


def _take_statistics(tensors: Tensors, saved: TorchFile) -> Statistics | None:
    found = saved.tensors(saved.content.get("obs_norm_state_dict") or {})
    for name in [name for name in tensors.left if name.startswith(_NORMALISERS)]:
        found[name.partition(".")[2]] = tensors.left.pop(name)
    if not found:
        return None
    return Statistics(found["_mean"].ravel(), found["_std"].ravel() + _EPSILON, np.array(np.inf))

"""The policy file: weights, statistics, spaces, architecture and environment together."""

from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import nn

from distill.arrays import Array, Tree
from distill.envs import spaces
from distill.envs.source import EnvSource
from distill.policies.actions import rebuild_actions
from distill.policies.network_policy import Architecture, NetworkPolicy
from distill.settings.schema import Table, Wrapper
from distill.storage import damaged, load_tree, save_tree


def save_policy(policy: NetworkPolicy, path: Path) -> None:
    save_tree(path, "policy", policy_tree(policy))


def policy_tree(policy: NetworkPolicy) -> Tree:
    return {
        "env": policy.env,
        "env_kwargs": policy.source.kwargs if policy.source else {},
        "env_wrappers": policy.source.wrappers if policy.source else [],
        "observations": spaces.describe(policy.observation_space),
        "actions": policy.actions.describe(),
        "architecture": msgspec.to_builtins(policy.architecture),
        "network": module_arrays(policy.network),
    }


def read_policy(path: Path) -> NetworkPolicy:
    tree = load_tree(path, "policy")
    try:
        policy = rebuild_policy(tree)
    except Exception as error:  # torch and Gymnasium refuse bad values in many ways
        raise damaged(path, "policy", " ".join(str(error).split())[:200]) from None
    policy.files = [str(path)]
    return policy


def module_arrays(module: nn.Module) -> dict[str, Array]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def load_module(module: nn.Module, arrays: dict[str, Array]) -> None:
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def rebuild_policy(tree: Tree) -> NetworkPolicy:
    observation_space = spaces.rebuild(tree["observations"])
    actions = rebuild_actions(tree["actions"])
    architecture = msgspec.convert(tree["architecture"], Architecture)
    # Compare sizes before allocating, so that a small file cannot claim a vast network.
    inputs = architecture.inputs.width(spaces.flat_size(observation_space))
    sizes = (inputs, *architecture.hidden, actions.family.width // 2)
    if sum(a * b for a, b in pairwise(sizes)) > sum(a.size for a in tree["network"].values()):
        raise ValueError("it has fewer weights than its architecture needs")
    source = None
    if tree["env"] is not None:
        source = EnvSource(
            msgspec.convert(tree["env"], str),
            msgspec.convert(tree.get("env_kwargs", {}), Table),
            msgspec.convert(tree.get("env_wrappers", []), tuple[Wrapper, ...]),
        )
    policy = NetworkPolicy(observation_space, actions, source, architecture)
    load_module(policy.network, tree["network"])
    if not np.isfinite(policy.network.flat_weights().numpy()).all():
        raise ValueError("some of its weights are not finite")
    return policy

"""The policy file: weights, statistics, spaces, architecture and environment together."""

import copy
from pathlib import Path
from pkgutil import resolve_name
from typing import cast

import msgspec
import numpy as np
import torch
from torch import nn

from distill.arrays import Array, Tree
from distill.envs import spaces
from distill.envs.source import EnvSource
from distill.policies.actions import rebuild_actions
from distill.policies.assumptions import Assumptions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.own_network import OwnNetwork, OwnNetworkPolicy
from distill.policies.sensors import Sensors
from distill.policies.signature import Signature
from distill.runs.folder import CASES, TEACHER, Run
from distill.runs.migrations import migrate_policy
from distill.settings.registry import built_in
from distill.settings.schema import CaseName, RandomizeSettings, Table, Wrapper
from distill.sharing import without_folders
from distill.storage import damaged, load_with_version, save_tree
from distill.stored_paths import to_stored


def save_policy(policy: NetworkPolicy, path: Path) -> None:
    save_tree(path, "policy", to_stored(policy_tree(policy), path.parent, is_private=True))


def policy_tree(policy: NetworkPolicy) -> Tree:
    assert policy.given_case is None
    cases = [{"name": name, **describe_source(each)} for name, each in policy.case_sources.items()]
    return {
        **describe_source(policy.source),
        **({"cases": cases} if cases else {}),
        "knows_spaces": policy.knows_spaces,
        "has_teacher": policy.has_teacher,
        "sensors": msgspec.to_builtins(policy.sensors),
        "observations": spaces.describe(policy.observation_space),
        "actions": policy.actions.describe(),
        "architecture": msgspec.to_builtins(policy.architecture),
        **({"assumptions": _recorded_assumptions(policy)} if policy.assumptions.known else {}),
        **({"signature": msgspec.to_builtins(policy.signature)} if policy.signature else {}),
        **{name: module_arrays(network) for name, network in policy.networks.items()},
        **({"probed": policy.network.probed()} if isinstance(policy, OwnNetworkPolicy) else {}),
    }


def _recorded_assumptions(policy: NetworkPolicy) -> Tree:
    """The sentences about them name files without their folders."""
    described = policy.assumptions.describe()
    return dict(without_folders(described, policy.files)) | {"known": described["known"]}


def copy_of(policy: NetworkPolicy) -> NetworkPolicy:
    """A copy of the policy that shares no weights with it, on the CPU."""
    copied = rebuild_policy(policy_tree(policy))
    if isinstance(copied, OwnNetworkPolicy):
        copied.network, copied.waiting = cast(OwnNetwork, copy.deepcopy(policy.network).cpu()), None
    copied.source, copied.case_sources = policy.source, policy.case_sources
    return copied


def read_policy(path: Path) -> NetworkPolicy:
    tree, version = load_with_version(path, "policy")
    folder = path.resolve().parent
    run = Run(
        folder.parent.parent if folder.parent.name == CASES and path.name == TEACHER else folder
    )
    try:
        policy = rebuild_policy(run.with_absolute_paths(migrate_policy(tree, version), folder))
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
    described = tree["architecture"]
    classes = {key: name for spec in built_in() for key, name in spec.policy_classes.items()}
    usual = OwnNetworkPolicy if "own_network" in described else NetworkPolicy
    kind = next((resolve_name(classes[key]) for key in described if key in classes), usual)
    architecture = msgspec.convert(described, kind.architecture_type)
    # Compare sizes before allocating, so that a small file cannot claim a vast network.
    tables = (each for each in tree.values() if isinstance(each, dict))
    stored = sum(a.size for each in tables for a in each.values() if isinstance(a, np.ndarray))
    if architecture.parameters(observation_space, actions) > stored:
        raise ValueError("it has fewer weights than its architecture needs")
    policy: NetworkPolicy = kind(observation_space, actions, rebuild_source(tree), architecture)
    policy.knows_spaces = bool(tree["knows_spaces"])
    policy.has_teacher = bool(tree["has_teacher"])
    for case in tree.get("cases", ()):
        policy.case_sources[msgspec.convert(case["name"], CaseName)] = _source_in(case)
    if policy.cases and policy.cases != tuple(policy.case_sources):
        raise ValueError("the cases that it takes are not those that it was trained on")
    policy.sensors = msgspec.convert(tree["sensors"], Sensors)
    policy.signature = msgspec.convert(tree.get("signature"), Signature | None)
    if "assumptions" in tree:
        policy.assumptions = Assumptions.rebuild(tree["assumptions"])
    if len(policy.sensors.noise) not in (0, spaces.flat_size(observation_space)):
        raise ValueError("its sensors do not fit its observations")
    if isinstance(policy, OwnNetworkPolicy):
        weights = {name: np.asarray(each) for name, each in tree["network"].items()}
        policy.waiting = weights, np.asarray(tree["probed"], np.float32)
        return policy
    for name, network in policy.networks.items():
        load_module(network, tree[name])
        if not np.isfinite(network.flat_weights().numpy()).all():
            raise ValueError("some of its weights are not finite")
    return policy


def describe_source(source: EnvSource | None) -> Tree:
    if source is None:
        return {"env": None}
    record: Tree = {
        "env": source.name,
        "env_kwargs": source.kwargs,
        "env_wrappers": source.wrappers,
        "randomize": msgspec.to_builtins(source.randomize),
    }
    task = source.task_identity
    if task:
        record["task"] = task
    return record


def rebuild_source(tree: Tree) -> EnvSource | None:
    return None if tree["env"] is None else _source_in(tree)


def _source_in(tree: Tree) -> EnvSource:
    return EnvSource(
        msgspec.convert(tree["env"], str),
        msgspec.convert(tree["env_kwargs"], Table),
        msgspec.convert(tree["env_wrappers"], tuple[Wrapper, ...]),
        randomize=msgspec.convert(tree["randomize"], RandomizeSettings),
        trained_on=msgspec.convert(tree.get("task", {}), Table),
    )

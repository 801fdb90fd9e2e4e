"""What an rsl_rl run's params/agent.yaml, or Genesis's cfgs.pkl, says about a network."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from distill.arrays import Tree
from distill.errors import InputError
from distill.files import reading
from distill.importers.mlp import USE_A_FUNCTION
from distill.importers.rsl_rl.layout import Role
from distill.importers.rsl_rl.settings_file import find_settings, read_settings
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import CLIP_ACTIONS

Kind = Literal["gaussian", "state_std", "state_log_std", "squashed", "beta", "none"]
_RECURRENT = ("ActorCriticRecurrent", "StudentTeacherRecurrent", "RNNModel")
_MODELS = ("ActorCritic", "StudentTeacher", "MLPModel", *_RECURRENT)
_DISTRIBUTIONS: dict[str, Kind] = {
    "GaussianDistribution": "gaussian",
    "HeteroscedasticGaussianDistribution": "state_std",
    "SquashedGaussianDistribution": "squashed",
    "BetaDistribution": "beta",
}
# Settings that are read here, that the weights show, or that matter only in training.
_ACTOR_KEYS = {
    *("class_name", "activation", "hidden_dims", "actor_hidden_dims", "network_cfg"),
    *("obs_normalization", "actor_obs_normalization", "distribution_cfg", "stochastic"),
    *("init_noise_std", "noise_std_type", "state_dependent_std"),
    *("rnn_type", "rnn_hidden_dim", "rnn_hidden_size", "rnn_num_layers"),
    *("student_hidden_dims", "student_obs_normalization"),
    *("teacher_hidden_dims", "teacher_obs_normalization", "teacher_recurrent"),
}
_NETWORK_KEYS = {"class_name", "activation", "hidden_dims", "last_activation"}
_DISTRIBUTION_KEYS = {
    *("class_name", "init_std", "std_type", "std_range", "learn_std", "action_range"),
}


@dataclass
class ActorConfig:
    """One network's settings. A field is None or empty if the file does not give it."""

    file: Path | None = None
    activation: str | None = None
    last_activation: str | None = None
    hidden: list[int] = field(default_factory=list)
    kind: Kind | None = None  # of its distribution
    kind_setting: str = ""  # the setting that gives `kind`, for messages
    std_range: tuple[float, float] | None = None
    action_range: tuple[float, float] | None = None  # a Beta's; SAC saves its own with the weights
    normalises: bool | None = None
    is_recurrent: bool | None = None
    clip_actions: float | None = None
    groups: list[str] = field(default_factory=list)  # of observations, in the actor's order
    unknown: list[str] = field(default_factory=list)  # unrecognised keys in the actor's section


def read_config(checkpoint: Path, saved_keys: Collection[str], role: Role) -> ActorConfig:
    """The settings beside a checkpoint, whose top-level `saved_keys` show rsl_rl's version."""
    file = find_settings(checkpoint)
    if file is None:
        return ActorConfig()
    agent = read_settings(file)
    with reading(file, "a file of rsl_rl's settings"):
        return _actor_config(file, _table(agent), saved_keys, role)


def exported_config(file: Path, settings: Any) -> ActorConfig:
    """The settings that an exported network does not hold. A distillation exports its student."""
    agent = _table(settings)
    groups = _first(_table(agent.get("obs_groups")), ("student", "actor", "policy"))
    return ActorConfig(
        file, clip_actions=_clip_actions(agent), groups=msgspec.convert(groups or [], list[str])
    )


def clip_bound(config: ActorConfig, assumptions: Assumptions) -> float:
    """The bound on the actions that the settings or --assume give; infinite without one."""
    stated = config.clip_actions
    given = assumptions.number(CLIP_ACTIONS, float)
    if stated is not None and given != stated:
        assumptions.state(CLIP_ACTIONS, repr(stated), config.file)
    return given or stated or math.inf


def _clip_actions(agent: Tree) -> float | None:
    if not agent.get("clip_actions"):
        return None
    bound = _value(agent, "clip_actions", float)
    if not bound > 0:
        raise ValueError(f"clip_actions is {bound}")
    return float(bound)


def _actor_config(file: Path, agent: Tree, saved_keys: Collection[str], role: Role) -> ActorConfig:
    # Isaac Lab writes both sections: rsl_rl 4 split "policy" into one for each network.
    is_split = f"{role}_state_dict" in saved_keys
    names = (role, "policy") if is_split else ("policy", role)
    actor = _table(_first(agent, names))
    network, distribution = _table(actor.get("network_cfg")), _table(actor.get("distribution_cfg"))
    runner = _table(agent.get("runner"))
    model = _class(file, actor.get("class_name", runner.get("policy_class_name")), _MODELS)
    _class(file, network.get("class_name"), ("MLP",))
    is_recurrent = None if model is None else model in _RECURRENT
    if model == "StudentTeacherRecurrent" and role == "teacher":
        is_recurrent = bool(_value(actor, "teacher_recurrent", bool))
    kind, kind_setting = _kind(file, actor, distribution)
    if role != "actor" and role in agent and not (kind or distribution):
        kind = "none"  # only distillation works without a distribution
    mlp = {"activation": "elu"} | network if network else actor  # network_cfg replaces the rest
    is_version_1 = "policy_class_name" in runner and "class_name" not in actor
    last = _activation(network, "last_activation", is_version_1)
    hidden = _value(mlp, "hidden_dims", list[int]) or _value(mlp, f"{role}_hidden_dims", list[int])
    groups = _first(_table(agent.get("obs_groups")), (role,) if role == "teacher" else names)
    config = ActorConfig(
        file,
        _activation(mlp, "activation", is_version_1),
        None if last is None or last.lower() == "identity" else last,
        hidden or [],
        kind,
        kind_setting,
        _value(distribution, "std_range", tuple[float, float]),
        _value(distribution, "action_range", tuple[float, float]) if kind != "squashed" else None,
        _normalises(agent, actor, saved_keys, role),
        is_recurrent,
        _clip_actions(agent),
        msgspec.convert(groups or [], list[str]),
        [
            *(key for key in actor if key not in _ACTOR_KEYS and not key.startswith("critic")),
            *(f"network_cfg.{key}" for key in network if key not in _NETWORK_KEYS),
            *(f"distribution_cfg.{key}" for key in distribution if key not in _DISTRIBUTION_KEYS),
        ],
    )
    if config.std_range and not config.std_range[0] <= config.std_range[1]:
        raise ValueError(f"std_range is {list(config.std_range)}")
    if config.action_range and not -1e30 < config.action_range[0] < config.action_range[1] < 1e30:
        raise ValueError(f"action_range is {list(config.action_range)}")
    return config


def _kind(file: Path, actor: Tree, distribution: Tree) -> tuple[Kind | None, str]:
    """The distribution, and the setting that gives it. rsl_rl 5 made it a section of its own."""
    name = _class(file, distribution.get("class_name"), tuple(_DISTRIBUTIONS))
    if name:
        kind, setting, table, key = _DISTRIBUTIONS[name], name, distribution, "std_type"
    elif _value(actor, "state_dependent_std", bool):
        kind, setting, table, key = "state_std", "state_dependent_std", actor, "noise_std_type"
    else:
        return None, ""
    if kind == "state_std" and _value(table, key, Literal["scalar", "log"]) == "log":
        kind = "state_log_std"
    return kind, setting


def _normalises(agent: Tree, actor: Tree, saved_keys: Collection[str], role: Role) -> bool | None:
    in_version_2 = _value(agent, "empirical_normalization", bool)
    if "obs_norm_state_dict" in saved_keys:
        return in_version_2
    flags = (_value(actor, k, bool) for k in ("obs_normalization", f"{role}_obs_normalization"))
    fallback = in_version_2 if role == "actor" else None  # distillation in 3.x ignores it
    return next((flag for flag in flags if flag is not None), fallback)


def _activation(table: Tree, key: str, is_version_1: bool) -> str | None:
    """rsl_rl's "crelu" is ReLU in version 1, and CELU later."""
    name = _value(table, key, str)
    if name is not None and name.lower() == "crelu":
        return "relu" if is_version_1 else "celu"
    return name


def _table(value: Any) -> Tree:
    """A section without its unset keys, which Isaac Lab writes as null or {}."""
    table = msgspec.convert(value or {}, dict[Any, Any])
    return {str(key): item for key, item in table.items() if item is not None and item != {}}


def _first(table: Tree, keys: tuple[str, ...]) -> Any:
    return next((table[key] for key in keys if key in table), None)


def _value(table: Tree, key: str, kind: Any) -> Any:
    try:
        # Not strict, since YAML reads 1e-3 as text.
        return msgspec.convert(table[key], kind, strict=False) if key in table else None
    except msgspec.ValidationError as error:
        raise ValueError(f"{key}: {error}") from None


def _class(file: Path, name: Any, known: tuple[str, ...]) -> str | None:
    """The bare name of one of rsl_rl's classes. Any other class may compute anything."""
    if name is None:
        return None
    bare = re.sub(r"^rsl_rl[\w.]*[.:]", "", str(name))
    if bare not in known:
        raise InputError(
            f"{file} builds its network with the class {str(name)[:80]}; distill can run only "
            f"{', '.join(known)}. {USE_A_FUNCTION}"
        )
    return bare

"""What an rsl_rl run's params/agent.yaml, or Genesis's cfgs.pkl, says about its actor."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from distill.arrays import Tree
from distill.errors import InputError
from distill.files import MIB, check_readable, reading
from distill.importers.inert_pickle import plain, read_pickle
from distill.importers.mlp import USE_A_FUNCTION
from distill.importers.reading import MAX_VALUES, read_yaml

MAX_PICKLE_BYTES = 4 * MIB
_RECURRENT = ("ActorCriticRecurrent", "RNNModel")
_MODELS = ("ActorCritic", "MLPModel", *_RECURRENT)
# Settings that are read here, that the weights show, or that matter only in training.
_ACTOR_KEYS = {
    *("class_name", "activation", "hidden_dims", "actor_hidden_dims", "network_cfg"),
    *("obs_normalization", "actor_obs_normalization", "distribution_cfg", "stochastic"),
    *("init_noise_std", "noise_std_type", "state_dependent_std"),
    *("rnn_type", "rnn_hidden_dim", "rnn_hidden_size", "rnn_num_layers"),
}
_NETWORK_KEYS = {"class_name", "activation", "hidden_dims", "last_activation"}
_DISTRIBUTION_KEYS = {"class_name", "init_std", "std_type", "std_range", "learn_std"}


@dataclass
class ActorConfig:
    """The actor's settings. A field is None or empty if the file does not give it."""

    file: Path | None = None
    activation: str | None = None
    last_activation: str | None = None
    hidden: list[int] = field(default_factory=list)
    std_range: tuple[float, float] | None = None
    normalises: bool | None = None
    is_recurrent: bool | None = None
    clip_actions: float | None = None
    groups: list[str] = field(default_factory=list)  # of observations, in the actor's order
    unknown: list[str] = field(default_factory=list)  # unrecognised keys in the actor's section


def read_config(checkpoint: Path, saved_keys: Collection[str]) -> ActorConfig:
    """The settings beside a checkpoint, whose top-level `saved_keys` show rsl_rl's version."""
    if (file := checkpoint.parent / "params" / "agent.yaml").is_file():
        agent = read_yaml(file)
    elif (file := checkpoint.parent / "cfgs.pkl").is_file():
        agent = _read_genesis(file)
    else:
        return ActorConfig()
    with reading(file, "a file of rsl_rl's settings"):
        return _actor_config(file, _table(agent), saved_keys)


def _read_genesis(file: Path) -> Any:
    """rsl_rl's settings from cfgs.pkl, a list of dicts of which the first is the environment's."""
    check_readable(file, MAX_PICKLE_BYTES)
    with reading(file, "Genesis's list of settings"):
        content = plain(read_pickle(file.read_bytes()), MAX_VALUES)
        if not isinstance(content, list):
            raise TypeError("it holds no list")
        tables = [each for each in content if isinstance(each, dict)]
        agent = next((each for each in reversed(tables) if each.keys() & {"actor", "policy"}), {})
        return {"clip_actions": tables[0].get("clip_actions")} | agent


def _actor_config(file: Path, agent: Tree, saved_keys: Collection[str]) -> ActorConfig:
    # Isaac Lab writes both sections, and rsl_rl 4 renamed "policy" to "actor".
    names = ("actor", "policy") if "actor_state_dict" in saved_keys else ("policy", "actor")
    actor = _table(_first(agent, names))
    network, distribution = _table(actor.get("network_cfg")), _table(actor.get("distribution_cfg"))
    runner = _table(agent.get("runner"))
    model = _class(file, actor.get("class_name", runner.get("policy_class_name")), _MODELS)
    _class(file, network.get("class_name"), ("MLP",))
    _class(file, distribution.get("class_name"), ("GaussianDistribution",))
    if _value(actor, "state_dependent_std", bool):
        raise InputError(
            f"{file} has state_dependent_std, which distill cannot read. "
            "Use the policy's ONNX export, exported/policy.onnx."
        )
    normalises = _value(agent, "empirical_normalization", bool)
    if "obs_norm_state_dict" not in saved_keys:  # from rsl_rl 3 on, the actor's setting wins
        flags = (_value(actor, k, bool) for k in ("obs_normalization", "actor_obs_normalization"))
        normalises = next((flag for flag in flags if flag is not None), normalises)
    mlp = {"activation": "elu"} | network if network else actor  # network_cfg replaces the rest
    last = _value(network, "last_activation", str)
    config = ActorConfig(
        file,
        _value(mlp, "activation", str),
        None if last is None or last.lower() == "identity" else last,
        _value(mlp, "hidden_dims", list[int]) or _value(mlp, "actor_hidden_dims", list[int]) or [],
        _value(distribution, "std_range", tuple[float, float]),
        normalises,
        None if model is None else model in _RECURRENT,
        _value(agent, "clip_actions", float) if agent.get("clip_actions") else None,
        msgspec.convert(_first(_table(agent.get("obs_groups")), names) or [], list[str]),
        [
            *(key for key in actor if key not in _ACTOR_KEYS and not key.startswith("critic")),
            *(f"network_cfg.{key}" for key in network if key not in _NETWORK_KEYS),
            *(f"distribution_cfg.{key}" for key in distribution if key not in _DISTRIBUTION_KEYS),
        ],
    )
    if config.clip_actions is not None and not config.clip_actions > 0:
        raise ValueError(f"clip_actions is {config.clip_actions}")
    if config.std_range and not config.std_range[0] <= config.std_range[1]:
        raise ValueError(f"std_range is {list(config.std_range)}")
    return config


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
            f"{file} builds its actor with the class {str(name)[:80]}; distill can run only "
            f"{', '.join(known)}. {USE_A_FUNCTION}"
        )
    return bare

"""Reading a policy from an rl_games checkpoint and the settings beside it."""

import math

import numpy as np

from distill.importers import mlp
from distill.importers.mlp import StateDict, Statistics
from distill.importers.policy_file import Options, PolicyFile
from distill.importers.rl_games.config import Config, read_config
from distill.importers.rl_games.head import pop_head, sac_head
from distill.importers.rl_games.network import Network, place_cell, with_clip
from distill.importers.settings_file import (
    NONE,
    SETTINGS,
    check_agreement,
    find_settings,
    not_found,
)
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import OBSERVES
from distill.policies.network_policy import NetworkPolicy

NAME = "an rl_games checkpoint"
_EPSILON, _CLIP = 1e-5, 5.0  # added to the variance; the bound of normalised observations
_NOT_THE_ACTOR = ("critic_", "value", "c_rnn.", "c_layer_norm.", "_disc_", "reward_mean_std.")
_CELLS = ("rnn.rnn", "a_rnn.rnn", "rnn", "a_rnn")
_BEFORE, _AFTER = "before_mlp", "after_mlp"
_CLIP_OBSERVATIONS = "clip_observations"


def recognises(file: PolicyFile) -> bool:
    return _is_sac(file) or any("a2c_network." in str(name) for name in file.table("model"))


def read(file: PolicyFile, options: Options) -> NetworkPolicy:
    path, assumptions, is_sac = file.path, options.assumptions, _is_sac(file)
    config = read_config(find_settings(path, "nn", ("params", "algo", "network"), assumptions))
    tensors = _actor_tensors(file, "actor" if is_sac else "model")
    hidden = tensors.pop_sequential("trunk" if is_sac else "actor_mlp")
    head = (
        sac_head(hidden.pop(), config, assumptions)
        if is_sac
        else pop_head(tensors, config, assumptions)
    )
    cell = next(filter(None, map(tensors.pop_rnn, _CELLS)), {})
    norms = [name for name in ("layer_norm", "a_layer_norm") if cell and tensors.has(f"{name}.")]
    layer_norm = tensors.pop_linear(norms[0]) if norms else None
    statistics = _pop_statistics(tensors, file)
    tensors.refuse_remaining()
    for what, stated, found in (
        ("mlp.units", config.units, [len(layer.bias) for layer in hidden]),
        ("whether it has an rnn", config.has_rnn, bool(cell)),
        ("normalize_input", config.normalises, statistics is not None),
    ):
        check_agreement(config.file, path, what, stated, found)
    assumptions.ignore(config.unknown, config.file)
    missing = f"{config.file} does not describe its MLP." if config.file else not_found(path)
    missing += " So its activation is unknown."
    named = config.activation if hidden else config.activation or "identity"
    activation = mlp.activation_of(named, config.file, assumptions, "elu", missing)
    if config.file is None:
        reason = (
            f"{not_found(path)} So rl_games' defaults are taken: no mu_activation, no clip of raw "
            "observations, and continuous actions clipped to ±1 and rescaled to the action box."
        )
        assumptions.guess(SETTINGS, NONE, reason)
    network = Network([*hidden, head.layer], cell)
    if cell:
        place_cell(network, bool(hidden) and _is_after_mlp(config, assumptions))
    statistics = with_clip(statistics, _clip_observations(config, assumptions), network)
    memory = {"skip": network.skip, "encoder_skip": network.encoder_skip}
    policy = mlp.assemble(
        mlp.unbounded(network.inputs),
        head.actions,
        network.layers,
        head.log_sigma,
        statistics,
        cell,
        network.encoder,
        layer_norm,
        activation=activation,
        memory=memory if cell else None,
        **head.architecture,
    )
    assumptions.default(OBSERVES, ",".join(config.groups) or None)
    policy.format = "rl_games (SAC)" if is_sac else "rl_games"
    policy.knows_spaces = False
    policy.files = [str(each) for each in (path, config.file) if each]
    policy.remarks += head.notes
    policy.scales_bytes = True
    return policy


def _is_sac(file: PolicyFile) -> bool:
    return "trunk.0.weight" in file.table("actor") and "Q1.0.weight" in file.table("critic")


def _actor_tensors(file: PolicyFile, key: str) -> StateDict:
    records = {  # torch.compile adds _orig_mod
        str(name).replace("_orig_mod.", "").removeprefix("a2c_network."): record
        for name, record in file.table(key).items()
    }
    return StateDict(file.path, file.torch.tensors(records, skip=_NOT_THE_ACTOR))


def _pop_statistics(tensors: StateDict, file: PolicyFile) -> Statistics | None:
    names = ("running_mean", "running_var", "count")
    found = {name: tensors.remaining.pop(f"running_mean_std.{name}", None) for name in names}
    found |= file.torch.tensors(file.table("running_mean_std"))  # SAC's, and old versions'
    mean, variance = found["running_mean"], found["running_var"]
    if mean is None or variance is None:
        return None
    return Statistics(mean.ravel(), np.sqrt(variance.ravel().clip(0) + _EPSILON), np.array(_CLIP))


def _is_after_mlp(config: Config, assumptions: Assumptions) -> bool:
    if config.before_mlp is not None:
        return not config.before_mlp
    reason = "without its settings, an rl_games checkpoint does not say where its rnn comes."
    return assumptions.require("rnn", _AFTER, reason, (_BEFORE, _AFTER)) == _AFTER


def _clip_observations(config: Config, assumptions: Assumptions) -> float:
    stated = config.clip_observations
    if stated is None:
        reason = (
            f"{config.file} seems to be from IsaacGymEnvs, but lacks the task's clipObservations. "
            "Raw observations are taken not to be clipped."
        )
        assumptions.guess(_CLIP_OBSERVATIONS, NONE, reason)
    is_none = assumptions.lookup(_CLIP_OBSERVATIONS) == NONE
    given = None if is_none else assumptions.number(_CLIP_OBSERVATIONS, float)
    if stated is not None and stated < math.inf and given != stated:
        assumptions.state(_CLIP_OBSERVATIONS, repr(stated), config.file)
    return given or stated or math.inf

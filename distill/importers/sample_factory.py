"""Reading a policy from a Sample Factory checkpoint and its experiment's config.json."""

import json
import math
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from distill.arrays import Array
from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.files import read_text, reading
from distill.importers import mlp
from distill.importers.action_space import chosen_action_space
from distill.importers.mlp import USE_A_FUNCTION, Layer, StateDict, Statistics
from distill.importers.policy_file import Options, PolicyFile
from distill.policies.actions import Actions, BoxActions, DiscreteActions
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import OBSERVES, ask_about_actions
from distill.policies.network_policy import NetworkPolicy

NAME = "a Sample Factory checkpoint"
_HEAD = "action_parameterization"
_NORMALISER = "obs_normalizer.running_mean_std.running_mean_std"
_EPSILON, _CLIP = 1e-5, 5.0  # of the normaliser
_MIN_SIGMA, _MAX_SIGMA = 1e-4, 1e4


class Config(msgspec.Struct):
    """The settings that can change actions, or show that the file is from another run."""

    nonlinearity: str | None = None
    obs_subtract_mean: float | None = None
    obs_scale: float | None = None
    continuous_tanh_scale: float | None = None
    adaptive_stddev: bool | None = None
    normalize_input: bool | None = None
    normalize_input_keys: list[str] | None = None
    use_rnn: bool | None = None
    encoder_mlp_layers: list[int] | None = None
    decoder_mlp_layers: list[int] | None = None
    env_frameskip: int | None = None


def recognises(file: PolicyFile) -> bool:
    return any(f"{_HEAD}." in str(name) for name in file.table("model") or file.table())


def read(file: PolicyFile, options: Options) -> NetworkPolicy:
    path, assumptions = file.path, options.assumptions
    config, source = _read_config(path)
    tensors = _actor(file)
    key = _observation_key(tensors)
    encoder = tensors.pop_sequential(f"encoder.encoders.{key}.mlp_head")
    cell = tensors.pop_rnn("core.core")
    decoder = tensors.pop_sequential("decoder.mlp")
    last = tensors.pop_linear(f"{_HEAD}.distribution_linear")
    log_sigma = tensors.remaining.pop(f"{_HEAD}.learned_stddev", None)
    mean, variance, _ = (
        tensors.remaining.pop(f"{_NORMALISER}.{key}.{name}", None)
        for name in ("running_mean", "running_var", "count")
    )
    tensors.refuse_remaining()
    found = {
        "encoder_mlp_layers": [len(layer.bias) for layer in encoder],
        "decoder_mlp_layers": [len(layer.bias) for layer in decoder],
        "use_rnn": bool(cell),
        **({"normalize_input": mean is not None} if config.normalize_input_keys is None else {}),
        **({"adaptive_stddev": False} if log_sigma is not None else {}),
    }
    _check_config(config, source, path, found)
    missing = f"no config.json of Sample Factory's near {path} names its activation."
    activation = mlp.activation_of(
        config.nonlinearity or None, source, assumptions, "elu", missing, bool(encoder or decoder)
    )

    def number(name: str, usual: float) -> float:
        return _number(name, getattr(config, name), usual, source or path, assumptions)

    first = encoder[0].weight if encoder else cell.get("weight_ih_l0", [*decoder, last][0].weight)
    inputs = first.shape[1]
    shift, scale = number("obs_subtract_mean", 0), number("obs_scale", 1)
    statistics = Statistics(np.array(shift), np.array(scale), np.array(np.inf))
    if mean is not None and variance is not None and mean.shape == variance.shape == (inputs,):
        sigma = np.sqrt(variance.clip(0) + _EPSILON)
        statistics = Statistics(shift + scale * mean, scale * sigma, np.array(_CLIP))
    elif mean is not None or variance is not None:
        raise ValueError(f"its observation statistics do not fit its {inputs} inputs")

    architecture: dict[str, Any] = {}
    actions: Actions
    if log_sigma is not None:
        actions, last, log_sigma = _shared_sigma(
            last, log_sigma, number("continuous_tanh_scale", 0)
        )
    else:
        actions = _actions(len(last.bias), config, path, options)
        if isinstance(actions, BoxActions):
            function = {"function": "exp", "low": _MIN_SIGMA, "high": _MAX_SIGMA}
            architecture = {"sigma": "state", "sigma_function": function}
    policy = mlp.assemble(
        mlp.unbounded(inputs),
        actions,
        [*([] if cell else encoder), *decoder, last],
        log_sigma,
        statistics,
        cell,
        encoder if cell else (),
        activation=activation,
        **architecture,
    )
    if (config.env_frameskip or 1) > 1:
        reason = (
            f"{source} has each action held for {config.env_frameskip} frames. "
            "The environment is taken to do that itself."
        )
        assumptions.guess("frameskip", "environment", reason, ["environment"])
    assumptions.default(OBSERVES, None if key == "obs" else key)  # the name that a Box is given
    if isinstance(actions, BoxActions):
        ask_about_actions(assumptions)
        if actions.squash:
            policy.remarks.append("it teaches with its σ before its last tanh, and not after it")
    policy.format, policy.knows_spaces = "Sample Factory", False
    policy.files = [str(each) for each in (path, source) if each]
    return policy


def _read_config(path: Path) -> tuple[Config, Path | None]:
    """Checkpoints lie in EXPERIMENT/checkpoint_p0, or in its milestones. cfg.json is older."""
    folders = (path.parent.resolve() / path.name).parents  # in a hub's cache the file is a link
    for folder in folders[: 3 if folders[0].name == "milestones" else 2]:
        for source in filter(Path.is_file, (folder / "config.json", folder / "cfg.json")):
            with reading(source, "Sample Factory's settings"):
                table = dict(json.loads(read_text(source)))  # it may hold Infinity
                if table.keys() & set(Config.__struct_fields__):  # else it is another tool's
                    return msgspec.convert(table, Config, strict=False), source
    return Config(), None


def _actor(file: PolicyFile) -> StateDict:
    """The actor's tensors, under the names that they have when it shares them with the critic."""
    saved = file.table("model") or file.table()
    named = {re.sub(r"^(_orig_mod\.)?(actor_)?", "", name): each for name, each in saved.items()}
    return StateDict(file.path, file.torch.tensors(named, skip=("critic_", "returns_normalizer.")))


def _observation_key(tensors: StateDict) -> str:
    pattern = re.compile(rf"(?:encoder\.encoders|{re.escape(_NORMALISER)})\.([^.]+)\.")
    keys = sorted({match[1] for match in map(pattern.match, tensors.remaining) if match})
    if len(keys) > 1:
        raise InputError(
            f"{tensors.path} encodes several observations ({', '.join(keys[:4])}) separately, "
            f"and distill can run only one encoder. {USE_A_FUNCTION}"
        )
    return keys[0] if keys else "obs"


def _check_config(config: Config, source: Path | None, path: Path, found: dict[str, Any]) -> None:
    for name, value in found.items():
        stated = getattr(config, name)
        if stated not in (None, value):
            raise InputError(
                f"{source} has {name} = {str(stated)[:80]}, but {path} was made with {value}. "
                "Check that the two files are from the same run."
            )


def _number(
    name: str, stated: float | None, usual: float, source: Path, assumptions: Assumptions
) -> float:
    if stated is None:
        reason = f"no config.json gives the {name} of {source}, so {usual:g} is taken."
        text = assumptions.guess(name, f"{usual:g}", reason)
    else:
        text = assumptions.lookup(name) or repr(stated)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{name} must be a number, not {text!r}.")
    if stated not in (None, value):
        assumptions.state(name, repr(stated), source)
    return value


def _shared_sigma(last: Layer, log_sigma: Array, limit: float) -> tuple[Actions, Layer, Array]:
    """With a `limit` above 0, the mean is limit · tanh(output / limit)."""
    size, scale = len(last.bias), limit if limit > 0 else 1.0
    offset = np.zeros(size, np.float32)
    return (
        BoxActions(mlp.unbounded(size), offset, offset + scale, squash=limit > 0),
        Layer(last.weight / scale, last.bias / scale),
        log_sigma.reshape(size).clip(np.log(_MIN_SIGMA), np.log(_MAX_SIGMA)) - np.log(scale),
    )


def _actions(outputs: int, config: Config, path: Path, options: Options) -> Actions:
    """The same layer gives logits, or means followed by ln σ."""
    space, kinds = chosen_action_space(options), ("continuous", "discrete")
    if outputs % 2 or config.adaptive_stddev is False:
        kind = options.assumptions.state("action_type", "discrete", path)
    elif space is not None:
        suited = "continuous" if isinstance(space, Box) else "discrete"
        kind = options.assumptions.default("action_type", suited, kinds) or suited
    else:
        reason = (
            f"{path} does not say whether its {outputs} outputs are the means and σ of continuous "
            "actions or the logits of discrete ones, and no --env shows it. The former is taken."
        )
        kind = options.assumptions.guess("action_type", "continuous", reason, kinds)
    if kind == "continuous":
        return BoxActions.unscaled(mlp.unbounded(outputs // 2))
    if isinstance(space, Discrete | MultiDiscrete) and flat_size(space) == outputs:
        return DiscreteActions(space)
    return DiscreteActions(Discrete(outputs))

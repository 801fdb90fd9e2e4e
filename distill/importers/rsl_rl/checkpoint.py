"""Reading a policy from an rsl_rl checkpoint and the settings beside it."""

from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from distill.arrays import Array
from distill.errors import InputError
from distill.importers import mlp
from distill.importers.candidate import Candidate, Options
from distill.importers.mlp import USE_A_FUNCTION, Layer, StateDict, Statistics, activation_named
from distill.importers.rsl_rl.config import ActorConfig, read_config
from distill.importers.torch_file import TorchFile
from distill.policies.actions import BoxActions
from distill.policies.activations import ACTIVATIONS
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import CLIP_ACTIONS, OBSERVES, ask_about_actions
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import Activation

NAME = "an rsl_rl checkpoint"
_EPSILON = 0.01  # added to σ
_MIN_SIGMA = 1e-6
_SIGMAS = ("std", "distribution.std_param")
_LOG_SIGMAS = ("log_std", "distribution.log_std_param")
_NORMALISERS = ("actor_obs_normalizer.", "obs_normalizer.")


def recognises(file: Candidate) -> bool:
    return bool(file.table("actor_state_dict") or file.table("model_state_dict"))


def read(file: Candidate, options: Options) -> NetworkPolicy:
    path, saved, assumptions = file.path, file.torch, options.assumptions
    weights = file.table("actor_state_dict") or file.table("model_state_dict")
    config = read_config(path, saved.content.keys())
    tensors = StateDict(path, saved.tensors(weights, skip=("critic", "memory_c")))
    layers = tensors.pop_sequential("actor") or tensors.pop_sequential("mlp")
    cell = tensors.pop_rnn("memory_a.rnn")
    log_sigma = _pop_log_sigma(tensors, config.std_range)
    statistics = _pop_statistics(tensors, saved)
    tensors.refuse_remaining()
    if log_sigma is None:
        raise InputError(
            f"{path} computes σ from the state, which distill cannot read. "
            "Use its ONNX export, exported/policy.onnx."
        )
    _check_config(path, config, has_statistics=statistics is not None, has_cell=bool(cell))
    assumptions.ignore(config.unknown, config.file)
    activation = _activation(path, config, layers, assumptions)
    layers, squash = _with_last_activation(layers, activation, config)
    size, bound = len(layers[-1].bias), _clip_actions(config, assumptions)
    box = Box(-bound, bound, (size,), np.float32)
    policy = mlp.assemble(
        mlp.unbounded((cell["weight_ih_l0"] if cell else layers[0].weight).shape[1]),
        BoxActions(box, np.zeros(size, np.float32), np.ones(size, np.float32), squash),
        layers,
        log_sigma,
        statistics,
        cell,
        activation=activation,
    )
    assumptions.default(OBSERVES, ",".join(config.groups) or None)
    ask_about_actions(assumptions)
    policy.format, policy.knows_spaces = "rsl_rl", False
    policy.files = [str(each) for each in (path, config.file) if each]
    if squash:
        policy.assumed.append("it teaches with its σ before its last tanh, and not after it")
    return policy


def _pop_log_sigma(tensors: StateDict, std_range: tuple[float, float] | None) -> Array | None:
    for name in (*_SIGMAS, *_LOG_SIGMAS):
        if (values := tensors.remaining.pop(name, None)) is None:
            continue
        if name in _SIGMAS:  # trained without a constraint, it may have strayed past zero
            values = np.log(np.maximum(values if std_range else np.abs(values), _MIN_SIGMA))
        return values.clip(*np.log(np.maximum(std_range, _MIN_SIGMA))) if std_range else values
    return None


def _pop_statistics(tensors: StateDict, saved: TorchFile) -> Statistics | None:
    found = saved.tensors(saved.content.get("obs_norm_state_dict") or {})
    for name in [name for name in tensors.remaining if name.startswith(_NORMALISERS)]:
        found[name.partition(".")[2]] = tensors.remaining.pop(name)
    if not found:
        return None
    return Statistics(found["_mean"].ravel(), found["_std"].ravel() + _EPSILON, np.array(np.inf))


def _check_config(path: Path, config: ActorConfig, has_statistics: bool, has_cell: bool) -> None:
    for what, stated, found in (
        ("observation statistics", config.normalises, has_statistics),
        ("a recurrent cell", config.is_recurrent, has_cell),
    ):
        if stated not in (None, found):
            raise InputError(
                f"{config.file} describes an actor {'with' if stated else 'without'} {what}, but "
                f"{path} holds one {'with' if found else 'without'}. "
                "Check that the two files are from the same run."
            )


def _activation(
    path: Path, config: ActorConfig, layers: list[Layer], assumptions: Assumptions
) -> Activation:
    hidden = [len(layer.bias) for layer in layers[:-1]]
    if config.activation is None:
        taken = "elu"
        reason = f"no params/agent.yaml or cfgs.pkl beside {path} names its activation, "
        reason += "so ELU is taken."
    else:
        taken = activation_named(config.activation, config.file or path)
        # A width of -1 stands for that of the inputs.
        if not config.hidden or -1 in config.hidden or config.hidden == hidden:
            assumptions.state("activation", taken, config.file)
            return taken
        reason = (
            f"{config.file} has hidden layers of {config.hidden}, and {path} of {hidden}, so it "
            f"may be from another run. Its activation, {taken}, is taken."
        )
    return activation_named(assumptions.guess("activation", taken, reason, ACTIVATIONS), path)


def _with_last_activation(
    layers: list[Layer], activation: Activation, config: ActorConfig
) -> tuple[list[Layer], bool]:
    """The layers, and whether tanh follows them. distill's networks end in a linear layer."""
    if config.last_activation is None:
        return layers, False
    last, size = activation_named(config.last_activation, config.file), len(layers[-1].bias)
    if last == activation:
        return [*layers, Layer.identity(size)], False
    if last != "tanh":
        raise InputError(
            f"{config.file} has the last_activation {last}; distill can apply only tanh, or the "
            f"activation of the hidden layers. {USE_A_FUNCTION}"
        )
    return layers, True


def _clip_actions(config: ActorConfig, assumptions: Assumptions) -> float:
    stated = config.clip_actions
    given = assumptions.number(CLIP_ACTIONS, float)
    if stated is not None and given != stated:
        assumptions.state(CLIP_ACTIONS, repr(stated), config.file)
    return given or stated or np.inf

"""Reading a policy from an rsl_rl checkpoint and the settings beside it."""

from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from distill.errors import InputError
from distill.importers import mlp
from distill.importers.mlp import USE_A_FUNCTION, Layer, activation_named
from distill.importers.policy_file import Options, PolicyFile
from distill.importers.rsl_rl.config import ActorConfig, clip_bound, read_config
from distill.importers.rsl_rl.distribution import Distribution, read_distribution
from distill.importers.rsl_rl.layout import Weights, choose_role, is_checkpoint, read_weights
from distill.policies.actions import BoxActions
from distill.policies.activations import ACTIVATIONS
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import OBSERVES, ask_about_actions
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import Activation

NAME = "an rsl_rl checkpoint"


def recognises(file: PolicyFile) -> bool:
    return is_checkpoint(file)


def read(file: PolicyFile, options: Options) -> NetworkPolicy:
    path, assumptions = file.path, options.assumptions
    role = choose_role(file, assumptions)
    config = read_config(path, file.table().keys(), role)
    weights = read_weights(file, role)
    _check_config(path, config, weights)
    assumptions.ignore(config.unknown, config.file)
    distribution = read_distribution(path, weights, config, assumptions)
    activation = _activation(path, config, weights.layers, assumptions)
    layers, ends_in_tanh = _with_last_activation(weights.layers, activation, config, distribution)
    first = weights.cell["weight_ih_l0"] if weights.cell else layers[0].weight
    policy = mlp.assemble(
        mlp.unbounded(first.shape[1]),
        _actions(distribution, clip_bound(config, assumptions), ends_in_tanh),
        layers,
        distribution.log_sigma,
        weights.statistics,
        weights.cell,
        activation=activation,
        **distribution.architecture,
    )
    assumptions.default(OBSERVES, ",".join(config.groups) or None)
    ask_about_actions(assumptions)
    policy.format, policy.knows_spaces = "rsl_rl", False
    policy.files = [str(each) for each in (path, config.file) if each]
    if role != "actor":
        other = "teacher" if role == "student" else "student"
        policy.remarks.append(f"this is the file's {role}; --assume network={other} is the other")
    policy.remarks += distribution.notes
    if ends_in_tanh:
        policy.remarks.append("it teaches with its σ before its last tanh, and not after it")
    return policy


def _actions(distribution: Distribution, bound: float, ends_in_tanh: bool) -> BoxActions:
    span = distribution.action_range or (np.zeros(distribution.size), np.ones(distribution.size))
    offset, scale = (each.astype(np.float32) for each in span)
    reach = scale if distribution.action_range else np.inf
    low, high = np.clip([offset - reach, offset + reach], -bound, bound).astype(np.float32)
    return BoxActions(Box(low, high), offset, scale, distribution.squash or ends_in_tanh)


def _check_config(path: Path, config: ActorConfig, weights: Weights) -> None:
    for what, stated, found in (
        ("observation statistics", config.normalises, weights.statistics is not None),
        ("a recurrent cell", config.is_recurrent, bool(weights.cell)),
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
    layers: list[Layer], activation: Activation, config: ActorConfig, distribution: Distribution
) -> tuple[list[Layer], bool]:
    """The layers, and whether tanh follows them. distill's networks end in a linear layer."""
    if config.last_activation is None:
        return layers, False
    last, size = activation_named(config.last_activation, config.file), len(layers[-1].bias)
    if last == activation:
        return [*layers, Layer.identity(size)], False
    if last != "tanh" or distribution.size != size:
        raise InputError(
            f"{config.file} has the last_activation {last}; distill can apply only the activation "
            f"of the hidden layers, or tanh where the outputs are a mean alone. {USE_A_FUNCTION}"
        )
    return layers, True

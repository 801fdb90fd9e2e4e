"""Reading a plain state dict whose actor is one chain of linear layers, as CleanRL's is.

Such a file has names and shapes, and no code. What the names do not show comes from --assume.
"""

import re
from pathlib import Path

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from distill.arrays import Floats
from distill.errors import InputError
from distill.importers import mlp
from distill.importers.action_space import chosen_action_space
from distill.importers.actor_layers import SIGMA, is_weight, pop_actor
from distill.importers.chain import Chain
from distill.importers.chain_policy import ChainPolicy
from distill.importers.inert_pickle import Record
from distill.importers.mlp import USE_A_FUNCTION, StateDict
from distill.importers.policy_file import Options, PolicyFile
from distill.importers.saved_weights import Saved, is_foreign_safetensors, read_safetensors
from distill.importers.unknown import is_part_of_sb3
from distill.policies.actions import BoxActions
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import ACTIONS, NORMALIZED, OBSERVES, RAW, ask_about_actions
from distill.policies.network_policy import NetworkPolicy

NAME = "a plain state dict"
_LOG_SIGMA = re.compile("log_?(std|sigma)", re.IGNORECASE)
_STATISTICS = re.compile(r"(obs|state|input)\w{0,20}(rms|norm|mean|scaler)|normali[sz]er", re.I)


def recognises(file: PolicyFile) -> bool:
    if not file.is_torch:
        return is_foreign_safetensors(file)
    names = Saved.of(file.torch.root).tensors
    return any(map(is_weight, names)) and not is_part_of_sb3(names)


def read(file: PolicyFile, options: Options) -> NetworkPolicy:
    path, assumptions = file.path, options.assumptions
    tensors = _tensors(file, assumptions)
    actor = pop_actor(tensors, assumptions, is_ordered=file.is_torch)
    layers = list(actor.values())
    size = len(layers[-1].bias)
    scale, shift = (_pop_named(tensors, name) for name in ("action_scale", "action_bias"))
    sigmas = _pop_sigmas(tensors, size)
    tensors.refuse_remaining()
    name, log_sigma = next(iter(sigmas.items()), ("", None))
    if len(sigmas) != 1 or not _LOG_SIGMA.search(name):
        log_sigma = None  # each trainer maps a layer's outputs, or a bare "std", in its own way
    is_cleanrl_ppo = name.endswith("actor_logstd")

    missing = (
        f"{path} is a plain state dict, which does not name the activation between its layers."
    )
    activation = mlp.activation_of(None, path, assumptions, "tanh", missing, len(layers) > 1)
    space, is_scaled = chosen_action_space(options), scale is not None or shift is not None
    # CleanRL's names show how its networks end. With σ from a layer, the trainer is likely SAC.
    usual = "tanh" if is_scaled or len(sigmas) > 1 else "none"
    squash = _ends_in_tanh(path, usual, is_scaled or is_cleanrl_ppo, space, assumptions)
    if any(each is not None and each.size not in (1, size) for each in (scale, shift)):
        raise ValueError(f"its action_scale or action_bias does not fit its {size} outputs")
    offset = np.zeros(size, np.float32) + (0 if shift is None else shift.ravel())
    factor = np.ones(size, np.float32) * (1 if scale is None else scale.ravel())
    if log_sigma is None:
        chain = Chain()
        for number, layer in enumerate(layers):
            chain.activate(activation if number else "identity")
            chain.linear(*layer)
        chain.activate("tanh" if squash else "identity")
        chain.multiply(factor)
        chain.add(offset)
        policy: NetworkPolicy = ChainPolicy(chain)
    else:
        policy = mlp.assemble(
            mlp.unbounded(layers[0].weight.shape[1]),
            BoxActions(mlp.unbounded(size), offset.reshape(size), factor.reshape(size), squash),
            layers,
            np.broadcast_to(log_sigma.ravel(), size),
            None,
            activation=activation,
        )
    if sigmas and log_sigma is None:
        policy.remarks.append(f"its {name} is not used: the file does not say how that gives σ")
    policy.remarks.append(f"its layers are {', '.join(actor)}, on observations as they come")
    _ask_about_statistics(path, is_cleanrl_ppo, log_sigma is not None, assumptions)
    if not is_scaled:
        _ask_about_units(path, space if squash else None, assumptions)
    assumptions.default(OBSERVES, None)
    policy.format, policy.knows_spaces = "state dict", False
    return policy


def _tensors(file: PolicyFile, assumptions: Assumptions) -> StateDict:
    if not file.is_torch:
        return StateDict(file.path, read_safetensors(file))
    saved = Saved.of(file.torch.root)
    for name, value in saved.others.items():
        if _STATISTICS.search(name) and isinstance(value, Record | list | tuple):
            raise InputError(
                f"{file.path} seems to hold observation statistics ({name}), and does not say "
                f"how they are applied. {USE_A_FUNCTION}"
            )
    assumptions.ignore(list({name.partition(".")[0] for name in saved.others}), file.path)
    return StateDict(file.path, file.torch.tensors(saved.tensors))


def _pop_named(tensors: StateDict, last_part: str) -> Floats | None:
    names = [name for name in tensors.remaining if name.rpartition(".")[2] == last_part]
    return tensors.remaining.pop(names[0]) if names else None


def _pop_sigmas(tensors: StateDict, size: int) -> dict[str, Floats]:
    """A parameter or a layer with a value for each action, whose name says that it gives σ."""
    return {
        name: tensors.remaining.pop(name)
        for name, values in list(tensors.remaining.items())
        if SIGMA.search(name)
        and not _STATISTICS.search(name.replace("state_dict", ""))
        and not re.search(r"obs|input|running", name)
        and (values.size in (1, size) or (is_weight(name) and values.shape[:1] == (size,)))
    }


def _ends_in_tanh(
    path: Path, usual: str, is_shown: bool, space: Space | None, assumptions: Assumptions
) -> bool:
    key, choices = "last_activation", ("none", "tanh")
    if space is not None and not isinstance(space, Box):
        assumptions.lookup(key, choices)
        return False  # no tanh or softmax changes which score is the best
    if is_shown:
        return assumptions.default(key, usual, choices) == "tanh"
    taken = "not to" if usual == "none" else "to"
    reason = (
        f"{path} does not say whether tanh follows its last layer (last_activation=tanh), as it "
        f"does in many actors with continuous actions. It is taken {taken}."
    )
    return assumptions.guess(key, usual, reason, choices) == "tanh"


def _ask_about_statistics(
    path: Path, is_cleanrl_ppo: bool, has_sigma: bool, assumptions: Assumptions
) -> None:
    key, choices = "normalize_observations", ("true", "false")
    who = (
        "CleanRL's continuous PPO normalises" if is_cleanrl_ppo else "Many such trainers normalise"
    )
    reason = (
        f"{path} holds a Gaussian policy and no observation statistics. {who} observations with "
        "statistics that are not saved, and the policy then plays badly without them. "
        "It is taken to have been trained on raw observations."
    )
    given = assumptions.guess(key, "false", reason) if has_sigma else None
    if (assumptions.lookup(key, choices) or given) == "true":
        raise InputError(
            f"{path} holds no observation statistics. If you have them, apply them in a Python "
            "function of your own, and name that as file.py:function."
        )


def _ask_about_units(path: Path, space: Space | None, assumptions: Assumptions) -> None:
    """`space` is the environment's, if the policy's outputs lie between −1 and 1."""
    if isinstance(space, Box):
        span = BoxActions.spanning(space)
        if span.offset.any() or (span.scale != 1).any():
            reason = (
                f"{path} gives outputs from −1 to 1, and does not say whether they were scaled to "
                f"the environment's {space}. They are, as in DDPG, TD3 and SAC; actions=raw is not."
            )
            assumptions.guess(ACTIONS, NORMALIZED, reason, (RAW, NORMALIZED))
            return
    ask_about_actions(assumptions)

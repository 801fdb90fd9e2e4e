"""Where each version of rsl_rl keeps a network's weights in a checkpoint."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from distill.arrays import Floats
from distill.errors import InputError
from distill.importers.mlp import USE_A_FUNCTION, Layer, StateDict, Statistics
from distill.importers.policy_file import PolicyFile
from distill.importers.rsl_rl.settings_file import find_settings
from distill.policies.assumptions import Assumptions

Role = Literal["actor", "student", "teacher"]
SIGMAS = ("std", "distribution.std_param")
LOG_SIGMAS = ("log_std", "distribution.log_std_param")
_RANGE = ("distribution.range_offset", "distribution.range_scale")
_EPSILON = 0.01  # added to the observations' σ
_SHARED = "model_state_dict"  # up to 3.x it holds every network; later each has its own dict
_FIRST_LAYERS = ("actor.0.weight", "student.0.weight", "mlp.0.weight")
# Names that rsl_rl gives and tutorials do not. Many of them have a "log_std" too.
_OWN_NAMES = re.compile(
    r"std|distribution\.(\w*std_param|range_scale)"
    r"|\w*obs_normalizer\._mean|(memory_[as]|rnn)\.rnn\..*"
)
_CANNOT_RUN = {
    "mlp.blocks.": "a ResidualMLP",
    **dict.fromkeys(("cnns.", "actor_cnns."), "a CNN model"),
}


class _Names(NamedTuple):
    memory: str  # in the shared dict
    others: tuple[str, ...]  # the prefixes there that belong to the other network
    statistics: str  # a dict of its own, up to 2.x


_NAMES: dict[Role, _Names] = {
    "actor": _Names("memory_a", ("critic", "memory_c"), "obs_norm_state_dict"),
    "student": _Names("memory_s", ("teacher", "memory_t"), "obs_norm_state_dict"),
    "teacher": _Names(
        "memory_t", ("student", "memory_s", "std", "log_std"), "privileged_obs_norm_state_dict"
    ),
}


@dataclass
class Weights:
    layers: list[Layer]
    cell: dict[str, Floats]
    statistics: Statistics | None
    distribution: dict[str, Floats]  # its own tensors, by their names in the file
    is_deterministic: bool  # known to have no distribution, as a teacher up to 3.x

    @property
    def tanh_range(self) -> list[Floats]:
        """The offset and scale that follow SAC's tanh; empty for any other head."""
        return [self.distribution[name] for name in _RANGE if name in self.distribution]


def is_checkpoint(file: PolicyFile) -> bool:
    """Tutorials use the same keys for their layers, so something of rsl_rl's own is needed too."""
    saved = file.table().keys()
    keys = (_SHARED, "actor_state_dict", "student_state_dict")
    names = [name for key in keys for name in _state_dict(file, key)]
    if names and saved >= {"iter", "infos"}:  # its runners save both, whatever the network
        return True
    return any(name in _FIRST_LAYERS for name in names) and (
        "obs_norm_state_dict" in saved
        or (_SHARED in saved and "log_std" in names)  # without settings it is read with a warning
        or any(map(_OWN_NAMES.fullmatch, names))
        or find_settings(file.path) is not None
    )


def choose_role(file: PolicyFile, assumptions: Assumptions) -> Role:
    if file.table("student_state_dict") or "student.0.weight" in _state_dict(file, _SHARED):
        return cast(Role, assumptions.default("network", "student", ("student", "teacher")))
    return "actor"


def read_weights(file: PolicyFile, role: Role) -> Weights:
    names, saved, own = _NAMES[role], file.torch, _state_dict(file, f"{role}_state_dict")
    others = () if own else names.others
    tensors = StateDict(file.path, saved.tensors(own or _state_dict(file, _SHARED), skip=others))
    for prefix, what in _CANNOT_RUN.items():
        if tensors.has(prefix):
            raise InputError(
                f"{file.path} holds {what}, which distill cannot run. Use its ONNX export. "
                f"Or: {USE_A_FUNCTION[0].lower()}{USE_A_FUNCTION[1:]}"
            )
    left = tensors.remaining
    found = saved.tensors(saved.content.get(names.statistics) or {})
    for name in list(left):
        if name.startswith((f"{role}_obs_normalizer.", "obs_normalizer.")):
            found[name.partition(".")[2]] = left.pop(name)
    weights = Weights(
        tensors.pop_sequential(role) or tensors.pop_sequential("mlp"),
        tensors.pop_rnn(f"{names.memory}.rnn") or tensors.pop_rnn("rnn.rnn"),
        _statistics(found) if found else None,
        _pop_distribution(left),
        is_deterministic=role == "teacher" and not own,
    )
    tensors.refuse_remaining()
    if not weights.layers:
        raise ValueError(f"it holds no {role}")
    return weights


def _state_dict(file: PolicyFile, key: str) -> dict[str, Any]:
    """One of the file's state dicts, without the prefixes that torch.compile adds to its names."""
    return {str(name).replace("_orig_mod.", ""): each for name, each in file.table(key).items()}


def _statistics(found: dict[str, Floats]) -> Statistics:
    return Statistics(found["_mean"].ravel(), found["_std"].ravel() + _EPSILON, np.array(np.inf))


def _pop_distribution(tensors: dict[str, Floats]) -> dict[str, Floats]:
    """One distribution's tensors. Any others stay, to be refused."""
    for names in (*([name] for name in (*SIGMAS, *LOG_SIGMAS)), _RANGE):
        if all(name in tensors for name in names):
            return {name: tensors.pop(name) for name in names}
    return {}

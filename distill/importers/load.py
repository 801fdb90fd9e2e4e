"""Loading the policy that a user names."""

import copy
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, cast

import torch
from gymnasium import Space

from distill import user_code
from distill.envs.source import EnvSource
from distill.envs.spaces import without_masks
from distill.envs.task import Task
from distill.envs.traits import traits_of
from distill.errors import InputError
from distill.importers.detect import open_policy, refuse_normalizer
from distill.importers.function import FunctionPolicy
from distill.importers.predictor import SIGNATURE, PredictorPolicy, has_predict
from distill.importers.torch_module import ModulePolicy
from distill.policies.assumptions import Assumptions
from distill.policies.module import PolicyModule
from distill.policies.network_policy import NetworkPolicy
from distill.policies.own_network import with_its_network
from distill.policies.policy import Policy
from distill.policies.sensors import Sensors
from distill.runs.folder import StrPath
from distill.runs.places import PRETRAINED, pretrained_teacher
from distill.settings.resolve import overridden
from distill.settings.schema import SensorSettings, Table


class Predictor(Protocol):
    predict: Callable[..., Any]


PolicyLike = StrPath | Policy | Predictor | Callable[[Any], Any]


def preview(
    policy: PolicyLike, normalizer: str = "", assume: Mapping[str, str] | None = None
) -> Policy | None:
    """The policy, if it opens with no environment. It gives no warning and no error."""
    try:
        return load_for(policy, None, normalizer or None, assume)
    except InputError:  # it needs an environment, or else loading it will say what is wrong
        return None


def with_sensors(policy: Policy, chosen: Table) -> Policy:
    """A copy of the policy with the chosen sensor noise and delay. It keeps any not chosen."""
    for key in ("sensors.observe", "sensors.without"):
        if key in chosen:
            raise InputError(f"{key} is part of a trained policy, and cannot be changed.")
    view = policy.architecture.observe if isinstance(policy, NetworkPolicy) else None
    asked = Sensors.of(
        overridden(SensorSettings(), "sensors", chosen), policy.observation_space, view
    )
    result = copy.copy(policy)
    result.sensors = Sensors(
        (asked if "sensors.noise" in chosen else policy.sensors).noise,
        (asked if "sensors.delay" in chosen else policy.sensors).delay,
    )
    return result


def with_exact_sensors(policy: Policy) -> Policy:
    """The policy without sensor noise or delay. A teacher has none, however it was trained."""
    result = copy.copy(policy)
    result.sensors = Sensors()
    return result


def load_for(
    policy: PolicyLike,
    source: EnvSource | None,
    normalizer: StrPath | None = None,
    assume: Mapping[str, str] | None = None,
) -> Policy:
    """Open a policy. Its guesses are still open: `evaluation/settling.py` deals with them.

    `source` is the environment that the policy is to run in, if that is known.
    """
    assume = assume or {}
    return with_its_network(_opened(policy, source, normalizer, assume), assume)


def _opened(
    policy: PolicyLike,
    source: EnvSource | None,
    normalizer: StrPath | None,
    assume: Mapping[str, str],
) -> Policy:
    statistics = None if normalizer is None else os.fspath(normalizer)
    if isinstance(policy, list | tuple):
        raise InputError("one policy belongs here, and this is a list of them. Name one.")
    if isinstance(policy, str | os.PathLike):
        name = os.fspath(policy)
        if name.startswith(PRETRAINED):
            path = pretrained_teacher(name.removeprefix(PRETRAINED)).policy_path
            return open_policy(path, statistics, None, assume)
        if not user_code.is_code_reference(name) or Path(name).exists():
            return open_policy(Path(name).expanduser(), statistics, source, assume)
    else:
        name = getattr(policy, "__name__", type(policy).__name__)
    refuse_normalizer(statistics, name)
    if isinstance(policy, Policy):
        if policy.assumptions.known or assume or not policy.knows_spaces:
            policy = copy.copy(policy)
            policy.confirm(assume, "this policy")
        return policy
    is_named = isinstance(policy, str | os.PathLike)
    code = user_code.load_callable(name, or_else=has_predict) if is_named else policy
    return _from_code(code, name, source, Assumptions(assume))


def _from_code(code: Any, name: str, source: EnvSource | None, assumptions: Assumptions) -> Policy:
    if isinstance(code, type) and has_predict(code):
        code = code()
    if isinstance(code, Policy):
        return load_for(code, source, None, assumptions.given)
    if isinstance(code, type) and issubclass(code, Task):
        raise InputError(f"{name} is a task, and a policy belongs here. Pass a task as --env.")
    if isinstance(code, type) and hasattr(code, "predict"):
        raise InputError(f"the class {name} needs the method {SIGNATURE}. Give it those arguments.")
    if not (has_predict(code) or callable(code)):
        raise InputError(
            f"a {name} is no policy. Save it and give the path, or give a function, "
            f"or an object with {SIGNATURE}."
        )
    if isinstance(code, PolicyModule):
        return load_for(code.policy, source, None, assumptions.given)
    kind: Any = ModulePolicy if isinstance(code, torch.nn.Module) else FunctionPolicy
    if has_predict(code):
        kind = PredictorPolicy
    own = [getattr(code, each, None) for each in ("observation_space", "action_space")]
    if kind is PredictorPolicy and all(isinstance(space, Space) for space in own):
        return PredictorPolicy(code, name, *cast(tuple[Space, Space], own), assumptions)
    if source is None:
        raise InputError(f"{name} is Python code, and names no environment. Pass one with --env.")
    traits = traits_of(source)
    space = without_masks(traits.observation_space)  # code gets the observation as it knows it
    policy: Policy = kind(code, name, space, traits.action_space, assumptions)
    return policy


def absolute_name(name: str) -> str:
    """`name` with any path in it made absolute, so that it holds in any working directory."""
    path = Path(name).expanduser()
    is_path = name and (path.exists() or Path(f"{path}.zip").exists())
    return str(path.resolve()) if is_path else user_code.absolute_name(name)

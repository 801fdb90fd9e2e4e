"""Loading the policy that a user names, and choosing the environment to run it in."""

import copy
import logging
import os
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, cast

import tomli_w
from gymnasium import Space

from distill import user_code
from distill.envs import wrappers
from distill.envs.make import make_envs
from distill.envs.source import EnvLike, EnvSource
from distill.envs.task import Task
from distill.errors import InputError, did_you_mean
from distill.importers.detect import open_policy, refuse_normalizer
from distill.importers.function import FunctionPolicy
from distill.importers.predictor import SIGNATURE, PredictorPolicy, has_predict
from distill.policies.assumptions import Assumptions, refuse_unused
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.sensors import Sensors
from distill.robots.identity import changes
from distill.runs.folder import StrPath
from distill.runs.moves import is_same_or_moved
from distill.runs.places import PRETRAINED, pretrained_teachers
from distill.settings.resolve import overridden
from distill.settings.schema import SensorSettings, Table
from distill.settings.task_files import is_task_file, task_path
from distill.sharing import is_withheld
from distill.stored_paths import is_missing

log = logging.getLogger(__name__)


class Predictor(Protocol):
    predict: Callable[..., Any]


PolicyLike = StrPath | Policy | Predictor | Callable[[Any], Any]


def load_with_env(
    policy: PolicyLike,
    env: EnvLike | None,
    chosen: Table,
    normalizer: StrPath | None = None,
    optional: Collection[str] = (),
) -> tuple[Policy, EnvSource]:
    """The policy, and the environment that the user chose or else the one that it names.

    The keys of --assume that are `optional` need not apply to this policy.
    """
    asked, assume = asked_source(env, chosen), chosen.get("assume", {})
    loaded = load_for(policy, asked, normalizer, assume)
    refuse_unused({k: v for k, v in assume.items() if k not in optional}, loaded.assumptions)
    refuse_cases(loaded)
    loaded.assumptions.warn()  # of a run that began with them
    return loaded, source_for(loaded.source, asked, chosen)


def asked_source(env: EnvLike | None, chosen: Table) -> EnvSource | None:
    """The environment that the user names, by --env or in the settings."""
    env = chosen.get("env") if env is None else env
    return None if env is None else EnvSource.of(env, chosen)


def refuse_cases(teacher: Policy) -> None:
    if teacher.cases:
        raise InputError(
            "this policy takes its case as an input, so it cannot stand for one teacher. "
            "Use the teachers that it learnt from."
        )


def preview(policy: PolicyLike, chosen: Table) -> Policy | None:
    """The policy, if it opens with no environment. It gives no warning and no error."""
    try:
        normalizer = chosen.get("student.normalizer") or None
        return load_for(policy, None, normalizer, chosen.get("assume", {}))
    except InputError:  # it needs an environment, or else loading it will say what is wrong
        return None


def with_sensors(policy: Policy, chosen: Table) -> Policy:
    """A copy of the policy with the chosen sensor noise and delay. It keeps any not chosen."""
    if "sensors.observe" in chosen:
        raise InputError("sensors.observe is part of a trained policy, and cannot be changed.")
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
    statistics = None if normalizer is None else os.fspath(normalizer)
    if isinstance(policy, list | tuple):
        raise InputError("one policy belongs here, and this is a list of them. Name one.")
    if isinstance(policy, str | os.PathLike):
        name = os.fspath(policy)
        if name.startswith(PRETRAINED):
            path = _pretrained(name.removeprefix(PRETRAINED))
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
    kind = PredictorPolicy if has_predict(code) else FunctionPolicy
    own = [getattr(code, each, None) for each in ("observation_space", "action_space")]
    if kind is PredictorPolicy and all(isinstance(space, Space) for space in own):
        return kind(code, name, *cast(tuple[Space, Space], own), assumptions)
    if source is None:
        raise InputError(f"{name} is Python code, and names no environment. Pass one with --env.")
    with make_envs(source, 1) as envs:
        return kind(code, name, envs.observation_space, envs.action_space, assumptions)


def source_for(stored: EnvSource | None, asked: EnvSource | None, chosen: Table) -> EnvSource:
    """Merge the policy file's environment with the user's. Only the user may name code."""
    if stored is None:
        if asked is None:
            raise InputError("the policy's file names no environment. Pass one with --env.")
        return asked
    source, missing = asked or stored, []
    if asked is None and stored.given is None and ":" in stored.name:
        missing.append(f"--env {shlex.quote(stored.name)}")
    elif asked is None and is_task_file(stored.name):
        if not task_path(stored.name).exists():
            raise InputError(
                f"the policy's task file, {stored.name}, is gone. Give its new place with --env."
            )
        if stored.task_file and stored.task_file.code:
            missing.append(f"--env {shlex.quote(stored.name)}")
    if "env_wrappers" in chosen:
        source = replace(source, wrappers=tuple(chosen["env_wrappers"]))
    elif all(map(wrappers.is_harmless, stored.wrappers)):
        source = replace(source, wrappers=stored.wrappers)
    else:
        toml = inline_toml(list(stored.wrappers))
        missing.append("--set " + shlex.quote(f"env_wrappers={toml}"))
    for key, name in stored.code_arguments.items():
        if key not in chosen.get("env_kwargs", {}):
            missing.append("--set " + shlex.quote(f"env_kwargs.{key}={name}"))
    if missing:
        raise InputError(
            "the policy was trained with code, which distill imports only if you name it. "
            f"If you trust it, pass: {' '.join(missing)}"
        )
    kwargs = chosen.get("env_kwargs", {})
    _refuse_withheld(stored, source, chosen)
    if _is_same_env(stored, source):
        kwargs, source = stored.kwargs | kwargs, replace(source, randomize=stored.randomize)
    elif left_out := stored.kwargs.keys() - kwargs.keys():
        log.warning(
            "the policy was trained on %s with %s, which %s is not given. See env_kwargs.",
            stored.name,
            ", ".join(sorted(left_out)),
            source.name,
        )
    source = replace(source, kwargs=kwargs, trained_on=None).randomized(chosen)
    then, now = stored.trained_on, source.task_identity
    if then and now and (keys := changes(then, now, chosen.get("env_kwargs", ()))):
        log.warning(
            "%s differs from the task that the policy was trained on: %s.", source.name, keys
        )
    return source


def _is_same_env(stored: EnvSource, source: EnvSource) -> bool:
    """Whether `source` names the policy's own environment, perhaps in a new place."""
    then, now = (user_code.absolute_name(each.name) for each in (stored, source))
    if then == now:
        return True
    if is_task_file(now):
        return bool(stored.trained_on) and not task_path(stored.name).exists()
    return is_missing(then) and is_same_or_moved(then, now)


def _refuse_withheld(stored: EnvSource, source: EnvSource, chosen: Table) -> None:
    """An exported file names its environment's arguments, and does not hold their values."""
    given = chosen.get("env_kwargs", {})
    withheld = [key for key, value in stored.kwargs.items() if is_withheld(value)]
    flags = [f"env_kwargs.{key}=VALUE" for key in withheld if key not in given]
    if not _is_same_env(stored, source):  # another environment is given none of those arguments
        flags = []
    if is_withheld(source.wrappers):
        flags.append(f"env_wrappers={inline_toml(list(source.wrappers))}")
    if flags:
        raise InputError(
            "the policy's environment had arguments, whose values an exported file does not hold. "
            f"Give them: {' '.join(f'--set {shlex.quote(flag)}' for flag in flags)}"
        )


def absolute_name(name: str) -> str:
    """`name` with any path in it made absolute, so that it holds in any working directory."""
    path = Path(name).expanduser()
    is_path = name and (path.exists() or Path(f"{path}.zip").exists())
    return str(path.resolve()) if is_path else user_code.absolute_name(name)


def inline_toml(value: Any) -> str:
    """`value` as TOML on one line, which tomli_w does not do for lists and tables."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {inline_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline_toml, value)) + "]"
    return tomli_w.dumps({"v": "" if value is None else value}).removeprefix("v = ").strip()


def _pretrained(env: str) -> Path:
    teachers = pretrained_teachers()
    if env not in teachers:
        raise InputError(
            f"there is no pretrained teacher for {env!r}.{did_you_mean(env, teachers)} "
            f"There are: {', '.join(teachers)}."
        )
    return teachers[env].policy_path

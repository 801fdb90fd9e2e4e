"""The environment that a policy runs in: the one that its file names, as the user changes it."""

import logging
import os
import shlex
from collections.abc import Mapping
from dataclasses import replace

from distill import user_code
from distill.case_names import with_case_name
from distill.envs import wrappers
from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError
from distill.problem.arguments import Environments, as_list, for_each
from distill.robots.identity import changes
from distill.runs.moves import FROM_PYTHON, is_same_or_moved
from distill.settings.schema import Table
from distill.settings.task_files import absolute_task, is_task_file, task_path
from distill.settings.values import inline_toml
from distill.sharing import is_withheld
from distill.stored_paths import is_missing

log = logging.getLogger(__name__)


def envs_for(env: Environments, own: Mapping[str, str]) -> list[EnvLike | None]:
    """For each case, the --env that applies to it. `own` has each one's environment, or "".

    A single --env is for the cases that have no other, and for all if that leaves none.
    """
    given = as_list(env)
    if len(given) != 1 or len(own) == 1:
        return for_each(env, list(own), "--env")
    name = os.fspath(given[0]) if isinstance(given[0], str | os.PathLike) else FROM_PYTHON
    name = user_code.absolute_name(absolute_task(name))
    applies = [
        not each or is_same_or_moved(user_code.absolute_name(each), name) for each in own.values()
    ]
    return [given[0] if each or not any(applies) else None for each in applies]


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
    left_out = stored.kwargs.keys() - kwargs.keys()
    if _is_same_env(stored, source):
        kwargs, source = stored.kwargs | kwargs, replace(source, randomize=stored.randomize)
    elif left_out:
        log.warning(
            with_case_name(
                "the policy was trained on %s with %s, which %s is not given. See env_kwargs."
            ),
            stored.name,
            ", ".join(sorted(left_out)),
            source.name,
        )
    source = replace(source, kwargs=kwargs, trained_on=None).randomized(chosen)
    original, now = stored.trained_on, source.task_identity
    keys = changes(original, now, chosen.get("env_kwargs", ())) if original and now else ""
    if keys:
        log.warning(
            with_case_name("%s differs from the task that the policy was trained on: %s."),
            source.name,
            keys,
        )
    return source


def _is_same_env(stored: EnvSource, source: EnvSource) -> bool:
    """Whether `source` names the policy's own environment, perhaps in a new place."""
    original, now = (user_code.absolute_name(each.name) for each in (stored, source))
    if original == now:
        return True
    if is_task_file(now):
        return bool(stored.trained_on) and not task_path(stored.name).exists()
    return is_missing(original) and is_same_or_moved(original, now)


def _refuse_withheld(stored: EnvSource, source: EnvSource, chosen: Table) -> None:
    """An export or a recording names its environment's arguments, but lacks their values."""
    given = chosen.get("env_kwargs", {})
    withheld = [key for key, value in stored.kwargs.items() if is_withheld(value)]
    flags = [f"env_kwargs.{key}=VALUE" for key in withheld if key not in given]
    if not _is_same_env(stored, source):  # another environment is given none of those arguments
        flags = []
    if is_withheld(source.wrappers):
        flags.append(f"env_wrappers={inline_toml(list(source.wrappers))}")
    if flags:
        raise InputError(
            "the environment had arguments, whose values an export or a recording does not hold. "
            f"Give them: {' '.join(f'--set {shlex.quote(flag)}' for flag in flags)}"
        )

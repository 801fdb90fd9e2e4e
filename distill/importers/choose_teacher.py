"""Which teacher a student gets, and how its run records that."""

import logging
import os
from collections.abc import Callable, Collection

from distill import user_code
from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError
from distill.importers.load import PolicyLike, absolute_name, load_with_env, with_exact_sensors
from distill.policies.policy import Policy
from distill.runs.folder import Run
from distill.runs.places import PRETRAINED, finished_teachers, pretrained_teachers
from distill.settings.schema import StudentSettings, Table

log = logging.getLogger(__name__)

FROM_PYTHON = "<python>"


def choose_teacher(
    teacher: PolicyLike | None,
    env: EnvLike | None,
    chosen: Table,
    optional: Collection[str] = (),
    load: Callable[..., tuple[Policy, EnvSource]] = load_with_env,
) -> tuple[Policy, EnvSource, Table]:
    """The teacher, its environment, and the chosen settings with both written in.

    The keys of --assume that are `optional` may be meant for another teacher. `load` is as
    `load_with_env`; a new run passes one that settles the guesses.
    """
    why = ""
    if teacher is None and not (teacher := chosen.get("student.teacher", "")):
        teacher, why = _default_teacher(chosen.get("env") if env is None else env)
    if isinstance(teacher, str) and teacher == FROM_PYTHON:
        raise InputError("the teacher was a Python object. Pass it again as teacher=, from Python.")
    name = os.fspath(teacher) if isinstance(teacher, str | os.PathLike) else FROM_PYTHON
    log.info("Teacher: %s%s", name, why)
    normalizer = chosen.get("student.normalizer", "")
    policy, source = load(teacher, env, chosen, normalizer or None, optional)
    for assumption in policy.assumed:
        log.info("Assuming that %s.", assumption)
    recorded = {
        "student.teacher": absolute_name(name),
        "student.normalizer": absolute_name(normalizer),
        "assume": chosen.get("assume", {}) | policy.assumptions.settled,
    }
    return with_exact_sensors(policy), source, chosen | source.as_settings() | recorded


def _default_teacher(env: EnvLike | None) -> tuple[str, str]:
    """A teacher's name, and why it was chosen."""
    name = None if env is None else EnvSource.of(env).name
    for run in finished_teachers():
        if name is None or _trained_on(run) == user_code.absolute_name(name):
            return str(run.path), " (the newest in ./teachers)"
    name = name or StudentSettings().env
    if name not in pretrained_teachers():
        EnvSource.of(env or name).recipe()  # a misspelt id is the likelier cause
        raise InputError(
            f"there is no teacher for {name} in ./teachers, nor a pretrained one. Train one with "
            f"`distill train-teacher --env {name}`, or name one with --teacher."
        )
    return PRETRAINED + name, " (shipped with distill)"


def _trained_on(run: Run) -> str | None:
    try:
        return run.settings.env
    except InputError as error:
        log.warning("passing over %s: %s", run.path, error)
        return None

"""The teacher that a finished student is scored against."""

import os
import shlex
from collections.abc import Mapping

from distill import user_code
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.importers.choose_teacher import FROM_PYTHON
from distill.importers.load import PolicyLike, absolute_name, load_for, with_exact_sensors
from distill.policies.policy import Policy
from distill.runs.folder import CONFIG, TEACHER, Run
from distill.runs.moves import is_same_or_moved
from distill.runs.places import PRETRAINED
from distill.settings.schema import StudentSettings


def is_code(name: str) -> bool:
    return user_code.is_code_reference(name) and not name.startswith(PRETRAINED)


def named_teacher(
    run: Run | None, teacher: PolicyLike, source: EnvSource, assume: Mapping[str, str]
) -> Policy:
    """The teacher given by --teacher. If the run used it, the run's settings for it apply."""
    name = (
        absolute_name(os.fspath(teacher)) if isinstance(teacher, str | os.PathLike) else FROM_PYTHON
    )
    settings = run.settings if run and run.has(CONFIG) else None
    normalizer = None
    if isinstance(settings, StudentSettings) and is_same_or_moved(settings.student.teacher, name):
        normalizer = settings.student.normalizer if name != FROM_PYTHON else None
        assume = {**settings.assume, **assume}
    return with_exact_sensors(load_for(teacher, source, normalizer or None, assume))


def has_teacher(run: Run) -> bool:
    """Whether the run is a student's."""
    return run.has(TEACHER) or isinstance(run.settings, StudentSettings)


def recorded_teacher(run: Run, source: EnvSource, assume: Mapping[str, str]) -> Policy:
    """A student's run's copy of its teacher, or else the file that it names.

    The run may be someone else's, so no code that its settings name is imported.
    """
    if run.has(TEACHER):
        return with_exact_sensors(load_for(run.path / TEACHER, source, assume=assume))
    settings = run.settings
    assert isinstance(settings, StudentSettings)
    if not (name := settings.student.teacher):
        raise InputError("the run learnt from a data set. Name its teacher with --teacher POLICY.")
    if name == FROM_PYTHON:
        raise InputError(
            "the run's teacher was a Python object. Pass it again as teacher=, or name it with "
            "--teacher file.py:function."
        )
    if is_code(name):
        raise InputError(
            "the run's teacher is code, which distill imports only if you name it. "
            f"If you trust it, pass: --teacher {shlex.quote(name)}"
        )
    try:
        normalizer = settings.student.normalizer or None
        return with_exact_sensors(load_for(name, source, normalizer, {**settings.assume, **assume}))
    except InputError as error:
        raise InputError(
            f"the run's teacher does not open: {error} If it has moved, pass --teacher POLICY."
        ) from None

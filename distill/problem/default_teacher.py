"""The teacher that a student gets if the user names none."""

import logging
import shlex

from distill import user_code
from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError
from distill.runs.folder import CONFIG, SUMMARY, Run
from distill.runs.places import (
    PRETRAINED,
    TEACHERS,
    finished_teachers,
    pretrained_teachers,
    unfinished_teachers,
)
from distill.settings.schema import StudentSettings

log = logging.getLogger(__name__)


def default_teacher(env: EnvLike | None) -> tuple[str, str]:
    """A teacher's name, and why it was chosen."""
    name = None if env is None else EnvSource.of(env).name
    finished = next((run for run in finished_teachers() if _teaches(run, name)), None)
    unfinished = next((run for run in unfinished_teachers() if _teaches(run, name)), None)
    if finished is not None:
        if unfinished is not None and _is_newer(unfinished, finished):
            log.warning("%s is unfinished, so %s teaches.", unfinished.path, finished.path)
        return str(finished.path), " (the newest that was trained from this folder)"
    if unfinished is not None:
        folder = shlex.quote(str(unfinished.path))
        raise InputError(
            f"your teacher {unfinished.path} is unfinished. Wait for it, or finish it with "
            f"`distill resume {folder}`, or take it as it is with --teacher {folder}"
        )
    name = name or StudentSettings().env
    if name not in pretrained_teachers():
        EnvSource.of(env or name).recipe()  # a misspelt id is the likelier cause
        raise InputError(
            f"there is no teacher for {name} in ./teachers, nor a pretrained one. Train one with "
            f"`distill train-teacher --env {shlex.quote(name)}`, or name one with --teacher."
        )
    return PRETRAINED + name, " (shipped with distill)"


def _teaches(run: Run, env: str | None) -> bool:
    """Whether the run holds a teacher, and for that environment if one is named."""
    try:
        settings = run.settings
    except InputError as error:
        log.warning("passing over %s: %s", run.path, error)
        return False
    # The folder of a teacher that lay elsewhere may since have been used for a student.
    if isinstance(settings, StudentSettings) and run.path.parent != TEACHERS:
        return False
    return env is None or settings.env == user_code.absolute_name(env)


def _is_newer(one: Run, other: Run) -> bool:
    return (one.path / CONFIG).stat().st_mtime_ns > (other.path / SUMMARY).stat().st_mtime_ns

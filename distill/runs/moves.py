"""Following the files that a run's settings name, when those have moved."""

import filecmp
import logging
import os
from pathlib import Path
from typing import Any

from distill import user_code
from distill.runs.folder import Run
from distill.settings.schema import Table

log = logging.getLogger(__name__)

# The settings that may hold a path, alone or as file.py:name.
PATHS = (
    *("env", "env_kwargs", "env_wrappers", "student.teacher", "student.normalizer"),
    *("algo", "dataset.file", "demos", "start.policy", "start.discriminator"),
    *("teachers", "held_out"),
)
PYTHON_OBJECT = "<python"  # how the name of an environment or teacher that was an object begins


def has_moved(then: Any, now: Any) -> bool:
    """Whether two values of a setting can name the same things, in other places."""
    if then == now:
        return True
    if isinstance(then, list) and isinstance(now, list):
        return len(then) == len(now) and all(map(has_moved, then, now))
    if isinstance(then, dict) and isinstance(now, dict):
        return then.keys() == now.keys() and all(has_moved(then[key], now[key]) for key in then)
    if not (isinstance(then, str) and isinstance(now, str)):
        return False
    if then.startswith(PYTHON_OBJECT) or now.startswith(PYTHON_OBJECT):
        return True  # such a name says nothing, so `resume` compares the object itself
    if then.rpartition(":")[2] == now.rpartition(":")[2] and ":" not in then:
        return True  # a registered id, now with the module that registers it
    (old, old_name), (new, new_name) = _split(then), _split(now)
    if not (old.is_absolute() and new.exists() and old_name == new_name):
        return False
    return not old.exists() or (old.is_file() and new.is_file() and filecmp.cmp(old, new, False))


def moved_with(run: Run, was_at: str, chosen: Table) -> Table:
    """The settings' paths, with each missing one updated if its file moved along with the run."""

    def follow(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: follow(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [follow(item) for item in value]
        if not isinstance(value, str):
            return value
        old, name = _split(value)
        if not old.is_absolute() or os.path.exists(old):  # noqa: PTH110  (never raises)
            return value
        new = os.path.normpath(run.path.resolve() / os.path.relpath(old, was_at))
        if not os.path.exists(new):  # noqa: PTH110
            return value
        log.info("%s has moved with the run, to %s.", old, new)
        return new + name

    return {key: follow(chosen[key]) for key in PATHS if key in chosen}


def is_missing(value: str) -> bool:
    path = _split(value)[0]
    return path.is_absolute() and not path.exists()


def _split(value: str) -> tuple[Path, str]:
    """The path in a setting's value; and for file.py:name, the colon and the name."""
    place, colon, name = value.rpartition(":")
    is_code = user_code.is_code_reference(value) and place.endswith(".py")
    return (Path(place), colon + name) if is_code else (Path(value), "")

"""Following the files that a run's settings name, when those have moved."""

import filecmp
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from distill import user_code
from distill.arrays import Tree
from distill.trees import map_texts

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


def moved_with(tree: Tree, folder: Path, was_at: Callable[[], object]) -> Tree:
    """A tree from a run in `folder`, with each missing path updated if it moved with the run.

    Formats 1 and 2 hold absolute paths. `was_at` gives the run's folder at that time, if known.
    """
    earlier_folder = cache(was_at)

    def follow(value: str) -> str:
        old, name = _split(value)
        if not is_missing(value) or not isinstance(start := earlier_folder(), str) or not start:
            return value
        new = os.path.normpath(folder.resolve() / os.path.relpath(old, start))
        return new + name if os.path.exists(new) else value  # noqa: PTH110  (never raises)

    return dict(map_texts(tree, follow))


def is_missing(value: str) -> bool:
    path = _split(value)[0]
    return path.is_absolute() and not os.path.exists(path)  # noqa: PTH110  (never raises)


def _split(value: str) -> tuple[Path, str]:
    """The path in a setting's value; and for file.py:name, the colon and the name."""
    file = user_code.file_of(value)
    return Path(file), value.removeprefix(file)

"""Following the files that a run's settings name, when those have moved."""

import filecmp
from pathlib import Path
from typing import Any

from distill import user_code

# The settings that may hold a path, alone or as file.py:name.
PATHS = (
    *("env", "env_kwargs", "env_wrappers", "student.teacher", "student.normalizer"),
    *("algo", "dataset.file", "demos", "start.policy", "start.discriminator"),
    *("teachers", "held_out"),
)
FROM_PYTHON = "<python>"  # what a run records for a teacher that was a Python object
PYTHON_OBJECT = "<python"  # how the name of an environment or teacher that was an object begins


def is_same_or_moved(original: Any, now: Any) -> bool:
    """Whether two values of a setting can name the same things, though perhaps in other places."""
    if original == now:
        return True
    if isinstance(original, list) and isinstance(now, list):
        return len(original) == len(now) and all(map(is_same_or_moved, original, now))
    if isinstance(original, dict) and isinstance(now, dict):
        return original.keys() == now.keys() and all(
            is_same_or_moved(original[key], now[key]) for key in original
        )
    if not (isinstance(original, str) and isinstance(now, str)):
        return False
    if original.startswith(PYTHON_OBJECT) or now.startswith(PYTHON_OBJECT):
        return True  # such a name says nothing, so `resume` compares the object itself
    if original.rpartition(":")[2] == now.rpartition(":")[2] and ":" not in original:
        return True  # a registered id, now with the module that registers it
    (old, old_name), (new, new_name) = _split(original), _split(now)
    if not (old.is_absolute() and new.exists() and old_name == new_name):
        return False
    return not old.exists() or (old.is_file() and new.is_file() and filecmp.cmp(old, new, False))


def _split(value: str) -> tuple[Path, str]:
    """The path in a setting's value; and for file.py:name, the colon and the name."""
    file = user_code.file_of(value)
    return Path(file), value.removeprefix(file)

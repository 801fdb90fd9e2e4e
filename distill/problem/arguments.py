"""--teacher and --env, which take one value or several. A pattern stands for its files."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from distill import user_code
from distill.envs.source import EnvLike
from distill.errors import InputError
from distill.importers.load import PolicyLike

Teachers = PolicyLike | Sequence[PolicyLike] | None
Environments = EnvLike | Sequence[EnvLike] | None


def as_list(given: Any) -> list[Any]:
    if not isinstance(given, list | tuple):
        return [] if given is None else [given]
    if not given:
        raise InputError("a list of teachers or environments is empty. Name at least one.")
    return list(given)


def expanded(teachers: Any) -> list[Any]:
    """One teacher or a list of them, as a list in which each pattern has become its files."""
    found = []
    for each in as_list(teachers):
        name = os.path.expanduser(each) if isinstance(each, str | os.PathLike) else ""  # noqa: PTH111
        if not re.search(r"[*?[]", name) or _names_a_file(name):
            found.append(each)
            continue
        matches = sorted(_matches(name), key=_in_natural_order)
        if not matches:
            raise InputError(f"no file or folder matches the pattern {name}. Check its folder.")
        found += matches
    return found


def _names_a_file(name: str) -> bool:
    """A folder's name may hold brackets too. An SB3 model may be named without its .zip."""
    files = (name, f"{name}.zip", user_code.file_of(name))
    return any(map(os.path.exists, files))  # which never raises


def for_each(given: Any, names: Sequence[str], flag: str) -> list[Any]:
    """For each case, what was given for it, or None."""
    values = as_list(given)
    if len(values) not in (0, len(names)):
        wanted = f"one for each of {', '.join(names)}, in that order" if names[0] else "one"
        times = "once" if len(values) == 1 else f"{len(values)} times"
        raise InputError(f"{flag} is given {times}. Name {wanted}.")
    return values or [None] * len(names)


def _matches(pattern: str) -> list[str]:
    """The folders with which the pattern begins are taken literally, as far as they exist."""
    folder = next((each for each in Path(pattern).parents if os.path.isdir(each)), Path())  # noqa: PTH112
    rest = str(Path(pattern).relative_to(folder))
    return [str(folder / name) for name in glob.glob(rest, root_dir=folder)]  # noqa: PTH207


def _in_natural_order(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]

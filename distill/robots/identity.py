"""What a run keeps of its task file, to notice later that the file or its model has changed."""

import re
from collections.abc import Collection
from typing import Any

import msgspec

from distill.arrays import Tree
from distill.errors import listed
from distill.robots.mjcf import checksums
from distill.robots.schema import TaskFile, TermTable


def identity_of(keys: TaskFile, model: Any) -> Tree:
    """Its values by dotted key, as JSON holds them. The model's checksums stand for its path."""
    return _flattened(keys) | checksums(model)


def changes(original: Tree, now: Tree, apart_from: Collection[str] = ()) -> str:
    """The keys in which two identities of task files differ, apart from some keys or tables."""
    original, now = _with_defaults(original), _with_defaults(now)
    differing = (key for key in original | now if original.get(key) != now.get(key))
    keys = [key[:60] for key in differing if not {key, re.split(r"[.[]", key)[0]} & {*apart_from}]
    return listed(keys, 8)


def _flattened(keys: TaskFile) -> Tree:
    flat: Tree = {}
    for name, value in msgspec.json.decode(msgspec.json.encode(keys)).items():
        if isinstance(value, dict | list) and name != "feet":
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            flat |= {f"{name}[{k}]" if isinstance(k, int) else f"{name}.{k}": v for k, v in pairs}
        elif name not in ("model", "timestep"):
            flat[name] = value
    return flat


def _with_defaults(identity: Tree) -> Tree:
    """A key that it lacks, such as one that is newer than the run, has its default."""
    defaults = _flattened(TaskFile("", 1, 1, [TermTable("")]))
    term = defaults.pop("observation[0]")
    terms = {key: term | value for key, value in identity.items() if isinstance(value, dict)}
    return defaults | identity | terms

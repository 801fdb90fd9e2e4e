"""What a run keeps of its task file, to notice later that the file or its model has changed."""

import re
from collections.abc import Collection
from typing import Any

import msgspec

from distill.arrays import Tree
from distill.errors import listed
from distill.robots.mjcf import checksums
from distill.robots.schema import TaskFile


def identity_of(keys: TaskFile, model: Any) -> Tree:
    """Its values by dotted key, as JSON holds them. The model's checksums stand for its path."""
    flat: Tree = {}
    for name, value in msgspec.json.decode(msgspec.json.encode(keys)).items():
        if isinstance(value, dict | list) and name != "feet":
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            flat |= {f"{name}[{k}]" if isinstance(k, int) else f"{name}.{k}": v for k, v in pairs}
        elif name not in ("model", "timestep"):
            flat[name] = value
    return flat | checksums(model)


def changes(original: Tree, now: Tree, apart_from: Collection[str] = ()) -> str:
    """The keys in which two identities of task files differ, apart from some keys or tables."""
    differing = (key for key in original | now if original.get(key) != now.get(key))
    keys = [key[:60] for key in differing if not {key, re.split(r"[.[]", key)[0]} & {*apart_from}]
    return listed(keys, 8)

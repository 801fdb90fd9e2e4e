"""Matching columns such as observations/goal with the members of a Dict or Tuple space."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from distill.datasets.lerobot import key_in_environment
from distill.datasets.logs import in_natural_order
from distill.datasets.roles import OBSERVATIONS, plain_name
from distill.envs.spaces import subspaces


class Member(NamedTuple):
    """A space that holds no other, and the columns that hold its values."""

    space: Space
    columns: list[str]


def key_of(name: str) -> str:
    """A nested observation's name without its first word: `goal` of observations/goal."""
    first, *rest = re.split(r"[./]", name, maxsplit=1)
    key = rest[0] if rest and first.lower() in OBSERVATIONS else name
    return re.sub(r"(?<![^/])_index_(?=\d)", "", key)  # how Minari's HDF5 numbers a tuple's members


def members_in(space: Space, names: Iterable[str], as_stored: bool = False) -> list[Member] | None:
    """Each member's columns, in the order of a flat observation; None if one has none.

    A member is one column, or one for each number: goal.0, goal.1. With `as_stored`, a Dict's are
    in its own order, as Gymnasium flattens it.
    """
    if not isinstance(space, Dict | Tuple):
        return None
    whole: dict[str, list[str]] = {}
    numbered: dict[str, list[str]] = {}
    for name in sorted(names, key=in_natural_order):
        key = plain_name(key_of(name)).strip("_")
        whole.setdefault(key, [name])
        whole.setdefault(key_in_environment(key), [name])
        stem = re.fullmatch(r"(.+)_\d+", key)
        if stem:
            numbered.setdefault(stem[1], []).append(name)
    members = []
    for path, member in _leaves(space, "", as_stored):
        key = plain_name(path).strip("_")
        if key not in whole and key not in numbered:
            return None
        members.append(Member(member, whole.get(key) or numbered[key]))
    used = [name for member in members for name in member.columns]
    # Columns obs.0, obs.1, … that outnumber a Tuple's members are its flat elements.
    is_flat = any(key.isdecimal() and found[0] not in used for key, found in whole.items())
    return None if is_flat or len(set(used)) < len(used) else members


def _leaves(space: Space, path: str, as_stored: bool) -> Iterator[tuple[str, Space]]:
    if not isinstance(space, Dict | Tuple):
        yield path, space
        return
    pairs = space.spaces.items() if as_stored and isinstance(space, Dict) else subspaces(space)
    for key, member in pairs:
        yield from _leaves(member, f"{path}/{key}", as_stored)

"""Which of a log's named arrays are observations, actions, episode boundaries and values."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gymnasium import Space

from distill.datasets import hdf5, roles
from distill.datasets.logs import Kind, Log, in_natural_order
from distill.datasets.nesting import members_in
from distill.errors import InputError, did_you_mean, listed


@dataclass(frozen=True)
class Selection:
    observations: list[str]
    actions: list[str]
    optional: dict[str, str]  # the file's name for each of those in roles.OPTIONAL that it has

    @property
    def names(self) -> list[str]:
        return [*self.observations, *self.actions, *self.optional.values()]


def select(log: Log, kinds: Mapping[str, Kind], asked: str, env_space: Space | None) -> Selection:
    """By their names alone. `asked` is dataset.observations. What is not found is left empty."""
    plain = {roles.plain_name(name): name for name in kinds if kinds[name] != Kind.OTHER}
    optional = {name: plain[name] for name in roles.OPTIONAL if name in plain}
    if log.has_episodes_as_parts:
        optional = {}
    actions = [name for name in _under(roles.ACTIONS, kinds) if kinds[name] != Kind.OTHER]
    observations = _observations(log, kinds, asked, env_space)
    return Selection(observations, actions, roles.without_redundant(optional))


def named_in(asked: str, names: Collection[str], path: Path) -> list[str]:
    """The columns that dataset.observations names, each by itself or by the group that holds it."""
    found: list[str] = []
    for word in filter(None, map(str.strip, asked.split(","))):
        pattern = re.compile(rf"{re.escape(word)}([./\[].*|_\d+)?", re.IGNORECASE)
        matches = sorted(filter(pattern.fullmatch, names), key=in_natural_order)
        if not matches:
            raise InputError(
                f"dataset.observations names {word}, which {path} does not have."
                f"{did_you_mean(word, names)} It has {listed(list(names), 12) or 'no header'}."
            )
        found += matches
    return list(dict.fromkeys(found))


def labelled(name: str, kind: Kind) -> str:
    return name if kind == Kind.NUMBERS else f"{name} ({kind})"


def _observations(
    log: Log, kinds: Mapping[str, Kind], asked: str, env_space: Space | None
) -> list[str]:
    names = named_in(asked, kinds, log.path) or _under(roles.OBSERVATIONS, kinds)
    for name in names:
        if kinds[name] == Kind.ELSEWHERE:
            raise hdf5.kept_elsewhere(str(log.path), name)
    usable = [name for name in names if kinds[name] in (Kind.NUMBERS, Kind.PICTURES)]
    if names and (not usable or (asked and usable != names)):
        others = [labelled(name, kinds[name]) for name in names if name not in usable]
        raise InputError(
            f"{log.path} has observations that distill does not read: {listed(others, 6)}. Save "
            "them as numbers or pictures, or name others with --set dataset.observations=NAME,NAME."
        )
    if asked:
        return usable
    for space in (env_space, log.observation_space):
        members = None if space is None else members_in(space, usable)
        if members is not None:
            return [name for member in members for name in member.columns]
    # A robot's cameras are far larger than its state, so they are read only if something asks.
    return [name for name in usable if kinds[name] == Kind.NUMBERS] or usable


def _under(words: Sequence[str], names: Collection[str]) -> list[str]:
    """The array that is named by the first of the words to name any, or else those in its group."""
    for pattern in ("{}", r"{}[./\[].+"):
        for word in words:
            found = [name for name in names if re.fullmatch(pattern.format(word), name.lower())]
            if found:
                return sorted(found, key=in_natural_order)
    return []

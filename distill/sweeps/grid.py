"""The combinations of settings that a sweep trains, and the names of their runs."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from distill.errors import InputError
from distill.settings.schema import Table
from distill.settings.values import toml_value
from distill.user_code import named, short_name

MOST_RUNS = 1024
_LONGEST_WORD = 40  # of a value, in a run's name
_ITEM = re.compile(r"(?:\[[^]]*]|\{[^}]*}|[^,])+")  # of a list, in which words need no quotes


@dataclass(frozen=True)
class Grid:
    values: dict[str, list[Any]]  # by dotted key. The last key varies fastest.

    @classmethod
    def of(
        cls, flags: Table, sweep: Mapping[str, Any] | None, *others: Mapping[str, Any] | None
    ) -> "Grid":
        """`flags` are by dotted key, and may hold lists. `others` are the user's other settings."""
        fixed = {
            key
            for table in (flags, *others)
            for key, value in (table or {}).items()
            if value is not None
        }
        in_flags = {
            "student.kl": _listed(flags.get("student.kl")),
            "policy.hidden": _sizes(flags.get("policy.hidden")),
        }
        seeds = {"seed": _listed(flags.get("seed"))}
        values = {key: each for key, each in in_flags.items() if each is not None}
        for key, given in (sweep or {}).items():
            if key in fixed:
                raise InputError(f"--sweep varies {key}, which is also set. Leave one of them out.")
            values[key] = _swept(key, given)
        values |= {key: each for key, each in seeds.items() if each is not None}
        count = math.prod(map(len, values.values()))
        if not 0 < count <= MOST_RUNS:
            raise InputError(f"this sweep has {count:,} runs, and the limit is 1 to {MOST_RUNS:,}.")
        return cls({key: list(map(named, each)) for key, each in values.items()})

    def combinations(self) -> dict[str, Table]:
        """The settings that differ, by the name of each run."""
        short = [key.rpartition(".")[2] for key in self.values]
        keys = [
            key if short.count(word) > 1 else word
            for key, word in zip(self.values, short, strict=True)
        ]
        choices = [zip(_words(each), each, strict=True) for each in self.values.values()]
        found = {}
        for combination in product(*choices):
            words, values = zip(*combination, strict=True)
            name = "_".join(f"{_safe(key)}={word}" for key, word in zip(keys, words, strict=True))
            found[name] = dict(zip(self.values, values, strict=True))
        return found


def _listed(value: Any) -> list[Any] | None:
    """None for a single value."""
    if isinstance(value, str):
        return [each.strip() for each in value.split(",")] if "," in value else None
    return list(value) if isinstance(value, Iterable) else None


def _sizes(hidden: Any) -> list[Any] | None:
    """A list of numbers is one network. A list of lists, or of texts, is several."""
    if isinstance(hidden, str) or not isinstance(hidden, Iterable):
        return None
    sizes = list(hidden)
    return sizes if any(isinstance(each, Iterable) for each in sizes) else None


def _swept(key: str, given: Any) -> list[Any]:
    if not isinstance(given, str):
        if isinstance(given, Iterable) and not isinstance(given, Mapping):
            return list(given)
    elif given.startswith("[") and given.endswith("]"):
        parsed = toml_value(given)
        if isinstance(parsed, list):
            return parsed
        return [toml_value(each.strip()) for each in _ITEM.findall(given[1:-1]) if each.strip()]
    raise InputError(f"--sweep takes a list, as in 'optim.lr=[1e-3, 3e-3]', not {key}={given}.")


def _words(values: list[Any]) -> list[str]:
    """Distinct, also where a file system ignores case."""
    words = [_word(each)[-_LONGEST_WORD:] for each in values]
    if len({word.lower() for word in words}) == len(words):
        return words
    return [f"{word}-{number}" for number, word in enumerate(words, 1)]


def _word(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "x".join(map(_word, value)) or "0"
    if isinstance(value, float):
        return f"{value:g}"
    text = Path(value).name if isinstance(value, str | os.PathLike) else str(value)
    return _safe(short_name(text).replace(",", "x")) or "none"


def _safe(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text.replace(" ", "")).rstrip("-")

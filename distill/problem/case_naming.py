"""Names for the cases of a run with several teachers."""

import os
import re
from itertools import chain, count
from pathlib import Path

from distill.errors import InputError
from distill.names import as_macro
from distill.settings.cases import entry_settings
from distill.settings.schema import Table


def case_names(entries: list[Table]) -> list[str]:
    """Each entry's own name; or else its teacher's, or the folder in which its path differs."""
    paths = [_parts(each) for each in entries]
    names: dict[str, str] = {}
    for entry, parts in zip(entries, paths, strict=True):
        alike = [each for each in paths if each[-1] == parts[-1] and each != parts]
        unique = (p for i, p in enumerate(parts[::-1], 1) if any(o[-i:][0] != p for o in alike))
        word = re.sub(r"[^A-Za-z0-9_.-]+", "_", next(unique, parts[-1]))[-56:].strip("_.-")
        name = entry.get("name", word or "case")
        entry_settings({"name": name})
        numbered = chain([name], (f"{name}-{n}" for n in count(2)))
        free = next(each for each in numbered if as_macro(each) not in names)
        if "name" in entry and free != name:
            raise InputError(f"two cases are named {name}, or nearly so. Rename one.")
        names[as_macro(free)] = free
    return list(names.values())


def _parts(entry: Table) -> tuple[str, ...]:
    named = entry.get("teacher") or entry.get("env") or "held-out"
    if not isinstance(named, str | os.PathLike):
        return (getattr(named, "__name__", type(named).__name__),)
    *folders, last = Path(os.fspath(named).replace(":", "/")).parts or ("",)
    return (*folders, re.sub(r"\.[A-Za-z]\w*$", "", last))

"""The entries of `teachers` and `held_out`. Each is a case: a teacher with its environment."""

import re
from collections.abc import Iterable

from distill.errors import InputError, did_you_mean
from distill.settings.resolve import chosen_settings
from distill.settings.schema import CASE_NAME, StudentSettings, Table

# An entry's keys, and the settings of a run with one teacher that they stand for.
_KEYS = {"teacher": "student.teacher", "normalizer": "student.normalizer"}
_KEYS |= {key: key for key in ("env", "env_kwargs", "env_wrappers", "randomize", "assume")}
_LABELS = ("name", "case")


def entry_settings(entry: Table) -> Table:
    """What an entry chooses, checked, by the dotted keys of a run with one teacher."""
    for key, value in entry.items():
        known = (*_LABELS, *_KEYS)
        if key not in known:
            raise InputError(
                f"an entry of teachers or held_out has the key {key}.{did_you_mean(key, known)} "
                f"Its keys are {', '.join(known)}."
            )
        if key in _LABELS and not (isinstance(value, str) and re.fullmatch(CASE_NAME, value)):
            raise InputError(
                f"a teacher's {key} cannot be {value!r}. Use up to 64 ASCII letters, digits, "
                "dots, dashes and underscores, and begin with a letter or a digit."
            )
    given = {_KEYS[key]: value for key, value in entry.items() if key in _KEYS}
    return chosen_settings(StudentSettings, None, given)


def recorded_tables(entries: Iterable[str | Table]) -> dict[str, Table]:
    """A run's own entries, by name."""
    found: dict[str, Table] = {}
    for entry in entries:
        if isinstance(entry, str) or not (entry_settings(entry).get("env") and "name" in entry):
            raise InputError(
                f"a run's teachers and held_out cannot be changed, and {entry!r} is not one of the "
                "entries that it recorded. Change it back, or start a new run."
            )
        found[entry["name"]] = entry
    return found

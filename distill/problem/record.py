"""How a run records its cases: in its settings, and in a folder for each.

Only this module knows that a run with one unnamed teacher is laid out more simply than a list.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from distill.policies.policy import Policy
from distill.problem.entry import Entry, env_settings_in
from distill.runs.folder import CASES, CONFIG, EARLIER_POLICIES, KEPT, POLICY, TEACHER, Run
from distill.settings.cases import entry_settings, recorded_tables
from distill.settings.schema import Table


def entries_as_settings(entries: Sequence[Entry]) -> Table:
    """The settings that record these entries, whose environments are written out."""
    first = entries[0]
    if not first.name:
        return {
            "env": first.env or "",
            **first.env_settings,
            "student.teacher": first.teacher_name,
            "student.normalizer": first.normalizer,
            "assume": dict(first.assume),
            "teachers": (),
        }
    return {
        "env": first.env,  # which chooses the preset
        "student.teacher": "",
        "teachers": tuple(_as_table(each) for each in entries if not each.is_held_out),
        "held_out": tuple(_as_table(each) for each in entries if each.is_held_out),
    }


def recorded_entries(settings: Table) -> list[Entry]:
    """From a run's settings by dotted key. A teacher's own run has one entry, with no teacher."""
    if not settings.get("teachers"):
        return [entry_of("", settings)]
    entries = []
    for key in ("teachers", "held_out"):
        for name, table in recorded_tables(settings[key]).items():
            entry = entry_of(name, entry_settings(table))
            entries.append(
                replace(
                    entry,
                    shared_assume=settings.get("assume", {}),
                    is_held_out=key == "held_out",
                    given_case=table.get("case", ""),
                )
            )
    return entries


def entry_of(name: str, settings: Table) -> Entry:
    """The entry that the settings of a run with one teacher describe."""
    teacher = settings.get("student.teacher", "")
    return Entry(
        name,
        teacher or None,
        teacher,
        settings.get("student.normalizer", ""),
        settings.get("assume", {}),
        env=settings.get("env") or None,
        env_settings=env_settings_in(settings),
    )


def case_folder(name: str) -> Path:
    """Where, inside a run, a case's copy of its teacher and its baseline lie."""
    return Path(CASES, name) if name else Path()


def run_of(policy: Policy) -> Run | None:
    """The run whose final policy, earlier policy or kept checkpoint `policy` was read from."""
    if not policy.files:
        return None
    path = Path(policy.files[0]).absolute()
    if path.parent.name == KEPT:
        run = Run(path.parent.parent)
    elif path.name == POLICY or path.match(EARLIER_POLICIES):
        run = Run(path.parent)
    else:
        return None
    return run if run.has(CONFIG) or run.has(TEACHER) else None


def _as_table(entry: Entry) -> Table:
    settings = entry.env_settings
    table = {
        "name": entry.name,
        "teacher": entry.teacher_name,
        "normalizer": entry.normalizer,
        "env": entry.env,
        "env_kwargs": settings["env_kwargs"],
        "env_wrappers": settings["env_wrappers"],
        "randomize": {key: settings[f"randomize.{key}"] for key in ("mass", "friction")},
        "assume": dict(entry.assume),
        "case": entry.given_case,
    }
    # Empty arguments and wrappers stay, or the teacher's own would be taken in their place.
    return {key: value for key, value in table.items() if value or key in settings}

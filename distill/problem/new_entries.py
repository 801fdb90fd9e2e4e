"""The entries of a new run, from --teacher, --env and a config's lists of teachers."""

from dataclasses import replace
from typing import Any

from distill.case_names import naming_case
from distill.envs.source import EnvLike
from distill.errors import InputError
from distill.importers.load import preview
from distill.problem.arguments import Environments, Teachers, as_list, expanded, for_each
from distill.problem.case_naming import case_names
from distill.problem.entry import Entry, env_settings_in, name_of_teacher
from distill.problem.environments import envs_for
from distill.problem.record import entry_of
from distill.runs.moves import is_same_or_moved
from distill.settings.cases import entry_settings
from distill.settings.schema import MAX_TEACHERS, Table


def new_entries(teacher: Teachers, env: Environments, chosen: Table) -> list[Entry]:
    """One without a name, unless there are several or the user wrote a table for it."""
    if teacher is None and chosen.get("teachers") and chosen.get("student.teacher"):
        raise InputError("student.teacher and teachers are both set. Put that one among those.")
    named = chosen.get("teachers") or chosen.get("student.teacher") or None
    tables = _tables(named if teacher is None else teacher)
    if teacher is not None and chosen.get("teachers"):
        tables, chosen = _over_a_config(tables, chosen)
    held_out = _tables(chosen.get("held_out") or None)
    if len(tables) > 1 or held_out or any(each.keys() - {"teacher"} for each in tables):
        return _listed_entries(tables, held_out, env, chosen)
    entry = entry_of("", chosen)
    if tables:
        entry = entry.with_teacher(tables[0]["teacher"])
    (env,) = for_each(env, [""], "--env")
    return [entry if env is None else replace(entry, env=env)]


def _tables(given: Any) -> list[Table]:
    """A table for each teacher, where `given` may hold names, patterns, objects and tables."""
    tables: list[Table] = []
    for each in as_list(given):
        table = each if isinstance(each, dict) else {"teacher": each}
        if isinstance(table.get("teacher"), int | float | list | tuple | dict):
            raise InputError(f"a teacher is a file's name, and not {table['teacher']!r}.")
        teachers = expanded(table.get("teacher"))
        tables += [table | {"teacher": teacher} for teacher in teachers] or [table]
    return tables


def _over_a_config(tables: list[Table], chosen: Table) -> tuple[list[Table], Table]:
    """--teacher names a config's own teachers again, which keep their tables; or else others."""
    listed = [each for each in chosen["teachers"] if isinstance(each, dict)]
    names = [name_of_teacher(each.get("teacher", "")) for each in tables]
    if is_same_or_moved([each.get("teacher") for each in listed], names):
        return [own | given for own, given in zip(listed, tables, strict=True)], chosen
    if listed and listed[0].get("env") == chosen.get("env"):  # as a run records its first case
        chosen = {key: value for key, value in chosen.items() if key != "env"}
    return tables, chosen


def _listed_entries(
    teachers: list[Table], held_out: list[Table], env: Environments, chosen: Table
) -> list[Entry]:
    if not teachers or not all(each.get("teacher") for each in teachers):
        raise InputError("each entry of teachers needs a teacher, and held_out needs teachers.")
    if len(teachers) + len(held_out) > MAX_TEACHERS:
        raise InputError(f"a run takes up to {MAX_TEACHERS} teachers, with those held out.")
    if chosen.get("student.normalizer"):
        raise InputError("--normalizer is one teacher's. Give it in that entry of [[teachers]].")
    tables = [*teachers, *held_out]
    names = case_names(tables)
    trained_on, entries = names[: len(teachers)], []
    for name, table in zip(names, tables, strict=True):
        is_held_out = name not in trained_on
        with naming_case(name):
            needs_case = is_held_out and bool(chosen.get("student.case_input"))
            given_case = _given_case(table, trained_on, needs_case)
            entry = _listed_entry(name, table, chosen)
        entries.append(replace(entry, is_held_out=is_held_out, given_case=given_case))
    _refuse_overridden(chosen.get("env_kwargs", {}), entries)
    if len(as_list(env)) > 1:  # which pair with the teachers, and not with those held out
        envs = dict(zip(trained_on, for_each(env, trained_on, "--env"), strict=True))
    else:
        envs = _sharing_one_env(env, entries, chosen)
    return [
        each if envs.get(each.name) is None else replace(each, env=envs[each.name])
        for each in entries
    ]


def _listed_entry(name: str, table: Table, chosen: Table) -> Entry:
    """A table's own values come before the settings that all share."""
    own = entry_settings({key: value for key, value in table.items() if key != "teacher"})
    entry = entry_of(name, own)
    env_settings = env_settings_in(chosen) | entry.env_settings
    env_settings["env_kwargs"] = chosen.get("env_kwargs", {}) | own.get("env_kwargs", {})
    entry = replace(entry, shared_assume=chosen.get("assume", {}), env_settings=env_settings)
    return entry.with_teacher(table["teacher"]) if table.get("teacher") else entry


def _given_case(table: Table, names: list[str], is_needed: bool) -> str:
    if not is_needed and "case" in table:
        raise InputError("`case` is for an entry of held_out, with student.case_input. Remove it.")
    if is_needed and table.get("case") not in names:
        raise InputError(
            "the student takes its case as an input, so this entry of held_out must say which it "
            f'is told there, as in case = "{names[0]}". The cases are {", ".join(names)}.'
        )
    return str(table.get("case", ""))


def _refuse_overridden(shared_arguments: Table, entries: list[Entry]) -> None:
    """An entry's own value comes first, so the student would not train where the user asked."""
    for key, value in shared_arguments.items():
        if all(each.env_settings["env_kwargs"][key] != value for each in entries):
            raise InputError(
                f"env_kwargs.{key} would have no effect, since each entry of teachers has its "
                "own. Change it in those entries, or leave it out."
            )


def _sharing_one_env(
    env: Environments, entries: list[Entry], chosen: Table
) -> dict[str, EnvLike | None]:
    """By case: --env or else the config's `env`, unless the entry's own is another."""
    shared = chosen.get("env") if env is None else env
    if shared is None:
        return {}
    own = {}
    for entry in entries:
        if entry.env is not None and env is not None:
            own[entry.name] = str(entry.env)
        elif entry.env is None and entry.teacher is not None:
            assume = {**entry.shared_assume, **entry.assume}
            teacher = preview(entry.teacher, entry.normalizer, assume)
            own[entry.name] = (teacher.env or "") if teacher else ""
    return dict(zip(own, envs_for(shared, own), strict=True))

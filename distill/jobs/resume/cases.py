"""The teachers and environments of a resumed run that has several."""

import os
from typing import Any, cast

from msgspec.structs import replace

from distill import user_code
from distill.importers.choose_cases import Environments, Teachers, envs_for, expanded, for_each
from distill.importers.load import absolute_name
from distill.jobs.resume.inputs import refuse_if_gone, same_env, same_teacher
from distill.policies.assumptions import refuse_unused
from distill.policies.cases import Case, Cases, HeldOut, about
from distill.runs.changes import refuse_changes
from distill.runs.folder import CASES, CaseFolder, Run
from distill.settings.cases import flat_for_case, recorded_entries, settings_for_case
from distill.settings.schema import StudentSettings, Table
from distill.settings.task_files import absolute_task


def same_cases(
    run: Run,
    trained: Table,
    settings: StudentSettings,
    env: Environments,
    teacher: Teachers,
    is_branch: bool,
) -> tuple[StudentSettings, Cases]:
    """Each is checked as a run's only teacher is. The settings gain any new paths."""
    names = list(recorded_entries(settings.teachers))
    entries = recorded_entries((*settings.teachers, *settings.held_out))
    with_teacher = [name for name, entry in entries.items() if "teacher" in entry]
    given = expanded(teacher)
    order = with_teacher if len(given) == len(with_teacher) else names
    teachers = dict(zip(order, for_each(given or None, order, "--teacher"), strict=True))
    order = names if isinstance(env, list | tuple) and len(env) == len(names) > 1 else [*entries]
    envs = dict(zip(order, envs_for(env, {k: entries[k]["env"] for k in order}), strict=True))
    for name, entry in entries.items():
        entries[name] = entry = dict(entry)
        if isinstance(envs.get(name), str | os.PathLike):
            entry["env"] = user_code.absolute_name(
                absolute_task(os.fspath(cast(str, envs.pop(name))))
            )
        if isinstance(teachers.get(name), str | os.PathLike):
            entry["teacher"] = absolute_name(os.fspath(teachers.pop(name)))
    listed = tuple(entries.values())
    lists = {"teachers": listed[: len(names)], "held_out": listed[len(names) :]}
    refuse_changes(trained, replace(settings, **lists), is_branch)
    settings = replace(settings, env=listed[0]["env"], **lists)
    before, taught, held_out = (
        recorded_entries([*trained["teachers"], *trained["held_out"]]),
        [],
        [],
    )
    for name, entry in entries.items():
        with about(name):
            source, own = same_env(settings_for_case(settings, entry), envs.get(name))
            assert source is not None and isinstance(own, StudentSettings)
            refuse_if_gone("environment", own.env, "--env")
            folder, then = (
                CaseFolder(run.path / CASES / name, own),
                flat_for_case(trained, before[name]),
            )
            policy: Any = same_teacher(
                folder, then, own, source, teachers.get(name), settings.assume
            )
        if name in names:
            taught.append(Case(source, policy, name, entry["teacher"]))
        else:
            held_out.append(
                HeldOut(source, policy, name, entry.get("teacher"), entry.get("case", ""))
            )
    cases = Cases(taught, held_out, settings.student.case_input)
    refuse_unused(settings.assume, *(each.assumptions for each in cases.teachers.values()))
    return settings, cases

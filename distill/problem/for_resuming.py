"""The problem of a resumed run, which must be the one that it began with."""

import logging
import os
from contextlib import closing
from dataclasses import dataclass, replace

import gymnasium
from gymnasium.vector import VectorEnv

from distill import user_code
from distill.case_names import naming_case
from distill.envs.make import INCIDENTAL
from distill.envs.source import EnvSource
from distill.envs.traits import traits_of
from distill.errors import InputError
from distill.evaluation.case import Case
from distill.importers.chain_policy import ChainPolicy
from distill.policies.actions import Actions, scaled_as
from distill.policies.assumptions import refuse_unused
from distill.policies.file import read_policy
from distill.problem.arguments import Environments, Teachers, as_list, expanded, for_each
from distill.problem.entry import Entry, Guesses, name_of_teacher, open_to_teach
from distill.problem.environments import envs_for
from distill.problem.problem import HeldOut, Problem
from distill.problem.record import case_folder, entries_as_settings, recorded_entries
from distill.problem.same_teacher import refuse_another_teacher
from distill.runs.changes import refuse_changes
from distill.runs.folder import CHECKPOINT, POLICY, TEACHER, Run
from distill.runs.moves import FROM_PYTHON, PYTHON_OBJECT, is_same_or_moved
from distill.settings.resolve import resolve
from distill.settings.schema import Settings, Table
from distill.stored_paths import is_missing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reopened:
    settings: Settings  # with the new places of any files that have moved
    source: EnvSource | None  # the first case's; a student of a data set may have none
    problem: Problem | None  # a teacher's run has none, nor has a data set without a teacher
    # Those of the run's policy. Its weights fit their scaling, whatever a new run would choose.
    actions: Actions | None


def reopen(
    run: Run,
    trained: Table,
    asked: Table,
    env: Environments,
    teacher: Teachers,
    is_branch: bool,
) -> Reopened:
    """`trained` are the settings of its checkpoint, and `asked` those to go on with."""
    entries = _in_new_places(recorded_entries(asked), env, teacher)
    sources, names = {}, {each.name: str(each.env or "") for each in recorded_entries(asked)}
    policy = read_policy(run.policy_path) if run.has(POLICY) else None
    for number, entry in enumerate(entries):
        if entry.env is not None:
            with naming_case(entry.name):
                entries[number], sources[entry.name] = _with_source(entry, names[entry.name])
            if policy and not policy.observes_masks:  # earlier releases passed none
                sources[entry.name] = replace(sources[entry.name], gives_masks=False)
    recorded = {key: value for key, value in entries_as_settings(entries).items() if key in asked}
    if entries[0].name and asked["env"] != trained["env"]:
        del recorded["env"]  # the user's change, which is refused below
    settings = resolve(type(run.settings), asked | recorded)
    refuse_changes(trained, settings, is_branch)

    cases, held_out = [], []
    for before, entry in zip(recorded_entries(trained), entries, strict=True):
        source = sources.get(entry.name)
        with naming_case(entry.name):
            if source is not None:
                refuse_if_gone("environment", str(entry.env), "--env")
                if source.given is not None or entry.env != before.env:
                    _refuse_other_spaces(run, entry, source)
            case = _same_teacher(run, before, entry, source, asked)
        if entry.is_held_out:
            held_out.append(HeldOut(entry.name, sources[entry.name], case, entry.given_case))
        elif case is not None:
            cases.append(case)
    actions = policy.actions if policy else None
    if not cases:
        return Reopened(settings, sources.get(""), None, actions)
    problem = Problem.of(cases, held_out, asked["student.case_input"])
    problem.refuse_a_shared_simulator()
    refuse_unused(settings.assume, *(c.teacher.assumptions for c in problem.cases_with_teachers))
    problem = replace(problem, actions=scaled_as(actions, problem.actions))
    return Reopened(settings, cases[0].source, problem, actions)


def _in_new_places(entries: list[Entry], env: Environments, teacher: Teachers) -> list[Entry]:
    """--teacher and --env are for the cases that train, unless they are as many as all."""
    trained_on = [each for each in entries if not each.is_held_out]
    given, with_teacher = expanded(teacher), [each for each in entries if each.teacher]
    names = [
        each.name for each in (with_teacher if len(given) == len(with_teacher) else trained_on)
    ]
    teachers = dict(zip(names, for_each(given or None, names, "--teacher"), strict=True))
    is_for_training = len(as_list(env)) == len(trained_on) > 1
    own = {each.name: str(each.env or "") for each in (trained_on if is_for_training else entries)}
    envs = dict(zip(own, envs_for(env, own), strict=True))
    moved = []
    for entry in entries:
        new_teacher, new_env = teachers.get(entry.name), envs.get(entry.name)
        if isinstance(new_teacher, str | os.PathLike):
            entry = entry.with_teacher(name_of_teacher(new_teacher))
        elif new_teacher is not None:  # a Python object keeps any name that the run has for it
            entry = replace(
                entry, teacher=new_teacher, teacher_name=entry.teacher_name or FROM_PYTHON
            )
        moved.append(entry if new_env is None else replace(entry, env=new_env))
    return moved


def _with_source(entry: Entry, earlier_name: str) -> tuple[Entry, EnvSource]:
    """Its environment, and the entry with absolute paths to that one's files."""
    assert entry.env is not None
    source = EnvSource.of(entry.env, entry.env_settings)
    written = entry.in_source(source)
    if source.given is not None and _is_known_as(earlier_name, source):
        written = replace(written, env=earlier_name)  # which the command line can resume too
    return written, source


def _refuse_other_spaces(run: Run, entry: Entry, source: EnvSource) -> None:
    if run.has(POLICY):
        policy = read_policy(run.policy_path).in_case(entry.given_case or entry.name)
        policy.fitted_to(traits_of(source))


def _same_teacher(
    run: Run, before: Entry, entry: Entry, source: EnvSource | None, chosen: Table
) -> Case | None:
    """The run's own copy comes first. A teacher that is named anew must act as that one did."""
    if entry.teacher is None:
        return None
    if source is None:
        raise InputError("a teacher needs an environment to be played in. Pass one with --env.")
    folder, is_object = Run(run.path / case_folder(entry.name)), not isinstance(entry.teacher, str)
    is_renamed = (entry.teacher_name, entry.normalizer) != (before.teacher_name, before.normalizer)
    if folder.has(TEACHER) and not (is_object or is_renamed):
        copy = replace(entry, teacher=folder.path / TEACHER, normalizer="")
        return open_to_teach(copy, chosen, Guesses.KEEP, source)
    if not is_object:
        refuse_if_gone("teacher", entry.teacher_name, "--teacher")
    case = open_to_teach(entry, chosen, Guesses.KEEP, source)
    if isinstance(case.teacher, ChainPolicy) and run.has(CHECKPOINT) and not folder.has(TEACHER):
        # A run keeps a copy of any network, so this one began with the file in its own runtime.
        case = replace(case, teacher=case.teacher.as_original())
    is_known = refuse_another_teacher(folder, case.teacher, traits_of(source))
    # Equal actions on a sample cannot prove that two functions are the same.
    is_code = user_code.is_code_reference(before.teacher_name) and not folder.has(TEACHER)
    has_other_name = not is_same_or_moved(before.teacher_name, entry.teacher_name)
    if (is_code or not is_known) and before.teacher_name and has_other_name:
        raise InputError(
            f"the run was trained with the teacher {before.teacher_name}, and not "
            f"{entry.teacher_name}. Name that one, or start a new run."
        )
    return case


def refuse_if_gone(what: str, name: str, flag: str) -> None:
    if is_missing(name):
        raise InputError(f"the run's {what}, {name}, is gone. Give its new place with {flag}.")


def _is_known_as(name: str, source: EnvSource) -> bool:
    """Whether a Python object is the environment of that name. Refused if it clearly is not."""
    if not name or name.startswith(PYTHON_OBJECT):
        return False
    if name.rpartition(":")[2] == getattr(source.given, "__name__", None):
        return True
    theirs = _made_from(source) if name in gymnasium.registry else None
    if theirs:
        if theirs != _made_from(EnvSource(name, source.kwargs)):
            raise InputError(
                f"this environment is {theirs[0]} with the arguments {theirs[1]}, but the run was "
                f"trained with {name} and its env_kwargs. Give that one, or start a new run."
            )
        return True
    log.warning("%s is taken to be %s, which the run was trained with.", source.name, name)
    return False


def _made_from(source: EnvSource) -> tuple[str, Table] | None:
    """Its registered id and its arguments, if it has a spec."""
    if isinstance(source.given, VectorEnv):
        spec = source.given.spec
    else:
        with closing(source.make(num_envs=1)) as env:
            spec = env.spec
    if spec is None:
        return None
    return spec.id, {key: value for key, value in spec.kwargs.items() if key not in INCIDENTAL}

"""The problem of a new run, from its arguments."""

import logging
from dataclasses import replace
from itertools import combinations

from distill.case_names import naming_case
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.evaluation.case import Case
from distill.importers.load import absolute_name
from distill.policies.assumptions import refuse_unused
from distill.problem.arguments import Environments, Teachers
from distill.problem.default_teacher import default_teacher
from distill.problem.entry import Entry, Guesses, open_to_teach
from distill.problem.new_entries import new_entries
from distill.problem.problem import HeldOut, Problem
from distill.settings.schema import Table

log = logging.getLogger(__name__)


def problem_for_training(teacher: Teachers, env: Environments, chosen: Table) -> Problem:
    """The problem that --teacher, --env and `chosen`, the user's settings by dotted key, describe.

    A teacher is refused if its file leaves something open that playing cannot settle.
    """
    cases: list[Case] = []
    held_out: list[HeldOut] = []
    recorded: list[Entry] = []
    for entry in new_entries(teacher, env, chosen):
        with naming_case(entry.name):
            if entry.is_held_out and entry.teacher is None:
                case, source = None, _held_out_source(entry, cases[0].source)
            else:
                entry, case = _opened(entry, chosen)
                source = case.source
        recorded.append(entry.in_source(source))
        if entry.is_held_out:
            _refuse_if_trained_in(entry.name, source, cases)
            held_out.append(HeldOut(entry.name, source, case, entry.given_case))
        elif case is not None:
            cases.append(case)
    problem = Problem.of(cases, held_out, bool(chosen.get("student.case_input")))
    assumptions = (each.teacher.assumptions for each in problem.cases_with_teachers)
    refuse_unused(chosen.get("assume", {}), *assumptions)
    problem.refuse_a_shared_simulator()
    if not problem.case_is_input:
        _warn_of_one_environment(cases)
    return replace(problem, entries=recorded)


def _opened(entry: Entry, chosen: Table) -> tuple[Entry, Case]:
    """The entry, completed with what loading its teacher has decided, and its case."""
    why = ""
    if entry.teacher is None:
        name, why = default_teacher(entry.env)
        entry = entry.with_teacher(name)
    case = open_to_teach(entry, chosen, Guesses.SETTLE_OR_REFUSE, why=why)
    if entry.name:
        case.teacher.refuse_if_generative("a run with several teachers")
    assume = {**entry.assume, **case.teacher.assumptions.settled}
    return replace(entry, assume=assume, normalizer=absolute_name(entry.normalizer)), case


def _held_out_source(entry: Entry, first: EnvSource) -> EnvSource:
    """Without a teacher it is the first case's environment, but for what the entry changes."""
    settings = entry.env_settings
    source = EnvSource.of(entry.env or first.given or first.name, settings)
    if source.name != first.name:
        return source
    wrappers = tuple(settings.get("env_wrappers", first.wrappers))
    return replace(first, kwargs=first.kwargs | source.kwargs, wrappers=wrappers).randomized(
        settings
    )


def _refuse_if_trained_in(name: str, source: EnvSource, cases: list[Case]) -> None:
    for case in cases:
        if case.source == source:
            raise InputError(
                f"{name} is held out, but {case.name} trains in the same environment. Take one of "
                "them out, or give it other env_kwargs."
            )


def _warn_of_one_environment(cases: list[Case]) -> None:
    for one, other in combinations(cases, 2):
        if one.source == other.source:
            log.warning(
                "%s and %s have the same environment, so nothing that the student observes tells "
                "them apart. To give it the case as an input, add --set student.case_input=true.",
                one.name,
                other.name,
            )
            return

"""The problem that a finished policy is checked on: its run's, or what the user names instead."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from distill import user_code
from distill.case_names import naming_case
from distill.envs.source import EnvSource, Sources
from distill.errors import InputError
from distill.evaluation.case import Case
from distill.evaluation.score import ScoredAgainst
from distill.evaluation.settling import OpenGuess
from distill.importers.load import PolicyLike
from distill.policies.own_network import NETWORK
from distill.policies.policy import Policy
from distill.problem.arguments import Teachers, expanded, for_each
from distill.problem.entry import Entry, Guesses, name_of_teacher, open_case
from distill.problem.problem import Problem
from distill.problem.record import case_folder, recorded_entries, run_of
from distill.runs.folder import CONFIG, TEACHER, Run
from distill.runs.moves import FROM_PYTHON, is_same_or_moved
from distill.runs.places import PRETRAINED
from distill.settings.resolve import flatten
from distill.settings.schema import StudentSettings, Table


@dataclass(frozen=True)
class Checking:
    """How to find the teachers that a finished policy is scored against."""

    policy: Policy  # fitted to its environments
    sources: Sources
    given: Teachers  # by --teacher
    assume: Mapping[str, str]
    chosen: Table
    guesses: Guesses = Guesses.SETTLE_OR_REFUSE

    def problem(self) -> Problem | None:
        """With the given teachers, or else the run's. None if the policy is no run's student."""
        run, names = run_of(self.policy), list(self.policy.case_sources) or [""]
        recorded = _student_entries(run)
        given = for_each(expanded(self.given) or None, names, "--teacher")
        named = dict(zip(names, given, strict=True))
        if run is not None:
            _refuse_misordered(
                run, [recorded[name] for name in names if name and name in recorded], named
            )
        cases = []
        for name, source in self.sources.items():
            with naming_case(name):
                if named[name] is not None:
                    entry = _named_entry(name, named[name], recorded.get(name))
                    cases.append(self._opened(entry, source))
                elif run is not None and name in recorded:
                    cases.append(self._recorded_case(run, recorded[name], source))
                else:
                    return None
        return Problem.of(cases, case_is_input=bool(self.policy.cases))

    def problem_or_itself(self, against: ScoredAgainst) -> tuple[Problem, str]:
        """Without teachers, the policy takes their place, and is scored `against` itself.

        The text says why a student's teachers could not be opened, with the remedy.
        """
        why = ""
        try:
            problem = self.problem()
        except OpenGuess:  # the student may have learnt from a wrong reading of its teacher
            raise
        except InputError as error:
            if (
                self.assume.keys() - {NETWORK} or self.given is not None
            ):  # --assume was meant for that teacher
                raise
            problem, why = None, str(error).removesuffix(".")
        if problem is not None:
            return problem, ""
        if self.policy.has_teacher and not why:
            why = (
                "its file lies outside its run. Name the run, or its teacher with --teacher POLICY"
            )
        pairs = self.sources.items()
        itself = [Case(source, self.policy.in_case(name), name) for name, source in pairs]
        return replace(Problem.of(itself), against=against), why

    def _opened(self, entry: Entry, source: EnvSource) -> Case:
        """The user's --assume comes before the run's, and may be meant for the student instead."""
        assume = {**entry.shared_assume, **entry.assume}
        assume.pop(NETWORK, None)  # code is imported only if the user names it
        assume |= self.assume
        entry = replace(entry, assume={}, shared_assume=assume)
        return open_case(entry, self.chosen, self.guesses, source)

    def _recorded_case(self, run: Run, entry: Entry, source: EnvSource) -> Case:
        """The run's copy of its teacher, or else the file that it names.

        The run may be someone else's, so no code that its settings name is imported.
        """
        copy, name = run.path / case_folder(entry.name) / TEACHER, entry.teacher_name
        if copy.is_file():
            return self._opened(Entry(entry.name, copy, name), source)
        if not name:
            raise InputError(
                "the run learnt from a data set. Name its teacher with --teacher POLICY."
            )
        if name == FROM_PYTHON:
            raise InputError(
                "the run's teacher was a Python object. Pass it again as teacher=, or name it with "
                "--teacher file.py:function."
            )
        if _is_code(name):
            raise InputError(
                "the run's teacher is code, which distill imports only if you name it. "
                f"If you trust it, pass: --teacher {shlex.quote(name)}"
            )
        try:
            return self._opened(entry, source)
        except OpenGuess:
            raise
        except InputError as error:
            raise InputError(
                f"the run's teacher does not open: {error} If it has moved, pass --teacher POLICY."
            ) from None


def _student_entries(run: Run | None) -> dict[str, Entry]:
    """By the name of the case; none unless the run is a student's."""
    if run is None:
        return {}
    if not run.has(CONFIG):  # only its policy and its teacher were handed on
        return {"": Entry()}
    settings = run.settings
    if not isinstance(settings, StudentSettings):
        return {}
    return {entry.name: entry for entry in recorded_entries(flatten(settings))}


def _named_entry(name: str, teacher: PolicyLike, recorded: Entry | None) -> Entry:
    """If --teacher names the run's own teacher, it is read as the run read it."""
    entry = Entry(name).with_teacher(teacher)
    if recorded is None or not is_same_or_moved(recorded.teacher_name, entry.teacher_name):
        return entry
    normalizer = "" if entry.teacher_name == FROM_PYTHON else recorded.normalizer
    return replace(recorded.with_teacher(teacher), normalizer=normalizer)


def _refuse_misordered(run: Run, entries: list[Entry], named: Mapping[str, Any]) -> None:
    """Several teachers are paired with their cases by their order, so all must be named."""
    paths = [entry.teacher_name for entry in entries]
    flags = " ".join(f"--teacher {shlex.quote(path)}" for path in paths)
    for entry in entries:
        if named[entry.name] is not None:
            given = name_of_teacher(named[entry.name])
            if given not in (entry.teacher_name, FROM_PYTHON) and given in paths:
                raise InputError(f"{given} did not teach {entry.name}. The run's order is: {flags}")
        elif _is_code(entry.teacher_name) and not run.has(case_folder(entry.name) / TEACHER):
            raise InputError(
                "some of the run's teachers are code, which distill imports only if you name it. "
                f"If you trust it, pass: {flags}"
            )


def _is_code(name: str) -> bool:
    return user_code.is_code_reference(name) and not name.startswith(PRETRAINED)

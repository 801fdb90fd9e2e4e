"""A case as the user or a run describes it, and opening it. Every command's teachers come here."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError
from distill.evaluation.case import Case
from distill.evaluation.settling import Values, settled
from distill.importers.load import PolicyLike, absolute_name, load_for, with_exact_sensors
from distill.policies.assumptions import refuse_unused
from distill.policies.policy import Policy
from distill.problem.environments import source_for
from distill.runs.moves import FROM_PYTHON
from distill.settings.schema import Table

log = logging.getLogger(__name__)

_ENV_SETTINGS = ("env_kwargs", "env_wrappers", "randomize.mass", "randomize.friction")


class Guesses(Enum):
    """What to do where a teacher's file leaves something open."""

    SETTLE_OR_REFUSE = auto()  # for a command that writes something
    SETTLE_OR_WARN = auto()
    KEEP = auto()  # a resumed run goes on as it began


@dataclass(frozen=True)
class Entry:
    name: str = ""  # empty where the user gave one teacher, and no list of them
    teacher: PolicyLike | None = None
    teacher_name: str = ""  # as a run records it
    normalizer: str = ""
    assume: Mapping[str, str] = field(default_factory=dict)  # each key must apply to its teacher
    shared_assume: Mapping[str, str] = field(default_factory=dict)  # may be for other teachers
    env: EnvLike | None = None  # without one, the teacher's own
    env_settings: Table = field(default_factory=dict)  # as `env_settings_in` gives them
    is_held_out: bool = False
    given_case: str = ""  # if held out, and the student takes its case as an input: which one

    def with_teacher(self, teacher: PolicyLike) -> "Entry":
        return replace(self, teacher=teacher, teacher_name=name_of_teacher(teacher))

    def in_source(self, source: EnvSource) -> "Entry":
        """With its environment written out, so that nothing is left to look up."""
        settings = source.as_settings()
        return replace(self, env=settings["env"], env_settings=env_settings_in(settings))


def env_settings_in(chosen: Table) -> Table:
    """Those of the chosen settings that change an environment."""
    return {key: chosen[key] for key in _ENV_SETTINGS if key in chosen}


def name_of_teacher(teacher: PolicyLike) -> str:
    if isinstance(teacher, str | os.PathLike):
        return absolute_name(os.fspath(teacher))
    return FROM_PYTHON


def open_case(
    entry: Entry, chosen: Table, guesses: Guesses, source: EnvSource | None = None
) -> Case:
    """The entry's teacher, in `source`; or else in its own environment, as the entry changes it.

    Of the `chosen` settings, it uses those that say how episodes are played.
    """
    asked = source
    if asked is None and entry.env is not None:
        asked = EnvSource.of(entry.env, entry.env_settings)

    def read(values: Values) -> Policy:
        assert entry.teacher is not None
        assume = {**entry.shared_assume, **entry.assume, **values}
        teacher = load_for(entry.teacher, asked, entry.normalizer or None, assume)
        refuse_unused(entry.assume, teacher.assumptions)
        if teacher.cases:
            raise InputError(
                "this policy takes its case as an input, so it cannot stand for one teacher. "
                "Use the teachers that it learnt from."
            )
        return with_exact_sensors(teacher)

    def source_of(teacher: Policy) -> EnvSource:
        return source or source_for(teacher.source, asked, entry.env_settings)

    if guesses is Guesses.KEEP:
        teacher = read({})
        teacher.assumptions.warn()
    else:
        writes = guesses is Guesses.SETTLE_OR_REFUSE
        teacher = settled(read, source_of, chosen, writes=writes, role="teacher")
    return Case(source_of(teacher), teacher, entry.name, entry.teacher_name or None)


def open_to_teach(
    entry: Entry, chosen: Table, guesses: Guesses, source: EnvSource | None = None, why: str = ""
) -> Case:
    """Load the entry's teacher and environment. The log names the teacher, and `why` that one."""
    teacher = entry.teacher
    if isinstance(teacher, str) and teacher == FROM_PYTHON:
        raise InputError("the teacher was a Python object. Pass it again as teacher=, from Python.")
    log.info(
        "Teacher: %s%s",
        os.fspath(teacher) if isinstance(teacher, str | os.PathLike) else FROM_PYTHON,
        why,
    )
    case = open_case(entry, chosen, guesses, source)
    for assumption in case.teacher.assumed:
        log.info("Assuming that %s.", assumption)
    return case

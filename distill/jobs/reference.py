"""What a finished policy is checked against: its environments, teachers and disturbances."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, cast

from distill.arrays import Tree
from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError, did_you_mean
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.settling import OpenGuess, Values, settled
from distill.importers.choose_cases import Environments, Teachers, envs_for, expanded, for_each
from distill.importers.choose_teacher import FROM_PYTHON
from distill.importers.load import PolicyLike, absolute_name, load_for, source_for
from distill.importers.recorded_teacher import has_teacher, is_code, named_teacher, recorded_teacher
from distill.policies.cases import Case, Sources, about
from distill.policies.policy import Policy
from distill.runs.folder import CONFIG, KEPT, POLICY, TEACHER, Run, StrPath
from distill.settings.resolve import flatten
from distill.settings.schema import Table

log = logging.getLogger(__name__)


def sources_of(policy: Policy, env: Environments, chosen: Table) -> Sources:
    """Each environment that the policy was made for, with what the user changes of it."""
    stored: dict[str, Any] = policy.case_sources or {"": policy.source}
    if case := chosen.get("case"):
        if case not in stored:
            known = (
                f"Its cases are {', '.join(stored)}." if policy.case_sources else "Leave it out."
            )
            raise InputError(
                f"the policy has no case {case!r}.{did_you_mean(case, stored)} {known}"
            )
        stored = {case: stored[case]}
    env, sources = chosen.get("env") if env is None else env, {}
    given = envs_for(env, {name: each.name if each else "" for name, each in stored.items()})
    for (name, source), asked in zip(stored.items(), given, strict=True):
        with about(name):
            sources[name] = source_for(
                source, None if asked is None else EnvSource.of(asked, chosen), chosen
            )
    for one, other in combinations(sources, 2):
        if sources[one] == sources[other] and _differ(stored[one], stored[other]):
            log.warning(
                "with these settings, %s and %s are played in the same environment. To change one "
                "case alone, add --set case=%s.",
                *(one, other, one),
            )
            break
    return sources


def _differ(one: EnvSource, other: EnvSource) -> bool:
    return one.as_settings() != other.as_settings()


def load_to_play(
    policy: PolicyLike,
    env: Environments,
    chosen: Table,
    normalizer: StrPath | None,
    writes: bool = True,
) -> Policy:
    """The policy, with its guesses settled. If its file lacks its spaces, --env gives those.

    Unless the command `writes` nothing, a guess that stays open is refused.
    """
    env = chosen.get("env") if env is None else env
    first = env[0] if isinstance(env, list | tuple) and env else env
    asked = None if first in (None, [], ()) else EnvSource.of(cast(EnvLike, first), chosen)

    def read(values: Values) -> Policy:
        return load_for(policy, asked, normalizer, {**chosen.get("assume", {}), **values})

    def source_of(loaded: Policy) -> EnvSource | None:
        if asked is None and loaded.source is None:
            return None
        return next(iter(sources_of(loaded, env, chosen).values()))

    return settled(read, source_of, chosen, writes=writes)


def fitted_to_all(policy: Policy, by_case: Mapping[str, Evaluator]) -> Policy:
    """The policy in its environments' spaces, which are the same in each case."""
    for name, evaluator in by_case.items():
        with about(name):
            fitted = policy.told(name).fitted_to(evaluator.envs)
    return policy if policy.cases else fitted


def teachers_of(
    run: Run | None,
    given: Teachers,
    sources: Sources,
    assume: Tree,
    names: Sequence[str],
    writes: bool = True,
) -> list[Case] | None:
    """Each case's teacher: as given, or else the run's. `names` are those of all its cases."""
    folders = run.cases() if run else {}
    named = dict(zip(names, for_each(expanded(given) or None, names, "--teacher"), strict=True))
    _refuse_misordered({name: folders[name] for name in names if name and name in folders}, named)
    cases = []
    for name, source in sources.items():
        folder = folders.get(name)
        if named[name] is None and not (folder and has_teacher(folder)):
            return None
        with about(name):
            teacher = _settled_teacher(folder, named[name], source, assume, writes)
        path = named[name] or (name and folder and flatten(folder.settings)["student.teacher"])
        label = os.fspath(path) if isinstance(path, str | os.PathLike) else FROM_PYTHON
        cases.append(Case(source, teacher, name, label))
    return cases


def _settled_teacher(
    run: Run | None, given: PolicyLike | None, source: EnvSource, assume: Values, writes: bool
) -> Policy:
    def read(values: Values) -> Policy:
        if given is not None:
            return named_teacher(run, given, source, {**assume, **values})
        assert run is not None
        return recorded_teacher(run, source, {**assume, **values})

    return settled(read, lambda _: source, {}, writes=writes, role="teacher")


def _refuse_misordered(folders: Mapping[str, Run], named: Mapping[str, Any]) -> None:
    """Several teachers are paired with their cases by their order, so all must be named."""
    paths = {name: flatten(each.settings)["student.teacher"] for name, each in folders.items()}
    flags = " ".join(f"--teacher {shlex.quote(path)}" for path in paths.values())
    for name, path in paths.items():
        if isinstance(given := named[name], str | os.PathLike):
            if path != (given := absolute_name(os.fspath(given))) and given in paths.values():
                raise InputError(f"{given} did not teach {name}. The run's order is: {flags}")
        elif given is None and is_code(path) and not folders[name].has(TEACHER):
            raise InputError(
                "some of the run's teachers are code, which distill imports only if you name it. "
                f"If you trust it, pass: {flags}"
            )


@dataclass(frozen=True)
class Reference:
    """The teachers that a policy or its export is scored against, or why there are none."""

    cases: Sequence[Case] = ()  # without teachers, the policy itself takes their place
    has_teachers: bool = False
    why_missing: str = ""  # for a student whose teacher cannot be loaded; it gives the remedy
    may_be_student: bool = False  # a policy file outside its run does not say

    @property
    def who(self) -> str:
        return "teacher" if self.has_teachers else "policy"

    @classmethod
    def find(
        cls,
        policy: Policy,
        given: Teachers,
        by_case: Mapping[str, Evaluator],
        assume: Tree,
        writes: bool,
    ) -> "Reference":
        run, why = run_of(policy), ""
        sources = {name: each.source for name, each in by_case.items()}
        names = list(policy.case_sources) or [""]
        try:
            if cases := teachers_of(run, given, sources, assume, names, writes):
                fitted = (c.teacher.fitted_to(by_case[c.name].envs, "teacher") for c in cases)
                return cls([case._replace(teacher=next(fitted)) for case in cases], True)
        except OpenGuess:  # the student may have learnt from a wrong reading of its teacher
            raise
        except InputError as error:
            if assume or given is not None:  # --assume was meant for that teacher
                raise
            why = str(error).removesuffix(".")
        itself = [Case(source, policy.told(name), name) for name, source in sources.items()]
        return cls(itself, False, why, run is None and policy.format == "distill")


def recorded(run: Run | None, section: str) -> Table:
    """The run's settings in the section `robust` or `integer`, if it had that flag."""
    stored = flatten(run.settings) if run and run.has(CONFIG) else {}
    keys = [key for key in stored if key.startswith(f"{section}.") and stored[f"{section}.enabled"]]
    return {key: stored[key] for key in keys}


def with_recorded_conditions(run: Run | None, chosen: Table) -> Table:
    """The chosen settings, over those of `robust` that the run was trained with, if it was."""
    merged = recorded(run, "robust") | chosen
    for key in () if merged.get("robust.enabled") else chosen.keys() - {"robust.enabled"}:
        if key.startswith("robust."):
            raise InputError(f"{key} has no effect without --robust.")
    return merged


def run_of(policy: Policy) -> Run | None:
    """The run from whose final policy or kept checkpoint `policy` was read."""
    if not policy.files:
        return None
    path = Path(policy.files[0]).absolute()
    if path.name != POLICY and path.parent.name != KEPT:
        return None
    run = Run(path.parent if path.name == POLICY else path.parent.parent)
    return run if run.has(CONFIG) or run.has(TEACHER) else None

"""What a finished policy is checked against: its run's teacher, and its run's disturbances."""

from dataclasses import dataclass
from pathlib import Path

from distill.arrays import Tree
from distill.envs.base import Envs
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.importers.load import PolicyLike
from distill.importers.recorded_teacher import named_teacher, recorded_teacher
from distill.policies.policy import Policy
from distill.runs.folder import CONFIG, KEPT, POLICY, TEACHER, Run
from distill.settings.resolve import flatten
from distill.settings.schema import Table


@dataclass(frozen=True)
class Reference:
    """The teacher that a policy or its export is scored against, or why there is none."""

    teacher: Policy | None = None  # without one, the policy itself takes its place
    why_missing: str = ""  # for a student whose teacher cannot be loaded; it gives the remedy
    may_be_student: bool = False  # a policy file outside its run does not say

    @classmethod
    def find(
        cls, policy: Policy, given: PolicyLike | None, source: EnvSource, envs: Envs, assume: Tree
    ) -> "Reference":
        run = run_of(policy)
        if given is not None:
            return cls(named_teacher(run, given, source, assume).fitted_to(envs, "teacher"))
        if run is None:
            return cls(may_be_student=policy.format == "distill")
        try:
            teacher = recorded_teacher(run, source, assume)
            return cls(None if teacher is None else teacher.fitted_to(envs, "teacher"))
        except InputError as error:
            if assume:  # --assume was meant for that teacher
                raise
            return cls(why_missing=str(error).removesuffix("."))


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

"""What an export is scored against, and what its result says if the teacher is missing."""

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


@dataclass(frozen=True)
class Reference:
    """The teacher that an exported file is scored against, or why there is none."""

    teacher: Policy | None = None  # without one, the file is played against the policy itself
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

    def annotate(self, result: Tree) -> Tree:
        """The result, with a note where its score is not against the student's teacher."""
        if "return_mean" not in result:
            return result
        if self.why_missing:
            unknown = ["score", "score_interval", "score_against", "policy_score"]
            unknown += [key for key in result if key.startswith("teacher_")]
            note = f"NOT CHECKED: {self.why_missing}"
            kept = {key: result[key] for key in result if key not in ("idle_score", "random_score")}
            return kept | dict.fromkeys(unknown) | {"score_note": note}
        if self.may_be_student and result["score"] is not None:
            note = (
                f"{result['score']:.3f} against the policy itself, which shows only what exporting "
                "lost. If it is a student, pass --teacher for its score against its teacher."
            )
            return result | {"score_note": note}
        return result


def run_of(policy: Policy) -> Run | None:
    """The run from whose final policy or kept checkpoint `policy` was read."""
    if not policy.files:
        return None
    path = Path(policy.files[0]).absolute()
    if path.name != POLICY and path.parent.name != KEPT:
        return None
    run = Run(path.parent if path.name == POLICY else path.parent.parent)
    return run if run.has(CONFIG) or run.has(TEACHER) else None

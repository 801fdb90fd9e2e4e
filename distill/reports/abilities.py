"""What a robot's teacher and student can do, and what was never tried, in words."""

from collections.abc import Iterable, Sequence

from distill.envs.disturbance_kinds import KINDS
from distill.evaluation.behaviour import more_failures
from distill.evaluation.comparison import CaseComparison, Comparison
from distill.evaluation.conditions import CALM, Condition
from distill.evaluation.coping import copes
from distill.evaluation.score import GOOD_SCORE

# The line names these where both handle them. The table has the rest.
_HEADLINE = ("stairs_up", "stairs_down", "rough", "slope", "push", "standing")
_KEPT_PROGRESS = 0.8  # of how far its teacher gets across the ground


def abilities_line(compared: CaseComparison) -> str | None:
    """None if there is no score, or no disturbance. No gate moves the bar for these words."""
    disturbed = {key: each for key, each in compared.by_condition.items() if key != CALM}
    if not (disturbed and compared.scores):
        return None
    calm, count = compared.calm.baseline, len(compared.by_condition)
    short = [key for key, each in disturbed.items() if _falls_short(each, count)]
    too_hard = [
        key
        for key, each in disturbed.items()
        if not copes(each.teacher, key.kind, calm.teacher, calm.lead)
    ]
    both = [key for key in disturbed if key not in short and key not in too_hard]
    headline = [each for kind in _HEADLINE for each in both if each.kind == kind]
    where, sentences = [], []
    if _falls_short(compared.calm, count):
        where.append("even in calm episodes")
    if short:
        where.append(f"with {_listed(short)}")
    if both:
        sentences.append(f"Teacher and student handle {_listed(headline or both)}.")
    if where:
        sentences.append(f"The student falls short of its teacher {', and '.join(where)}.")
    if too_hard:
        sentences.append(f"Even the teacher struggles with {_listed(too_hard)}.")
    return " ".join(sentences)


def _falls_short(compared: Comparison, conditions: int) -> bool:
    ours, theirs = compared.student.mean_progress, compared.teacher.mean_progress
    if ours is not None and theirs is not None and ours < _KEPT_PROGRESS * theirs:
        return True
    scores_low = compared.score is not None and compared.score.value < GOOD_SCORE
    return scores_low or more_failures(compared.student, compared.teacher, conditions) is not None


def not_tried(conditions: Iterable[Condition]) -> list[str]:
    tried = {each.kind for each in conditions}
    return [kind.noun for name, kind in KINDS.items() if name not in tried]


def _listed(conditions: Sequence[Condition]) -> str:
    return "; ".join(each.description for each in conditions)

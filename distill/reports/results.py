"""Comparisons as JSON: the keys of summary.json and of --json. Tables are drawn from these."""

from collections.abc import Sequence
from dataclasses import replace

from distill.arrays import Tree
from distill.evaluation.comparison import Baseline, CaseComparison, Scorecard
from distill.evaluation.episodes import Episodes
from distill.evaluation.score import Score, ScoredAgainst
from distill.problem.held_out import HeldOutComparison
from distill.reports.abilities import abilities_line, not_tried
from distill.reports.statistics import statistics_json


def scorecard_json(scorecard: Scorecard, policy: Scorecard | None = None) -> Tree:
    """The figures of the worst case; and if the cases have names, each one's under `teachers`.

    Where an exported file is the student, `policy` has the episodes of the policy that it is from.
    """
    worst = scorecard.worst
    figures = _case_json(scorecard, worst, policy) | score_json(scorecard.score)
    if scorecard.score is None:
        where = f"for {worst.case.name}, " if worst.case.name else ""
        figures["score_note"] = where + scorecard.why_unscored
    if worst.case.name:
        figures["worst_teacher"] = worst.case.name
        figures["teachers"] = [_case_row(scorecard, each, policy) for each in scorecard.cases]
    return figures


def held_out_json(results: Sequence[HeldOutComparison]) -> Tree:
    rows = []
    for result in results:
        compared = result.scorecard.worst
        row = _case_row(result.scorecard, compared)
        if not result.teacher_copes:
            row |= unscored_json("no teacher does half as well there as in its own environment")
        rows.append(row | {"name": result.name, "scored_against": compared.case.name})
    return {"held_out": rows} if rows else {}


def conditions_json(
    compared: CaseComparison,
    against: ScoredAgainst = ScoredAgainst.TEACHER,
    policy: CaseComparison | None = None,
) -> list[Tree]:
    rows = []
    for condition, comparison in compared.by_condition.items():
        row = {
            "disturbance": condition.kind,
            "size": condition.size,
            "description": condition.description,
            "episodes": len(comparison.student),
            **statistics_json(comparison.student),
            **_teacher_json(comparison.baseline, against),
            **score_json(comparison.score),
        }
        if comparison.student.mean_progress is not None:
            row["progress"] = comparison.student.mean_progress
            row["teacher_progress"] = comparison.teacher.mean_progress
        if policy is not None:
            own = policy.by_condition[condition]
            row |= _policy_json(own.student, own.score)
        rows.append(row)
    return rows


def abilities_json(scorecard: Scorecard, compared: CaseComparison) -> Tree:
    """Empty unless the case is a robot's."""
    if compared.case.source.task_file is None:
        return {}
    has_teacher = scorecard.against is ScoredAgainst.TEACHER
    abilities = abilities_line(compared) if has_teacher else None
    return {"abilities": abilities, "not_tried": not_tried(compared.by_condition)}


def baseline_json(baseline: Baseline) -> Tree:
    """What baseline.json holds: the means, and each episode's return."""
    return {
        **statistics_json(baseline.teacher, "teacher_"),
        **_floors_json(baseline),
        "teacher_returns": baseline.teacher.returns.tolist(),
        "random_returns": baseline.random.tolist(),
        "idle_returns": baseline.idle.tolist(),
    }


def score_json(score: Score | None) -> Tree:
    if score is None:
        return {"score": None, "score_interval": None}
    return {"score": score.value, "score_interval": score.interval}


def unscored_json(why: str) -> Tree:
    return score_json(None) | {"score_note": why}


def _case_row(
    scorecard: Scorecard, compared: CaseComparison, policy: Scorecard | None = None
) -> Tree:
    case = compared.case
    return {
        "name": case.name,
        "teacher": case.teacher_name,
        "env": case.source.name,
        "teacher_parameters": case.teacher.parameters,
        **_case_json(scorecard, compared, policy),
    }


def _case_json(scorecard: Scorecard, compared: CaseComparison, policy: Scorecard | None) -> Tree:
    """Its returns are those of calm episodes, and its score is its worst condition's."""
    student, baseline = compared.calm.student, compared.calm.baseline
    figures = {
        **statistics_json(student),
        "episodes": len(student),
        **_teacher_json(baseline, scorecard.against),
        **_floors_json(baseline),
        "floor": baseline.floor_name,
        **score_json(compared.score),
    }
    if not baseline.is_paired:
        figures["paired"] = False
    if baseline.distinct:
        figures["distinct_episodes"] = min(baseline.distinct, len(student))
    if compared.score is None:
        figures["score_note"] = replace(scorecard, cases=[compared]).why_unscored
    else:
        figures["idle_score"] = float((baseline.idle - baseline.floor).mean() / baseline.lead)
        figures["random_score"] = float((baseline.random - baseline.floor).mean() / baseline.lead)
    own = None if policy is None else policy[compared.case.name]
    if own is not None:
        figures |= _policy_json(own.calm.student, own.score)
    if scorecard.is_robust:
        worst = compared.worst_condition
        figures["conditions"] = conditions_json(compared, scorecard.against, own)
        figures["worst_condition"] = None if worst is None else worst.kind
    return figures | abilities_json(scorecard, compared)


def _teacher_json(baseline: Baseline, against: ScoredAgainst) -> Tree:
    has_played = against is not ScoredAgainst.CALM_EPISODES
    return statistics_json(baseline.teacher if has_played else None, "teacher_")


def _floors_json(baseline: Baseline) -> Tree:
    figures = {}
    for name, returns in {"random": baseline.random, "idle": baseline.idle}.items():
        figures[f"{name}_return_mean"] = float(returns.mean())
        figures[f"{name}_return_std"] = float(returns.std())
    return figures


def _policy_json(episodes: Episodes, score: Score | None) -> Tree:
    value = None if score is None else score.value
    return statistics_json(episodes, "policy_") | {"policy_score": value}

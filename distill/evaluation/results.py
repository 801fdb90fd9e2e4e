"""A student's episodes beside its teacher's in each case, and the score over all of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from distill.arrays import Tree
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import CALM, Played, conditions_of, play_in, worst_case
from distill.evaluation.episodes import Player
from distill.evaluation.evaluator import Evaluator
from distill.policies.cases import Case, Cases, HeldOut, about
from distill.policies.policy import Policy
from distill.seeds import SELECTION_SEED
from distill.settings.schema import RobustSettings, StudentSettings
from distill.training.engine import Engine

log = logging.getLogger(__name__)

_LEAST_LEAD = 0.5  # of a teacher's lead over the floor at home, for it to set a scale elsewhere
_CHOOSING_EPISODES = 16  # on which the best teacher for a held-out environment is found


@dataclass(frozen=True)
class CaseResult:
    case: Case
    baseline: Baseline
    student: Played
    teacher: Played  # may lack the calm episodes, unless `is_robust`
    is_robust: bool

    @classmethod
    def play(
        cls,
        evaluator: Evaluator,
        case: Case,
        player: Player,
        robust: RobustSettings,
        baseline: Baseline | None = None,
    ) -> "CaseResult":
        """`baseline` is that of the evaluator's episodes, if it is known already."""
        conditions = conditions_of(robust)
        with about(case.name):
            ours = play_in(evaluator, player, conditions)
            needed = conditions if robust.enabled or baseline is None else ()
            theirs = play_in(evaluator, evaluator.player(case.teacher), needed)
            baseline = baseline or Baseline.beside(evaluator, theirs[CALM])
        return cls(case, baseline, ours, theirs, robust.enabled)

    def figures(self, among: int = 1) -> Tree:
        """As JSON. The interval allows for being the lowest `among` that many cases' scores."""
        calm = self.student[CALM]
        figures = calm.describe() | {"episodes": len(calm.returns)}
        figures |= self.baseline.score_summary(calm.returns, among)
        if self.is_robust:
            figures |= worst_case(self.baseline, self.student, self.teacher, among)
        return figures

    def row(self) -> Tree:
        source, teacher, name, teacher_name = self.case
        about_it = {"name": name, "teacher": teacher_name, "env": source.name}
        return about_it | {"teacher_parameters": teacher.parameters} | self.figures()


def summarise(results: Sequence[CaseResult]) -> Tree:
    """The figures of the case with the lowest score; and if the cases have names, each one's.

    A case that cannot be scored counts as the lowest, so that no gate passes without it.
    """
    if not results[0].case.name:
        return results[0].figures()
    rows = [each.row() for each in results]
    worst = dict(min(rows, key=lambda row: (row["score"] is not None, row["score"] or 0)))
    worst["worst_teacher"] = name = worst.pop("name")
    del worst["env"], worst["teacher"], worst["teacher_parameters"]
    if "score_note" in worst:
        worst["score_note"] = f"for {name}, {worst['score_note']}"
    if worst["score_interval"]:
        lows, highs = zip(*(r.figures(len(rows))["score_interval"] for r in results), strict=True)
        worst["score_interval"] = min(lows), min(highs)
    return worst | {"teachers": rows}


def held_out_scores(
    cases: Cases,
    student: Policy,
    engine: Engine,
    settings: StudentSettings,
    seed: int,
    figures: Tree,
) -> Tree:
    """The summary's `held_out`, if there is any. `figures` are those of the cases it trained in."""
    rows, at_home = [], {row["name"]: row for row in figures.get("teachers", ())}
    for each in cases.held_out:
        log.info("Evaluating in %s, which was held out.", each.name)
        with about(each.name):
            case = _with_teacher(each, cases.taught, engine, settings)
        with Evaluator(each.source, engine, settings, seed=seed) as evaluator:
            player = evaluator.player(student.told(each.told))
            row = CaseResult.play(evaluator, case, player, settings.robust).row()
        if case.name != each.name and _lead(row) < _LEAST_LEAD * _lead(at_home[case.name]):
            why = "no teacher does half as well there as in its own environment"
            row |= {"score": None, "score_interval": None, "score_note": why}
        rows.append(row | {"name": each.name, "scored_against": case.name})
    return {"held_out": rows} if rows else {}


def _lead(row: Tree) -> float:
    return float(row["teacher_return_mean"] - row[f"{row['floor']}_return_mean"])


def _with_teacher(
    held_out: HeldOut, taught: Sequence[Case], engine: Engine, settings: StudentSettings
) -> Case:
    source, teacher, name, teacher_name, told = held_out
    if teacher is not None:
        return Case(source, teacher, name, teacher_name)
    candidates = [each for each in taught if each.name == told] or taught
    with Evaluator(source, engine, settings, _CHOOSING_EPISODES, SELECTION_SEED) as evaluator:
        best = max(candidates, key=lambda each: evaluator.returns(each.teacher).mean())
    return best._replace(source=source)

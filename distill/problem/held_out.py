"""Scoring a student in the environments that it never trained in."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from distill.case_names import naming_case
from distill.evaluation.case import Case
from distill.evaluation.comparison import Scorecard
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.scorer import Scorer, acting_as
from distill.policies.policy import Policy
from distill.problem.problem import HeldOut, Problem
from distill.seeds import SELECTION_SEED

log = logging.getLogger(__name__)

_LEAST_LEAD = 0.5  # of a teacher's lead over the floor at home, for it to set a scale elsewhere
_CHOOSING_EPISODES = 16  # on which the best teacher for a held-out environment is found


@dataclass(frozen=True)
class HeldOutComparison:
    name: str
    scorecard: Scorecard  # of one case, which is named after the teacher that played there
    teacher_copes: bool  # if not, a score against it would flatter the student


def score_held_out(
    problem: Problem, student: Policy, scorer: Scorer, leads: Mapping[str, float]
) -> list[HeldOutComparison]:
    """On the scorer's seeds. `leads` has each teacher's lead over the floor in its own case."""
    results = []
    for held_out in problem.held_out:
        log.info("Evaluating in %s, which was held out.", held_out.name)
        case = held_out.own_case or _best_case_for(held_out, problem.cases, scorer)
        there = replace(scorer.on_seeds(scorer.seed, scorer.episodes), cases=[case])
        scorecard = there.score(acting_as(student.in_case(held_out.given_case)))
        lead = scorecard.worst.calm.baseline.lead
        copes = held_out.own_case is not None or lead >= _LEAST_LEAD * leads[case.name]
        results.append(HeldOutComparison(held_out.name, scorecard, copes))
    return results


def _best_case_for(held_out: HeldOut, cases: Sequence[Case], scorer: Scorer) -> Case:
    """The teacher that does best in the held-out environment, with that environment."""
    candidates = [each for each in cases if each.name == held_out.given_case] or cases
    source, engine, settings = held_out.source, scorer.engine, scorer.settings
    with (
        naming_case(held_out.name),
        Evaluator(source, engine, settings, _CHOOSING_EPISODES, SELECTION_SEED) as evaluator,
    ):
        best = max(candidates, key=lambda each: evaluator.returns(each.teacher).mean())
    return replace(best, source=source)

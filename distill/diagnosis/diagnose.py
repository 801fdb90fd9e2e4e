"""Diagnosing a weak student: the evidence, and then remedies in the order that it suggests."""

import logging

from distill.arrays import Tree
from distill.diagnosis.advice import Advice
from distill.diagnosis.confusion import confusions
from distill.diagnosis.evidence import gather_evidence
from distill.diagnosis.experiment import Experiment, trial_steps
from distill.diagnosis.review import Review
from distill.evaluation.conditions import CALM
from distill.settings.schema import ShrinkSettings

log = logging.getLogger(__name__)

_MOST_NAMED = 8  # cases for which it looks for another that they are mistaken for


def diagnose(review: Review, advice: Advice) -> Tree | None:
    """As JSON; None unless the score itself is below the bar.

    A wide interval has no cause in the student, and one that scores 1 has learnt all that it can.
    """
    scorecard, bar = review.scorecard, min(advice.bar, 1)
    if scorecard.score is None or scorecard.score.value >= bar:
        return None
    if advice.stored.student.own_code:  # which the run's settings name, and the user has not
        log.warning("a student with a loss or a network of your own gets no diagnosis.")
        return None
    log.info("The score is low; looking for the cause.")
    student, problem, engine = review.student, review.problem, review.engine
    steps = review.options.trial_steps or trial_steps(advice.stored, _training_seconds(advice))
    condition = scorecard.worst.worst_condition or CALM
    experiment = Experiment(
        student, problem, review.case, engine, review.settings, condition, steps
    )
    mistaken = []
    if len(problem.cases) > 1 and not problem.case_is_input:
        scores = {each.case.name: each.score.value for each in scorecard.cases if each.score}
        weak = [
            name for name in sorted(scores, key=lambda name: scores[name]) if scores[name] < bar
        ]
        mistaken = confusions(student, problem, weak[:_MOST_NAMED], engine, review.settings)
    evidence = gather_evidence(engine, student, review.teacher_states, review.own_states)
    is_fine_when_calm = scorecard.worst.scores[CALM].value >= bar
    lacks_disturbances = is_fine_when_calm and not advice.stored.robust.enabled
    remedies = experiment.remedies(evidence, lacks_disturbances, bool(mistaken))
    return advice.diagnosis(experiment.diagnose(remedies, bar), evidence, experiment, mistaken)


def _training_seconds(advice: Advice) -> float:
    """How long the student took to train; 0 if that is unknown, as for one of a search's many."""
    outcome = advice.run.outcome
    return 0 if outcome is None or isinstance(advice.stored, ShrinkSettings) else outcome.seconds

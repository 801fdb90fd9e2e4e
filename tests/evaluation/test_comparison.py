"""Scores of constructed episodes, in which the teacher gets 100 and the floor 0."""

from types import SimpleNamespace

import numpy as np
import pytest

from distill.envs.source import EnvSource
from distill.evaluation.case import Case
from distill.evaluation.comparison import CaseComparison, Comparison, Scorecard
from distill.evaluation.conditions import CALM, Condition
from distill.evaluation.episodes import Episodes
from distill.reports.results import scorecard_json
from tests.constructed import baseline_of_returns

PUSHED = Condition("push", 0.5, "pushes")


def compared(student, teacher=100.0, count=40):
    baseline = baseline_of_returns(np.full(count, teacher), np.zeros(count))
    return Comparison(Episodes.of_returns(np.full(count, float(student))), baseline)


def case(name, calm, pushed):
    return CaseComparison(
        Case(EnvSource("Pendulum-v1"), SimpleNamespace(parameters=1), name),
        {CALM: calm, PUSHED: pushed},
    )


def test_the_score_is_that_of_the_worst_condition_in_the_worst_case():
    light = case("light", compared(99), compared(90))
    heavy = case("heavy", compared(95), compared(40, teacher=50))
    scorecard = Scorecard([light, heavy], is_robust=True)
    assert (scorecard.worst, heavy.worst_condition) == (heavy, PUSHED)
    assert scorecard.score.value == pytest.approx(0.8)
    assert scorecard_json(scorecard)["score"] == pytest.approx(0.8)


def test_a_condition_that_defeats_the_teacher_is_not_held_against_the_student():
    only = case("", compared(97), compared(-5, teacher=0))
    assert list(only.scores) == [CALM] and only.score.value == pytest.approx(0.97)


def test_a_case_whose_teacher_is_at_the_floor_leaves_no_score():
    useless = case("useless", compared(5, teacher=0), compared(90))
    scorecard = Scorecard([case("good", compared(99), compared(99)), useless])
    assert scorecard.score is None and scorecard.worst is useless
    assert "no better than random actions" in scorecard.why_unscored


def test_more_episodes_count_by_their_number():
    joined = compared(100, count=30).extended(compared(60, count=10))
    assert len(joined.student) == 40 and joined.score.value == pytest.approx(0.9)

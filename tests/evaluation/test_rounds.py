import numpy as np
import pytest

from distill.evaluation import score
from distill.evaluation.comparison import CaseComparison, Comparison
from distill.evaluation.conditions import CALM, Condition
from distill.evaluation.episodes import Episodes
from distill.evaluation.rounds import ROUND, Rounds
from tests.constructed import baseline_of_returns


def played_in_rounds(rounds, students, rng):
    """`students` has the mean score of each condition's other episodes, and its chance of a fall.

    A fall scores 0, which is the worst for an interval.
    """
    conditions = [CALM, *(Condition(str(i)) for i in range(1, len(students)))]
    by_condition = dict(zip(conditions, students, strict=True))

    def a_round(condition):
        mean, chance = by_condition[condition]
        teacher = rng.normal(1, 0.03, ROUND)
        student = rng.normal(mean, 0.03, ROUND) * (rng.random(ROUND) >= chance)
        baseline = baseline_of_returns(teacher, np.zeros(ROUND))
        return Comparison(Episodes.of_returns(student), baseline)

    first = {each: a_round(each) for each in conditions}
    return CaseComparison(None, rounds.play(first, lambda key, each: each.extended(a_round(key))))


def counts(compared):
    return [len(each.student) for each in compared.by_condition.values()]


def test_episodes_go_to_the_conditions_near_the_bar():
    students = [(1.02, 0), (0.95, 0), (0.7, 0), (1.02, 0)]
    compared = played_in_rounds(Rounds.around(0.95, 50), students, np.random.default_rng(0))
    assert counts(compared) == [25, 125, 25, 25]


def test_all_conditions_together_take_no_more_than_before():
    compared = played_in_rounds(Rounds.around(0.95, 50), [(0.95, 0)] * 4, np.random.default_rng(0))
    assert counts(compared) == [50] * 4


def test_a_good_score_plays_on_until_its_lower_end_clears_the_bar():
    rounds = Rounds.to_clear(0.95, 400)
    compared = played_in_rounds(rounds, [(1, 0), (1, 0)], np.random.default_rng(0))
    assert compared.score.interval[0] >= 0.95
    assert all(ROUND < count < 400 for count in counts(compared))


def test_one_clear_failure_ends_all_rounds():
    rounds = Rounds(lambda each: True, 400, settles_all=lambda each: each.score.value < 0.8)
    assert counts(played_in_rounds(rounds, [(1, 0), (0.5, 0)], np.random.default_rng(0))) == [
        25,
        25,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "students",
    [[(1, 0.06), (1, 0), (1, 0)], [(1, 0.1), (0.99, 0.02), (1, 0)], [(0.95, 0)] * 3],
    ids=["rare falls", "more falls", "all at the bar"],
)
def test_the_interval_of_the_worst_condition_keeps_its_coverage(students, monkeypatch):
    monkeypatch.setattr(score, "_DRAWS", 400)
    monkeypatch.setattr(score, "_RESAMPLES", 10)
    truth, rng = min(mean * (1 - chance) for mean, chance in students), np.random.default_rng(0)
    runs = (played_in_rounds(Rounds.around(0.95, 50), students, rng) for _ in range(300))
    low, high = np.transpose([each.score.interval for each in runs])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.95

"""How many episodes a confirmation plays, and on which seeds, with constructed returns."""

from types import SimpleNamespace

import numpy as np
import pytest

from distill.evaluation.comparison import Comparison
from distill.evaluation.conditions import CALM, Condition
from distill.evaluation.episodes import Episodes
from distill.search.confirmation import is_out_of_reach, passes_early
from distill.search.history import Confirmed, History
from distill.search.verdicts import Bar
from distill.settings.resolve import resolve
from distill.settings.schema import ShrinkSettings
from tests.constructed import baseline_of_returns

USUAL = 300
NO_SHORTFALL = {"shrink.check_early_ends": False, "shrink.action_rate": 0}
SETTINGS = resolve(
    ShrinkSettings,
    {"env": "Hopper-v5", "eval.episodes": USUAL, "robust.enabled": True} | NO_SHORTFALL,
)
BAR = Bar(SETTINGS, None, SimpleNamespace(failure_cost=1.0), is_adaptive=True)
ROUGH = Condition.of(SETTINGS.robust, "rough", 0.1)


@pytest.fixture(autouse=True)
def coarse_intervals(monkeypatch):
    monkeypatch.setattr("distill.evaluation.score._DRAWS", 300)
    monkeypatch.setattr("distill.evaluation.score._RESAMPLES", 10)


def confirm(rng, mean, sigma, falls=0.0):
    """Whether such a student passes on rough ground, and after how many episodes."""
    most = BAR.most_episodes(ROUGH)
    teacher = rng.normal(1, 0.02, most)
    student = rng.normal(mean, sigma, most) * (rng.random(most) >= falls)
    for n in (*range(50, USUAL, 50), *range(USUAL, most + 1, USUAL)):
        baseline = baseline_of_returns(teacher[:n], np.zeros(n))
        look = Comparison(Episodes.of_returns(student[:n]), baseline)
        if passes_early(BAR, look) or (n >= USUAL and is_out_of_reach(BAR, look, ROUGH)):
            break
    return BAR.is_cleared(look), n


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mean", "sigma", "falls"), [(0.95, 0.3, 0), (0.95, 0.1, 0), (1, 0.02, 0.05)]
)
def test_looking_again_and_again_lets_few_students_at_the_bar_through(mean, sigma, falls):
    rng = np.random.default_rng(0)
    assert np.mean([confirm(rng, mean, sigma, falls)[0] for _ in range(300)]) <= 0.04


@pytest.mark.slow
def test_a_perfect_student_passes_where_returns_vary_too_much_for_the_usual_episodes():
    """With 300 episodes, 1.96 × 0.4 / √300 is 0.045, so about half would fail."""
    rng = np.random.default_rng(0)
    assert np.mean([confirm(rng, 1.0, 0.4)[0] for _ in range(60)]) >= 0.85


def test_only_a_student_in_doubt_gets_more_than_the_usual_episodes():
    rng = np.random.default_rng(0)
    assert confirm(rng, 0.85, 0.3) == (False, USUAL)
    passes, episodes = confirm(rng, 1.0, 0.02)
    assert passes and episodes < USUAL
    assert BAR.most_episodes(CALM) == USUAL


def test_the_next_confirmation_has_none_of_the_seeds_of_the_longest_one_before():
    history = History(confirmations=[Confirmed(0, 0, USUAL, True, None, None, {})])
    assert history.next_seed(SETTINGS) >= BAR.most_episodes(ROUGH)


def test_screening_gets_the_teachers_episodes_of_every_confirmation():
    confirmations = [
        Confirmed(0, 0, 2, True, None, None, {"/calm": [1.0, 2.0]}),
        Confirmed(1, 2, 2, False, None, None, {"/calm": [3.0], "/push": [4.0]}),
    ]
    assert History(confirmations=confirmations).teacher_returns("/calm") == [1, 2, 3]

"""Rare falls and chattering, which a mean return hides."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import stats

from distill.evaluation.behaviour import chattering, more_failures
from distill.evaluation.episodes import Episodes


def episodes(early=0, count=200, early_return=300.0, rate=0.2):
    """Of 11 steps. Those that last to the end get 700."""
    ends, changes = np.arange(count) < early, np.full(count, 10 * rate**2)
    return Episodes(0, np.where(ends, early_return, 700), np.full(count, 11), ends, ends, changes)


@pytest.mark.parametrize(
    ("ours", "theirs", "fails"),
    [(4, 0, True), (3, 0, False), (0, 4, False), (40, 33, False), (50, 33, True), (200, 0, True)],
)
def test_significantly_more_falls(ours, theirs, fails):
    assert bool(more_failures(episodes(ours), episodes(theirs))) == fails
    # The mid-p value lies between those of Fisher's test for this table and the next more extreme.
    table = np.array([[ours, 200 - ours], [theirs, 200 - theirs]])
    assert fails or stats.fisher_exact(table, "greater").pvalue > 0.05


def test_early_ends_that_are_successes_are_no_failures():
    teacher = episodes(20, early_return=900)
    assert not more_failures(episodes(100, early_return=900), teacher)
    assert not more_failures(episodes(200, early_return=900), teacher)


@pytest.mark.parametrize("share", [0.005, 0.02, 0.2])
def test_a_student_that_falls_as_often_as_its_teacher_fails_about_one_time_in_20_at_most(share):
    counts = np.random.default_rng(0).binomial(200, share, (400, 2))
    failed = [bool(more_failures(episodes(a), episodes(b))) for a, b in counts]
    assert np.mean(failed) < 0.07


@pytest.mark.parametrize(
    ("ours", "theirs", "space", "fails"),
    [
        (0.5, 0.2, Box(-1, 1, (2,)), True),
        (0.39, 0.2, Box(-1, 1, (2,)), False),
        (0.015, 0.0, Box(-1, 1, (2,)), False),
        (0.015, 0.0, Box(-0.1, 0.1, (2,)), True),
        (0.5, 0.2, Box(-100, 100, (2,)), True),
        (3.0, 0.2, Discrete(9), False),  # the numbers of choices have no distance
    ],
)
def test_a_much_higher_action_rate(ours, theirs, space, fails):
    teacher = episodes(rate=theirs)
    assert bool(chattering(episodes(rate=ours), teacher, space, 2.0)) == fails

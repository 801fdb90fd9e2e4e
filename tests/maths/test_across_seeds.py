import numpy as np
import pytest
from scipy import stats

from distill.maths import across_seeds

TRIALS = 4000  # at which a share of 5% has a standard error of 0.35%


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_the_interval_covers_the_true_mean_95_times_in_100(seeds):
    mean, margin = across_seeds.mean_and_margin(
        np.random.default_rng(seeds).normal(0.8, 0.05, (seeds, TRIALS))
    )
    assert (np.abs(mean - 0.8) < margin).mean() == pytest.approx(0.95, abs=0.011)


@pytest.mark.parametrize(
    ("sizes", "sigmas"), [((3, 3), (1, 1)), ((3, 3), (1, 5)), ((2, 10), (5, 1)), ((5, 5), (1, 1))]
)
def test_equal_groups_are_called_different_at_most_5_times_in_100(sizes, sigmas):
    rng = np.random.default_rng(0)
    groups = [rng.normal(0, sigma, (TRIALS, n)) for n, sigma in zip(sizes, sigmas, strict=True)]
    p_values = np.array(list(map(across_seeds.p_value, *groups)))
    assert (p_values < 0.05).mean() < 0.061


def test_a_real_difference_is_found():
    rng = np.random.default_rng(0)
    p_values = map(across_seeds.p_value, rng.normal(0, 1, (500, 5)), rng.normal(3, 1, (500, 5)))
    assert np.mean([each < 0.05 for each in p_values]) > 0.9


def test_the_figures_are_scipys_and_holms():
    one, other = np.random.default_rng(0).normal(0, [[1], [3]], (2, 9))
    assert across_seeds.interquartile_mean(one) == pytest.approx(stats.trim_mean(one, 0.25))
    t = stats.ttest_ind(one, other, equal_var=False).statistic
    assert across_seeds.p_value(one, other) == pytest.approx(2 * stats.t.sf(abs(t), 8))
    np.testing.assert_allclose(
        across_seeds.adjusted(np.array([0.04, 0.01, 0.03])), [0.06, 0.03, 0.06]
    )

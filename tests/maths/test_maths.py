import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.buffers import RolloutBuffer
from torch import distributions

from distill.maths.distributions import Categorical, Gaussian
from distill.maths.moments import Moments
from distill.maths.returns import generalised_advantages, running_returns

seeds = st.integers(0, 2**32 - 1)


def column(*values):
    return np.array(values)[:, None]


@pytest.mark.parametrize(
    ("terminated", "expected"), [(True, [1.0, 0.0, 2.5]), (False, [2.25, 5, 2.5])]
)
def test_advantages_bootstrap_at_a_time_limit_and_not_at_a_termination(terminated, expected):
    # δ = [1 + ½·2 − 1, 2 + ½·10 − 2 (or 2 − 2), 3 + ½·5 − 3], and γλ = ¼.
    rewards = values = column(1.0, 2.0, 3.0)
    ends = column(False, terminated, False), column(False, True, False)
    advantages = generalised_advantages(rewards, values, column(2.0, 10.0, 5.0), *ends, 0.5, 0.5)
    assert advantages[:, 0].tolist() == expected


def test_advantages_match_stable_baselines3():
    rng = np.random.default_rng(0)
    rewards, values, done = (
        rng.normal(size=(20, 3)),
        rng.normal(size=(21, 3)),
        rng.random((20, 3)) < 0.2,
    )
    buffer = RolloutBuffer(20, Box(0, 1), Box(0, 1), gae_lambda=0.9, gamma=0.97, n_envs=3)
    buffer.rewards[:], buffer.values[:], buffer.episode_starts[1:] = rewards, values[:-1], done[:-1]
    buffer.compute_returns_and_advantage(torch.tensor(values[-1]), done[-1])
    ours = generalised_advantages(rewards, values[:-1], values[1:], done, done, 0.97, 0.9)
    np.testing.assert_allclose(ours, buffer.advantages, atol=1e-5)


def test_running_returns_restart_with_each_episode():
    done = column(False, True, False)
    returns, carried = running_returns(column(1.0, 1.0, 1.0), done, np.array([4.0]), 0.5)
    assert (returns[:, 0].tolist(), carried.tolist()) == ([3, 2.5, 1], [1])


@pytest.mark.slow
@given(seeds)
def test_gaussian_matches_torch(seed):
    p, q = torch.tensor(np.random.default_rng(seed).normal(size=(2, 5, 6)))
    ours, choice = Gaussian(3), q[:, :3]
    theirs, other = (distributions.Normal(x[:, :3], x[:, 3:].exp()) for x in (p, q))
    torch.testing.assert_close(ours.log_prob(p, choice), theirs.log_prob(choice).sum(1))
    torch.testing.assert_close(ours.entropy(p), theirs.entropy().sum(1))
    torch.testing.assert_close(ours.kl(p, q), distributions.kl_divergence(theirs, other).sum(1))


@given(seeds)
def test_categorical_matches_torch(seed):
    logits = torch.tensor(np.random.default_rng(seed).normal(size=(2, 4, 5)))
    theirs, other = (
        [distributions.Categorical(logits=g) for g in x.split([2, 3], 1)] for x in logits
    )
    p, q = (torch.cat([group.logits for group in groups], 1) for groups in (theirs, other))
    ours, choice = Categorical((2, 3)), torch.tensor([[0, 2], [1, 0], [1, 1], [0, 0]])
    log_prob = sum(group.log_prob(choice[:, i]) for i, group in enumerate(theirs))
    torch.testing.assert_close(ours.log_prob(p, choice), log_prob)
    torch.testing.assert_close(ours.entropy(p), sum(group.entropy() for group in theirs))
    torch.testing.assert_close(ours.kl(p, q), sum(map(distributions.kl_divergence, theirs, other)))


def test_samples_follow_their_distributions():
    rng = np.random.default_rng(0)
    draws = Gaussian(1).sample(np.tile(np.float32([3, np.log(2)]), (20000, 1)), rng)
    assert (draws.mean(), draws.std()) == pytest.approx((3, 2), abs=0.05)
    draws = Categorical((3,)).sample(np.tile(np.log(np.float32([0.1, 0.3, 0.6])), (20000, 1)), rng)
    assert np.bincount(draws[:, 0].astype(int)) / 20000 == pytest.approx([0.1, 0.3, 0.6], abs=0.015)


@given(seeds, st.lists(st.integers(1, 30), min_size=1, max_size=5))
def test_moments_of_batches_are_those_of_the_whole(seed, sizes):
    rows = np.random.default_rng(seed).normal(1e3, 2, (sum(sizes), 2))
    moments = Moments(2)
    for batch in np.split(rows, np.cumsum(sizes)[:-1]):
        moments.add(batch)
    np.testing.assert_allclose([moments.mean, moments.variance], [rows.mean(0), rows.var(0)])

"""What a point of the return's curve averages."""

import numpy as np
import pytest
from gymnasium.spaces import Box

import distill
from distill.training.recent import EpisodesInOrder


class Lottery(distill.Task):
    """Whatever is done, one episode in five succeeds within 10 steps. The others time out."""

    action_space, time_limit, episode_arrays = Box(-1, 1, (1,)), 100, {"left": 1}

    def start(self, ids, rng):
        self.left[ids] = np.where(rng.random(1) < 0.2, rng.integers(1, 11, 1), 1000)

    def step(self, actions):
        self.left -= 1

    def observe(self):
        return self.left / 1000

    def reward(self, actions):
        return self.terminated().astype(float)

    def terminated(self):
        return self.left[:, 0] <= 0


def test_no_point_favours_the_episodes_that_end_soonest():
    settings = {"rollout.envs": 64, "rollout.steps": 16, "optim.epochs": 1, "eval.episodes": 2}
    run = distill.train_teacher(Lottery, steps=64 * 16 * 25, threads=1, settings=settings)
    returns = run.metrics["return_mean"]
    assert np.isnan(returns[:6]).all()  # by then, only successes have ended
    assert returns[6:] == pytest.approx(0.2, abs=0.15)  # 3σ of 64 episodes
    assert run.metrics["episodes"][0] > 0


def played(episodes, lengths_by_copy, steps, restored_at=None):
    """The mean length after each step, where each copy's episodes all have one length."""
    ends, lengths, means = np.array(lengths_by_copy), np.zeros(len(lengths_by_copy), int), []
    for step in range(steps):
        if step == restored_at:
            saved, episodes = episodes.snapshot(), EpisodesInOrder(episodes.window, len(ends), 9)
            episodes.restore(saved)
        lengths += 1
        if (done := lengths == ends).any():
            episodes.end(done, np.zeros(len(ends), bool), lengths.astype(float), lengths)
        lengths[done] = 0
        means.append(episodes.means()["length_mean"])
    return means


@pytest.mark.parametrize("restored_at", [None, 2])
def test_episodes_count_in_the_order_that_they_began(restored_at):
    means = played(EpisodesInOrder(99, 2, 9), [3, 1], 6, restored_at)
    np.testing.assert_equal(means, [np.nan, np.nan, 1.5, 1.5, 1.5, 1.5])


def test_an_episode_that_never_ends_does_not_hold_back_the_others_for_ever():
    assert played(EpisodesInOrder(99, 2, None), [-1, 1000], 11_000)[-1] == 1000

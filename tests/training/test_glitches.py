"""One huge but finite number must not ruin the running statistics, and so the rest of a run."""

import logging

import numpy as np
import pytest

import distill
from distill.maths.glitches import RewardGlitches, without_glitches
from distill.maths.moments import Moments

VALID = np.ones((32, 64), bool)


def rewards(rng):
    return rng.uniform(-1, 0, VALID.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spike", "size", "note"),
    [
        ("reward_spike", 1e6, "At step 6,336, copy 0 got a reward of -1e+06"),
        ("reward_spike", 2e3, "At step 6,336, copy 0 got a reward of -2e+03"),
        ("sensor_spike", 1e6, "Near step 6,337, input 2 was 1e+06"),
    ],
)
def test_a_teacher_learns_as_it_does_without_the_glitch(shared, caplog, spike, size, note):
    """The spike is in the 99th step of 64 copies. Without it, the return is about −10."""
    caplog.set_level(logging.INFO)
    env, settings = f"{shared}/inputs/cases/glitch.py:Point", {f"env_kwargs.{spike}": size}
    run = distill.train_teacher(env, steps="100k", threads=1, settings=settings)
    assert run.summary["return_mean"] > -15 and note in caplog.text


@pytest.mark.parametrize("rollout", [0, 7])
def test_a_huge_reward_is_found_even_in_the_first_rollout(rollout):
    rng, glitches = np.random.default_rng(0), RewardGlitches()
    assert not any(glitches.find(rewards(rng), VALID).any() for _ in range(rollout))
    spiked = rewards(rng)
    spiked[3:9, 5] = -1e6
    np.testing.assert_array_equal(glitches.find(spiked, VALID), spiked == -1e6)


@pytest.mark.parametrize(("every", "found"), [(1, 4), (20, 10)])
def test_huge_rewards_are_the_tasks_own_only_if_they_are_common(every, found):
    rng, glitches, count = np.random.default_rng(0), RewardGlitches(), 0
    for number in range(1, 201):
        batch = rewards(rng)
        batch[0, 0] = 1000 if number % every == 0 else 0
        count += glitches.find(batch, VALID).sum()
    assert count == found


def test_the_first_reward_of_a_sparse_task_is_no_glitch():
    glitches, batch = RewardGlitches(), np.zeros(VALID.shape)
    glitches.find(batch, VALID)
    batch[0, 0] = 100
    assert not glitches.find(batch, VALID).any()


def test_only_a_glitch_is_left_out_of_the_inputs_statistics():
    rng, earlier = np.random.default_rng(0), Moments(3)
    rows = np.stack([rng.normal(size=2048), rng.standard_t(3, 2048), np.zeros(2048)], 1)
    rows[7, 2] = 500  # a first contact
    assert without_glitches(rows, earlier) is rows
    spiked = rows.copy()
    spiked[9, 0] = 1e6
    for _ in range(2):
        mended = without_glitches(spiked, earlier)
        assert np.argwhere(mended != spiked).tolist() == [[9, 0]]
        earlier.add(mended)
    np.testing.assert_allclose(earlier.sigma, rows.std(0), rtol=0.01)

import pickle
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import distill
from distill.runs.places import pretrained_teachers
from distill.storage import load_tree, save_tree
from tests.helpers import QUICK, Counter, play_in_gymnasium


def test_predict_is_the_files_arithmetic(teacher_run):
    saved = {k.removeprefix("network."): v for k, v in load_file(teacher_run.policy_path).items()}
    observations = np.random.default_rng(0).normal(size=(6, 10))
    x = ((observations - saved["normaliser.mean"]) * saved["normaliser.scale"]).clip(-10, 10)
    for i in range(3):
        x = (np.tanh(x) if i else x) @ saved[f"layers.{i}.weight"].T + saved[f"layers.{i}.bias"]
    policy = distill.load_policy(teacher_run)
    np.testing.assert_allclose(policy.predict(observations)[0], x.clip(-1, 1), atol=1e-5)
    action, state = policy.predict(observations[0].tolist())
    assert action.shape == (2,) and state is None and policy.parameters == 4994
    drawn, _ = policy.predict(np.tile(observations[0], (500, 1)), deterministic=False)
    assert drawn.std(0).min() > 0.3 and abs(drawn).max() == 1


@pytest.mark.parametrize("observation", [np.zeros(9), np.zeros((2, 3, 10)), np.full(10, np.nan)])
def test_predict_refuses_an_impossible_observation(teacher_run, observation):
    with pytest.raises(distill.InputError, match="observation"):
        distill.load_policy(teacher_run).predict(observation)


def test_stable_baselines3_can_evaluate_our_policy():
    policy = distill.load_policy("pretrained:CartPole-v1")
    assert evaluate_policy(policy, make_vec_env("CartPole-v1", 2, seed=0), 2)[0] == 500


@pytest.mark.parametrize("backend", ["auto", "serial"])
def test_episode_i_is_gymnasiums_from_seed_s_plus_i(teacher_run, backend):
    result = distill.evaluate(
        teacher_run, episodes=67, seed=5, settings={"rollout.backend": backend}
    )
    env, seeds = gymnasium.make("Reacher-v5"), [5, 6, 40, 71]
    expected = play_in_gymnasium(distill.load_policy(teacher_run), env, seeds)
    np.testing.assert_allclose([result.returns[s - 5] for s in seeds], expected, rtol=1e-4)
    assert len(result.returns) == 67


def test_evaluation_plays_long_and_short_episodes_to_their_ends():
    run = distill.train_teacher("CartPole-v1", steps=256, settings=QUICK)
    expected = play_in_gymnasium(distill.load_policy(run), gymnasium.make("CartPole-v1"), range(13))
    assert distill.evaluate(run, episodes=13).returns == expected and len(set(expected)) > 1


def test_an_endless_environment_is_cut_off_and_says_so(caplog):
    settings = QUICK | {"eval.max_steps": 30}
    run = distill.train_teacher(lambda: Counter(ending=None), steps=256, settings=settings)
    assert run.summary["return_mean"] == 30 and "4 of 4 episodes were cut off at 30" in caplog.text


def test_our_work_leaves_the_callers_random_streams_and_threads_alone():
    def state():
        streams = (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
        )
        return streams, torch.get_num_threads()

    before = state()
    distill.train_student(steps=256, settings=QUICK)
    assert state() == before


@pytest.mark.slow
@pytest.mark.parametrize("env", pretrained_teachers())
def test_a_pretrained_teacher_earns_what_its_summary_says(env):
    run = pretrained_teachers()[env]
    assert run.settings.env == env
    result, summary = distill.evaluate(f"pretrained:{env}", episodes=8), run.summary
    margin = 1.5 * summary["return_std"] + 0.02 * abs(summary["return_mean"])
    assert result.return_mean == pytest.approx(summary["return_mean"], abs=margin)


@given(data=st.data())
def test_any_cut_or_flipped_byte_is_refused_or_harmless(teacher_run, tmp_path_factory, data):
    original = teacher_run.policy_path.read_bytes()
    place = data.draw(st.integers(0, 2500) | st.integers(0, len(original) - 1))
    flipped = bytes([original[place] ^ data.draw(st.integers(1, 255))]) + original[place + 1 :]
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(original[:place] + data.draw(st.sampled_from([b"", flipped])))
    try:
        action = distill.load_policy(path).predict(np.ones(10))[0]
    except distill.InputError as error:
        assert str(path) in str(error)
    else:
        assert (action == distill.load_policy(teacher_run).predict(np.ones(10))[0]).all()


def test_foreign_newer_and_boastful_files_are_refused(teacher_run, cli):
    Path("pickle").write_bytes(pickle.dumps([1, 2]))
    save_file({"a": np.zeros(1)}, "foreign")
    metadata = safe_open(teacher_run.policy_path, "numpy").metadata()
    save_file(load_file(teacher_run.policy_path), "newer", metadata | {"version": "99"})
    tree = load_tree(teacher_run.policy_path, "policy")
    tree["architecture"]["hidden"] = [8192] * 16
    save_tree(Path("boastful"), "policy", tree)
    cli("inspect", "pickle").refused("seems to be a pickle")
    cli("inspect", "foreign").refused("not a chain of linear layers")
    cli("inspect", "newer").refused("format version 99", "Upgrade")
    cli("inspect", "boastful").refused("fewer weights")
    cli("inspect", teacher_run.path / "checkpoint.safetensors").refused("distill-checkpoint")


@pytest.mark.parametrize(("old", "new"), [(b'"F32"', b'"I32"'), (b"[64,10]", b"[10,64]")])
def test_a_changed_type_or_shape_fails_the_checksum(teacher_run, cli, old, new):
    Path("changed").write_bytes(teacher_run.policy_path.read_bytes().replace(old, new, 1))
    cli("inspect", "changed").refused("checksum")

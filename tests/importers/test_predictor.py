"""Objects with Stable-Baselines3's `predict` as policies."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import distill
from tests.helpers import QUICK, play_in_gymnasium

STEPS = np.random.default_rng(0).normal(size=(4, 5, 3)).astype("f4")  # steps, episodes, Pendulum
INTEGRAL = """
import numpy as np

class Integral:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        total = 0.1 * observation[:, 2:] + (0 if state is None else state["total"])
        return total, {"total": total}

instance = Integral()
"""


@pytest.mark.parametrize("name", ["Integral", "instance"])
def test_each_episode_has_its_own_memory(name):
    Path("mine.py").write_text(INTEGRAL)
    policy, state, total = distill.load_policy(f"mine.py:{name}", "Pendulum-v1"), None, 0
    for number, step in enumerate(STEPS):
        starts = np.arange(5) == number
        total = np.where(starts[:, None], 0, total) + 0.1 * step[:, 2:]
        actions, state = policy.predict(step, state, starts)
        np.testing.assert_allclose(actions, total, atol=1e-6)


@pytest.mark.slow
def test_it_teaches_in_batches_and_the_run_resumes(cli, caplog):
    Path("mine.py").write_text(INTEGRAL)
    run = distill.train_student("mine.py:Integral", "Pendulum-v1", steps=256, settings=QUICK)
    assert "different actions" not in caplog.text
    resumed = cli("resume", run.path, "--steps", 512, "--teacher", "mine.py:Integral", "--json")
    assert resumed.json["steps"] == 512


@pytest.mark.slow
def test_a_student_learns_from_one():
    class Lean:
        batches = frozenset()

        def predict(self, observation, state, episode_start, deterministic):
            Lean.batches |= {len(observation)}
            return torch.tensor(observation @ [0.1, 0.3, 3, 1] > 0), None

    run = distill.train_student(Lean(), "CartPole-v1", steps=8192, seed=0, settings=QUICK)
    assert run.summary["teacher_return_mean"] == 500 and run.summary["return_mean"] > 400
    assert max(Lean.batches) >= 4


@pytest.mark.slow
def test_a_recurrent_model_in_vec_normalize_plays_as_it_does_itself(caplog):
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
    small = {"lstm_hidden_size": 4, "n_lstm_layers": 2, "net_arch": [8], "ortho_init": False}
    model = RecurrentPPO(
        "MlpLstmPolicy", env, n_steps=32, batch_size=32, policy_kwargs=small, seed=0
    )
    policy, ours, theirs = distill.load_policy(model.learn(32)), None, None
    for step in STEPS:
        expected, theirs = model.predict(env.normalize_obs(step), theirs, deterministic=True)
        actions, ours = policy.predict(step, ours)
        np.testing.assert_allclose(actions, expected, atol=1e-6)
    result = distill.evaluate(model, "Pendulum-v1", episodes=2, seed=7)
    in_turn = play_in_gymnasium(policy, gymnasium.make("Pendulum-v1"), [7, 8])
    assert result.return_mean == pytest.approx(np.mean(in_turn), 1e-4) and not caplog.records
    model.save("model")
    distill.load_policy(RecurrentPPO.load("model"))
    assert "loaded without it" in caplog.text


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda x: x[:, :1], "actions and the next state"),
        (lambda x: (x[0, :1], None), "for each of the 2 observations"),
        (lambda x: (x[:, :1] * np.nan, None), "finite"),
        (lambda x: (x[:, :1], np.zeros(7)), "one axis for the batch"),
        (lambda x: (x[:, :1], object()), "arrays of numbers"),
    ],
)
def test_a_wrong_result_is_named(result, words):
    class Wrong:
        def predict(self, observation, state, episode_start, deterministic):
            return result(observation)

    with pytest.raises(distill.InputError, match=words):
        distill.load_policy(Wrong(), "Pendulum-v1")


def test_a_class_with_another_predict_is_told_the_signature(cli):
    Path("mine.py").write_text("class Model:\n    def predict(self, x):\n        return x\n")
    cli("evaluate", "mine.py:Model", "--env", "Pendulum-v1").refused("episode_start")

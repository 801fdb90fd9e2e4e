"""Real agents trained by other people, against their recorded answers."""

import json
import subprocess
import sys

import numpy as np
import pytest

import distill
from tests.helpers import QUICK, QUICK_FLAGS

AGENTS = [
    *("dqn/CartPole-v1_1", "ppo/Acrobot-v1_1", "ppo/CartPole-v1_1", "ppo/HalfCheetah-v3_1"),
    *("ppo/Pendulum-v1_1", "ppo/Swimmer-v3_1", "sac/HalfCheetah-v3_1", "sac/Pendulum-v1_1"),
    *("trpo/Hopper-v3_1", "trpo/Walker2d-v3_1"),
]


@pytest.fixture
def zoo(shared):
    return shared / "teachers/zoo"


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_actions_sigma_and_returns_are_the_recorded_ones(zoo, agent):
    expected = json.loads((zoo / "expected.json").read_text())[agent]
    policy = distill.load_policy(next((zoo / agent).glob("*.zip")))
    observations = np.float32(expected["observations"])
    assert policy.env == expected["env"]
    state, states = policy.initial_state(1), []
    for _ in range(1000):  # a time feature counts the steps
        states.append(state[0])
        state = policy.forward(observations[:1], state)[1]
    state = np.array(states)[expected["episode_steps"]]
    np.testing.assert_allclose(
        policy.predict(observations, state)[0], expected["actions"], atol=1e-4
    )
    if "std" in expected:
        parameters, _ = policy.forward(observations, state)
        np.testing.assert_allclose(np.exp(np.hsplit(parameters, 2)[1]), expected["std"], atol=1e-4)
    result = distill.evaluate(policy, episodes=20, seed=1000)
    noise = np.hypot(result.return_std, expected["return_std"]) / np.sqrt(20)
    assert result.return_mean == pytest.approx(expected["return_mean"], abs=3 * noise + 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn/CartPole-v1_1", "sac/Pendulum-v1_1", "ppo/Acrobot-v1_1"])
def test_a_student_learns_with_no_warning_and_resumes_from_its_own_copy(zoo, agent, caplog):
    run = distill.train_student(zoo / agent, steps=16_000, settings={"eval.episodes": 10})
    assert run.summary["score"] > 0.9 and not caplog.records
    again = distill.resume(run, steps=18_000)
    assert (
        again.summary["teacher_return_mean"]
        == distill.evaluate(zoo / agent, episodes=10).return_mean
    )


def test_inspect_names_the_files_and_the_assumptions(zoo, cli):
    facts = cli("inspect", zoo / "ppo/HalfCheetah-v3_1/HalfCheetah-v3", "--json").json
    assert (facts["parameters"], facts["layers"], facts["activation"]) == (
        71942,
        [17, 256, 256, 6],
        "relu",
    )
    names = {name.rpartition("/")[2] for name in facts["files"]}
    assert names == {"HalfCheetah-v3.zip", "vecnormalize.pkl", "config.yml", "args.yml"}
    assert "HalfCheetah-v3 no longer exists" in facts["assumed"][0]


@pytest.mark.slow
def test_lost_or_foreign_statistics_are_diagnosed(zoo, cli):
    flags = ["student", "--steps", 1, *QUICK_FLAGS, "--teacher"]
    lost = cli(*flags, zoo / "ppo/HalfCheetah-v3_1", "--normalizer", "none", "--env", "Walker2d-v4")
    assert "no better than the floor" in lost.err and "trained on HalfCheetah-v4" in lost.err
    other = zoo / "trpo/Walker2d-v3_1/Walker2d-v3/vecnormalize.pkl"
    foreign = cli(*flags, zoo / "ppo/HalfCheetah-v3_1", "--normalizer", other)
    assert "far outside its stored statistics" in foreign.err
    cli(*flags, zoo / "trpo/Hopper-v3_1", "--normalizer", other).refused(
        "of 17 observations", "takes 11"
    )


def test_the_isaac_lab_checkpoint_agrees_with_its_onnx_export(shared):
    folder = shared / "teachers/isaac-leatherback"
    checkpoint, export = map(
        distill.load_policy, (folder / "model_200.pt", folder / "exported/policy.onnx")
    )
    statistics = checkpoint.details()["statistics"]
    size = len(statistics["mean"])
    observations = np.random.default_rng(0).normal(
        statistics["mean"], statistics["sigma"], (50, size)
    )
    actions = checkpoint.predict(observations)[0]
    np.testing.assert_allclose(actions, export.predict(observations)[0], atol=1e-4)
    assert (
        actions.std() > 0.1
        and checkpoint.parameters == export.parameters
        and not checkpoint.assumed
    )
    with pytest.raises(distill.InputError, match="names no environment"):
        distill.train_student(checkpoint, settings=QUICK)


@pytest.mark.slow
def test_reading_needs_neither_stable_baselines3_nor_pickle(zoo):
    script = f"""
import pickle, sys, distill.importers.load
sys.modules["stable_baselines3"] = sys.modules["sb3_contrib"] = sys.modules["gym"] = None
sys.addaudithook(lambda event, _: event == "pickle.find_class" and sys.exit(3))
print(distill.load_policy({str(zoo / "trpo/Hopper-v3_1")!r}).parameters)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "5123\n"

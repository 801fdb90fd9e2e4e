"""What a Stable-Baselines3 zip leaves unsaid: decided from its files, warned of, or refused."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

import distill
from tests.helpers import QUICK, Match
from tests.importers.test_sb3 import BOX, FLAT, save_as_zoo, scrambled

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")


class ScaledFlatten(FlattenExtractor):
    def forward(self, observations):
        return super().forward(observations) / 10


class OwnPolicy(ActorCriticPolicy):
    def __init__(self, *args, gain=1, **kwargs):
        super().__init__(*args, activation_fn=nn.ReLU, **kwargs)


def guesses(path, env=None, **options):
    found = distill.load_policy(path, env, **options).assumptions.guesses
    return {key: guess.value for key, guess in found.items()}


def test_statistics_apply_to_a_model_that_never_called_learn(shared):
    name = "sb3-copied-weights/model.zip"
    expected = json.loads((shared / "inputs/expected.json").read_text())[name]
    actions = distill.load_policy(shared / "inputs" / name).predict(expected["observations"])[0]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    shutil.copyfile(shared / "inputs" / name, "model.zip")
    assert guesses("model.zip") == {"statistics": "none"}
    assert not guesses("model.zip", normalizer="none")
    assert not guesses("model.zip", assume={"statistics": "none"})


def collected(algorithm, envs, steps):
    options = {"n_steps": steps, "batch_size": steps} if algorithm is PPO else {"buffer_size": 999}
    options |= {"n_epochs": 1} if algorithm is PPO else {"learning_starts": 999}
    model = algorithm("MlpPolicy", envs, policy_kwargs={"net_arch": [4]}, seed=0, **options)
    return model.learn(steps)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_the_statistics_that_were_saved_with_a_model_are_recognised(algorithm):
    envs = VecNormalize(make_vec_env("Pendulum-v1"))
    collected(algorithm, envs, 50).save("model")
    envs.save("right.pkl")
    for _ in range(9):
        envs.step(np.ones((1, 1)))
    envs.save("later.pkl")
    assert distill.load_policy("model.zip").files[1] == "right.pkl" and not guesses("model.zip")
    Path("right.pkl").unlink()
    assert guesses("model.zip") == {"statistics": "later.pkl"}
    assert distill.load_policy("model.zip", assume={"statistics": "none"}).files == ["model.zip"]
    Path("later.pkl").unlink()
    if algorithm is SAC:
        assert guesses("model.zip") == {"statistics": "none"}


@pytest.mark.parametrize(
    ("algorithm", "env", "steps"),
    [(SAC, "Pendulum-v1", 200), (SAC, "Reacher-v5", 30), (SAC, "MountainCarContinuous-v0", 30)],
)
def test_an_off_policy_model_that_shows_raw_observations_needs_no_warning(algorithm, env, steps):
    collected(algorithm, make_vec_env(env), steps).save("raw")
    collected(algorithm, VecNormalize(make_vec_env(env)), steps).save("normalised")
    assert not guesses("raw.zip") and guesses("normalised.zip") == {"statistics": "none"}


def test_an_extractor_of_ones_own_is_refused_whatever_its_name(cli):
    pendulum = make_vec_env("Pendulum-v1")
    scrambled(PPO, pendulum, {"features_extractor_class": ScaledFlatten}).save("own")
    cli("inspect", "own.zip").refused("ScaledFlatten", "file.py:function")
    scrambled(PPO, pendulum, {"features_extractor_class": FlattenExtractor}).save("stock")
    assert not guesses("stock.zip")


def test_a_policy_class_of_ones_own_and_its_arguments_are_warned_of(caplog):
    model = PPO(OwnPolicy, "Pendulum-v1", policy_kwargs={"gain": 2}, seed=0)
    model._setup_learn(1)
    model.save("model")
    assume = {"policy_class": "standard", "activation": "relu", "ignore": "policy_kwargs.gain"}
    raw = np.random.default_rng(0).normal(0, 3, (9, 3))
    actions = distill.load_policy("model.zip", assume=assume).predict(raw)[0]
    np.testing.assert_allclose(actions, model.predict(raw, deterministic=True)[0], atol=1e-6)
    assert not caplog.records
    assert guesses("model.zip") == {"policy_class": "standard", "ignore": "policy_kwargs.gain"}
    assert "a custom policy class, from tests.importers.test_sb3_guesses" in caplog.text


@pytest.mark.parametrize(
    ("algorithm", "seen", "actions"),
    [
        (DQN, FLAT, spaces.Discrete(3, start=-1)),
        (PPO, FLAT, spaces.MultiDiscrete([3, 2], start=[0, 1])),
        (PPO, spaces.Discrete(3, start=1), BOX),
        (PPO, spaces.Dict(a=FLAT, b=spaces.MultiDiscrete([3, 2], start=[-1, 0])), BOX),
    ],
)
def test_spaces_that_do_not_start_at_zero_are_refused(cli, algorithm, seen, actions):
    name = "MultiInputPolicy" if isinstance(seen, spaces.Dict) else "MlpPolicy"
    algorithm(name, Match(seen, actions)).save("model")
    cli("inspect", "model.zip").refused("ignores `start`")


def test_the_zoos_unknown_settings_and_time_limits_are_guesses():
    model = scrambled(PPO, make_vec_env(lambda: Match(FLAT, BOX)))
    wrapper = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
    folder = save_as_zoo(model, "Mine-v0", env_wrapper=wrapper, obs_scale=2, my_schedule=1)
    assert guesses(folder) == {"time_limit": "1000", "ignore": "obs_scale"}
    told = distill.load_policy(folder, assume={"time_limit": 4, "ignore": "obs_scale"})
    action = told.predict(np.ones(3), told.predict(np.ones(3))[1])[0]
    expected = model.predict([1, 1, 1, 0.75], deterministic=True)[0]
    np.testing.assert_allclose(action, expected, atol=1e-5)
    assert not told.assumptions.guesses


def without_forces(env):
    """As mujoco-py gave them."""
    return gymnasium.wrappers.TransformObservation(
        env, lambda raw: np.append(raw[:-84], np.zeros(84)), env.observation_space
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "was_zero", "frames"),
    [
        ("Ant-v4", False, 1),
        ("Ant-v4", True, 1),
        ("Humanoid-v4", False, 1),
        ("Humanoid-v4", True, 2),
    ],
)
def test_contact_forces_are_zeroed_if_their_stored_variance_is(env, was_zero, frames, caplog):
    kwargs = {"use_contact_forces": True} if env == "Ant-v4" else {}
    wrapper = without_forces if was_zero else None
    envs = VecNormalize(make_vec_env(env, 2, seed=0, env_kwargs=kwargs, wrapper_class=wrapper))
    model = scrambled(PPO, VecFrameStack(envs, frames) if frames > 1 else envs)
    if frames > 1:
        path = save_as_zoo(model, "Humanoid-v3", normalize=True, frame_stack=frames)
    else:
        model.save(path := "model.zip")
        envs.save("model_vecnormalize.pkl")
    raw = np.random.default_rng(0).normal(size=envs.observation_space.shape)
    given = envs.normalize_obs(np.append(raw[:-84], raw[-84:] * (not was_zero)))
    given = np.append(np.zeros((frames - 1) * len(raw)), given)
    settings = QUICK | {"env_kwargs.max_episode_steps": 20}
    run = distill.train_student(path, env, steps=1, settings=settings)
    for policy in map(distill.load_policy, (path, run.path / "teacher.safetensors"), (env, None)):
        size = 27 if was_zero and env == "Ant-v4" else len(raw)
        expected = model.predict(given, deterministic=True)[0]
        np.testing.assert_allclose(policy.predict(raw[:size])[0], expected, atol=1e-4)
    assert "--assume" not in caplog.text
    assert not any(f"inputs {len(raw) - 84 + i}" in caplog.text for i in range(84) if was_zero)


@pytest.mark.slow
def test_without_statistics_contact_forces_are_a_guess():
    seen, actions = spaces.Box(-1, 1, (376,)), spaces.Box(-0.4, 0.4, (17,))
    model = scrambled(PPO, make_vec_env(lambda: Match(seen, actions)))
    model.save("model")
    assert guesses(save_as_zoo(model, "Humanoid-v3")) == {"contact_forces": "zero"}
    assert not guesses(save_as_zoo(model, "Humanoid-v4"))
    assert guesses("model.zip", "Humanoid-v4") == {"contact_forces": "real"}
    policy = distill.load_policy("model.zip", "Humanoid-v4", assume={"contact_forces": "zero"})
    raw = np.random.default_rng(0).normal(size=376)
    expected = model.predict(np.append(raw[:292], np.zeros(84)), deterministic=True)[0]
    np.testing.assert_allclose(policy.predict(raw)[0], expected, atol=1e-5)

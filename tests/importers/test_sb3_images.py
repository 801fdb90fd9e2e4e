"""Stable-Baselines3's CnnPolicy, and the Zoo's Atari, against that library."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
import yaml
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

import distill
from distill.envs import atari
from distill.envs.source import EnvSource
from distill.envs.traits import traits_of

pytestmark = pytest.mark.slow
SMALL = {"features_extractor_kwargs": {"features_dim": 12}}


class Noise(gymnasium.Env):
    def __init__(self, shape=(36, 44, 3), box=False):
        self.observation_space = Box(0, 255, shape, np.uint8)
        self.action_space = Box(-2, 2, (2,)) if box else Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        pixels = self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)
        return pixels, 0.0, False, False, {}


def saved(model, path, config=None, env=None):
    """With weights large enough for each action to be taken."""
    torch.manual_seed(0)
    for name, parameter in model.policy.named_parameters():
        if parameter.ndim > 1:
            torch.nn.init.kaiming_normal_(parameter)
            parameter.data -= parameter.data.mean(1, keepdim=True) * ("cnn" not in name)
    model.save(path)
    if config:
        Path("config.yml").write_text(yaml.safe_dump(config))
        Path("args.yml").write_text(yaml.safe_dump({"env": env}))
    return path


@pytest.mark.parametrize(
    ("algorithm", "policy", "env", "options"),
    [
        (sb3.PPO, "CnnPolicy", {}, {}),
        (sb3.A2C, "CnnPolicy", {"shape": (2, 44, 36), "box": True}, {"net_arch": [7]}),
        (sb3.PPO, "CnnPolicy", {"box": True}, {"share_features_extractor": False}),
        (sb3.DQN, "CnnPolicy", {}, {}),
        (sb3.SAC, "CnnPolicy", {"box": True}, {"net_arch": [6]}),
        (sb3.TD3, "CnnPolicy", {"box": True}, {"net_arch": [6]}),
        (sb3_contrib.RecurrentPPO, "CnnLstmPolicy", {"box": True}, {"lstm_hidden_size": 5}),
    ],
)
def test_a_cnn_acts_as_its_library_does(algorithm, policy, env, options):
    off_policy = {"buffer_size": 4} if algorithm in (sb3.DQN, sb3.SAC, sb3.TD3) else {}
    model = algorithm(policy, Noise(**env), policy_kwargs=SMALL | options, **off_policy)
    loaded = distill.load_policy(saved(model, "model.zip"))
    ours = loaded.fitted_to(traits_of(EnvSource.of(lambda: Noise(**env))))
    noise, states = Noise(**env), [None, None]
    for seed in range(6):
        pixels = noise.reset(seed=seed)[0]
        action, states[0] = ours.predict(pixels, states[0])
        due, states[1] = model.predict(pixels, states[1], deterministic=True)
        np.testing.assert_allclose(action, due, atol=2e-5)


def test_the_zoos_frame_stack_on_an_image():
    stacked = VecFrameStack(DummyVecEnv([lambda: Noise(box=True)]), 3)
    model = sb3.PPO("CnnPolicy", stacked, policy_kwargs=SMALL)
    loaded = distill.load_policy(saved(model, "model.zip", {"frame_stack": 3}))
    ours = loaded.fitted_to(traits_of(EnvSource.of(lambda: Noise(box=True))))
    frames, state = stacked.reset(), None
    for _ in range(5):
        action, state = ours.predict(frames[..., -3:], state)
        np.testing.assert_allclose(action, model.predict(frames, deterministic=True)[0], atol=2e-5)
        frames = stacked.step(action)[0]


def test_a_stack_by_hand_is_gymnasiums_frame_stack():
    stacked = VecFrameStack(DummyVecEnv([lambda: Noise(box=True)]), 2)
    model = sb3.PPO("CnnPolicy", stacked, policy_kwargs=SMALL)
    source = EnvSource.of(lambda: FrameStackObservation(Noise(box=True), 2, padding_type="zero"))
    ours, env = (
        distill.load_policy(saved(model, "m.zip")).fitted_to(traits_of(source)),
        source.make(),
    )
    stacked.seed(1), stacked.reset(), env.reset(seed=1)
    theirs, frames = stacked.step(np.zeros((1, 2)))[0], env.step(np.zeros(2))[0]
    due = model.predict(theirs, deterministic=True)[0][0]
    np.testing.assert_allclose(ours.predict(frames)[0], due, atol=2e-5)


@pytest.mark.parametrize(
    ("game", "options"),
    [("Breakout", {}), ("MsPacman", {"screen_size": 48, "action_repeat_probability": 0.25})],
)
def test_the_zoos_atari_agent_sees_and_scores_as_in_its_library(game, options):
    atari.ale()
    name, wrapper = f"{game}NoFrameskip-v4", "stable_baselines3.common.atari_wrappers.AtariWrapper"
    theirs = VecFrameStack(make_atari_env(name, seed=3, wrapper_kwargs=options), 4)
    model = sb3.PPO("CnnPolicy", theirs, policy_kwargs=SMALL, n_steps=64)
    config = {"env_wrapper": [{wrapper: options}], "frame_stack": 4}
    policy = distill.load_policy(saved(model, "model.zip", config, name))
    ours, rng = policy.source.make(), np.random.default_rng(0)
    frames, due, points, lost_lives = ours.reset(seed=3)[0], theirs.reset(), 0, 0
    while True:
        np.testing.assert_array_equal(frames, due[0].transpose(2, 0, 1))
        if rng.random() < 0.05:
            assert policy.predict(frames)[0] == model.predict(due, deterministic=True)[0][0]
        action = rng.integers(ours.action_space.n)
        frames, reward, terminated, _, _ = ours.step(action)
        due, _, done, (info,) = theirs.step([action])
        points, lost_lives = points + reward, lost_lives + done[0]
        if terminated:
            break
    assert points == info["episode"]["r"] and lost_lives >= 3

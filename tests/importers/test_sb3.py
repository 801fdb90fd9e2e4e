"""Models made by the current Stable-Baselines3, saved as its users save them."""

import shutil
import zipfile
from collections import OrderedDict
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO, CrossQ
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

import distill
from distill.envs.spaces import flatten
from distill.policies.file import save_policy
from tests.helpers import QUICK, Match

BOX = spaces.Box(np.float32([0, -7]), np.float32([3, -1]))
FLAT = spaces.Box(-3, 5, (4,))
UNSORTED = spaces.Dict([("z", FLAT), ("a", spaces.Discrete(3)), ("m", spaces.Box(0, 9, (2, 2)))])


def scrambled(algorithm, envs, policy_kwargs=None, **options):
    """A model whose every weight matters, and that has seen some observations."""
    is_dict = isinstance(envs.observation_space, spaces.Dict)
    options |= {"buffer_size": 99} if algorithm in (SAC, TQC, TD3, DDPG, DQN, QRDQN, CrossQ) else {}
    policy_kwargs = {"net_arch": [9, 7]} | (policy_kwargs or {})
    name = "MultiInputPolicy" if is_dict else "MlpPolicy"
    model = algorithm(name, envs, policy_kwargs=policy_kwargs, seed=0, **options)
    model._setup_learn(1)
    for _ in range(20):
        envs.step(np.array([envs.action_space.sample() for _ in range(envs.num_envs)]))
    for parameter in model.policy.parameters():
        nn.init.normal_(parameter, std=0.5)
    return model


def their_sigma(model, observations):
    tensor = model.policy.obs_to_tensor(observations)[0]
    if isinstance(model, SAC | TQC):
        model.actor.action_log_prob(tensor)
        return model.actor.action_dist.distribution.stddev.detach()
    return model.policy.get_distribution(tensor).distribution.stddev.detach()


CASES = [
    (PPO, FLAT, BOX, {"activation_fn": nn.ELU, "net_arch": {"pi": [5], "vf": [3, 3]}}, {}),
    (PPO, FLAT, BOX, {"net_arch": [], "share_features_extractor": False}, {}),
    (PPO, UNSORTED, spaces.MultiDiscrete([3, 2]), {"activation_fn": nn.LeakyReLU}, {}),
    (PPO, spaces.Discrete(5), spaces.MultiBinary(3), {"activation_fn": nn.SiLU}, {}),
    (PPO, FLAT, BOX, {"squash_output": True, "use_expln": True}, {"use_sde": True}),
    (A2C, spaces.Box(-1, 1, (2, 3)), BOX, {"full_std": False}, {"use_sde": True}),
    (TRPO, spaces.MultiDiscrete([3, 4]), spaces.Discrete(4), {"activation_fn": nn.GELU}, {}),
    (SAC, UNSORTED, BOX, {}, {}),
    (SAC, FLAT, BOX, {"clip_mean": 0.7}, {"use_sde": True}),
    (TQC, FLAT, BOX, {"activation_fn": nn.Tanh}, {}),
    (TQC, FLAT, BOX, {"clip_mean": 0.0}, {"use_sde": True}),
    (TD3, FLAT, BOX, {}, {}),
    (DDPG, UNSORTED, BOX, {}, {}),
    (DQN, spaces.MultiBinary(6), spaces.Discrete(3), {}, {}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "seen", "actions", "policy_kwargs", "options"), CASES)
def test_every_family_acts_as_it_does_at_home(algorithm, seen, actions, policy_kwargs, options):
    envs = make_vec_env(lambda: Match(seen, actions), 2, seed=0)
    if is_normalised := isinstance(seen, spaces.Box | spaces.Dict):
        envs = VecNormalize(envs, clip_obs=1.5, norm_obs_keys=["z"] if seen is UNSORTED else None)
    model = scrambled(algorithm, envs, policy_kwargs, **options)
    model.save("model")
    if is_normalised:
        envs.save("stats.pkl")
    batch = gymnasium.vector.utils.batch_space(seen, 40)
    batch.seed(0)
    raw = batch.sample()
    given = envs.normalize_obs(raw) if is_normalised else raw
    original = distill.load_policy("model.zip")
    save_policy(original, Path("ours"))
    for policy in (original, distill.load_policy("ours")):
        expected = model.predict(given, deterministic=True)[0]
        np.testing.assert_allclose(policy.predict(raw)[0], expected, atol=1e-4)
        if actions is BOX and algorithm not in (TD3, DDPG):
            log_sigma = policy.forward(flatten(seen, raw), policy.initial_state(40))[0][:, 2:]
            np.testing.assert_allclose(np.exp(log_sigma), their_sigma(model, given), rtol=1e-4)


def test_a_shared_trunk_from_before_version_1_8():
    model = scrambled(PPO, make_vec_env("Pendulum-v1"))
    model.save("model")
    shutil.unpack_archive("model.zip", "old")
    moved = {"policy_net.0": "shared_net.0", "policy_net.2": "policy_net.0"}
    weights = {
        next((name.replace(a, b) for a, b in moved.items() if a in name), name): tensor
        for name, tensor in model.policy.state_dict().items()
    }
    torch.save(weights, "old/policy.pth", _use_new_zipfile_serialization=False)
    shutil.make_archive("zipped_again", "zip", base_dir="old")
    expected = model.predict(np.ones(3), deterministic=True)[0]
    shutil.copy("model.zip", "misnamed.onnx")
    for path in ("old", "zipped_again.zip", "model", "misnamed.onnx"):
        np.testing.assert_allclose(
            distill.load_policy(path).predict(np.ones(3))[0], expected, atol=1e-5
        )


def test_callbacks_files_are_paired_or_refused(cli):
    envs = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    evaluation = VecNormalize(make_vec_env("Pendulum-v1"), training=False)
    callbacks = [
        CheckpointCallback(32, "logs", "agent", save_vecnormalize=True),
        EvalCallback(evaluation, None, None, 1, 64, None, "logs", verbose=0),
    ]
    PPO("MlpPolicy", envs, n_steps=32, batch_size=32, seed=0).learn(64, callbacks)
    for steps in (32, 64):
        theirs = VecNormalize.load(f"logs/agent_vecnormalize_{steps}_steps.pkl", evaluation.venv)
        ours = cli("inspect", f"logs/agent_{steps}_steps.zip", "--json").json
        np.testing.assert_allclose(ours["statistics"]["mean"], theirs.obs_rms.mean, rtol=1e-6)
    best = ["inspect", "logs/best_model.zip", "--json"]
    cli(*best).refused("statistics were not found", "--normalizer")
    assert cli(*best, "--normalizer", "none").json["statistics"] is None
    envs.save("logs/a.pkl")
    assert "a.pkl holds the statistics from the moment" in cli(*best).json["assumed"][0]
    envs.save("logs/b.pkl")
    cli(*best).refused("several files", "a.pkl, b.pkl")
    envs.save("logs/best_model_vecnormalize.pkl")
    assert cli(*best).json["files"][1] == "logs/best_model_vecnormalize.pkl"
    scrambled(PPO, make_vec_env("Pendulum-v1")).save("logs/raw")
    assert cli("inspect", "logs/raw.zip", "--json").json["statistics"] is None
    cli("evaluate", "logs/raw.zip").refused("names no environment", "--env")
    cli("evaluate", "logs/raw.zip", "--env", "Reacher-v5").refused("Box(3)", "Box(10)")


def save_as_zoo(model, env, **config):
    folder = Path(f"ppo/{env}_1/{env}")
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder.with_name(f"{env}.zip"))
    if model.get_vec_normalize_env():
        model.get_vec_normalize_env().save(folder / "vecnormalize.pkl")
    (folder / "config.yml").write_text(
        yaml.dump(OrderedDict(config, activation=nn.ReLU, pair=(1, 2)))
    )
    (folder / "args.yml").write_text(yaml.dump(OrderedDict(env=env, env_kwargs=None)))
    return folder.parent


class Reach(gymnasium.Env):
    """As the Fetch tasks are, but with a key that sorts after `observation`."""

    action_space = BOX

    def __init__(self):
        keys = "observation", "achieved_goal", "desired_goal", "wind"
        self.observation_space = spaces.Dict({key: spaces.Box(-3, 5, (2,)) for key in keys})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        self.seen = {key: self.np_random.random(2, np.float32) for key in self.observation_space}
        reward = 0.0 if action is None else float(action[0])
        return dict(self.seen), reward, False, False, {"is_success": reward > 1}

    def compute_reward(self, achieved, desired, info):
        return -np.linalg.norm(achieved - desired, axis=-1)


@pytest.mark.slow
def test_a_goal_conditioned_agent_with_a_time_feature_matches_through_episodes(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Reach-v4", Reach, max_episode_steps=7)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    envs = VecNormalize(make_vec_env(spec.id, seed=0, wrapper_class=TimeFeatureWrapper))
    model = scrambled(TQC, envs, replay_buffer_class=HerReplayBuffer)
    config = {"replay_buffer_class": "HerReplayBuffer", "normalize": True}
    wrappers = ["sb3_contrib.common.wrappers.TimeFeatureWrapper"]
    folder = save_as_zoo(model, "Reach-v1", env_wrapper=wrappers, **config)  # which is gone
    env, total = TimeFeatureWrapper(gymnasium.make(spec.id)), 0.0
    observation = env.reset(seed=3)[0]
    for _ in range(7):
        action = model.predict(envs.normalize_obs(observation), deterministic=True)[0]
        observation, reward, *_ = env.step(action)
        total += reward
    played = distill.evaluate(folder, spec.id, episodes=1, seed=3)
    assert played.return_mean == pytest.approx(total, rel=1e-4) and 0.1 < total < 20.9


@pytest.mark.slow
def test_time_feature_and_frame_stack_match_through_episodes():
    normalised = VecNormalize(
        make_vec_env("Pendulum-v1", 2, seed=0, wrapper_class=TimeFeatureWrapper)
    )
    envs = VecFrameStack(normalised, 3)
    model = scrambled(PPO, envs)
    wrapper = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
    folder = save_as_zoo(model, "Pendulum-v1", normalize=True, frame_stack=3, env_wrapper=[wrapper])
    policy, normalised.training = distill.load_policy(folder), False
    given, state, starts = envs.reset(), None, None
    for _ in range(230):
        ours, state = policy.predict(normalised.get_original_obs()[:, :3], state, starts)
        np.testing.assert_allclose(ours, model.predict(given, deterministic=True)[0], atol=1e-4)
        given, _, starts, _ = envs.step(ours)
    run = distill.train_student(folder, steps=512, settings=QUICK)
    assert distill.resume(run, steps=768).summary["steps"] == 768


@pytest.mark.slow
def test_an_old_ant_is_given_zeros_for_its_contact_forces():
    model = scrambled(
        PPO, make_vec_env(lambda: Match(spaces.Box(-1, 1, (111,)), spaces.Box(-1, 1, (8,))))
    )
    folder = save_as_zoo(model, "Ant-v3")
    model.save("plain")
    body = np.random.default_rng(0).normal(size=27)
    expected = model.predict(np.append(body, np.zeros(84)), deterministic=True)[0]
    for policy in (distill.load_policy(folder), distill.load_policy("plain.zip", "Ant-v4")):
        np.testing.assert_allclose(policy.predict(body)[0], expected, atol=1e-5)
        assert distill.evaluate(policy, episodes=1).env == "Ant-v4"


def test_what_cannot_be_reproduced_is_refused_by_name(cli):
    pendulum, cart_pole = make_vec_env("Pendulum-v1"), make_vec_env("CartPole-v1")
    for model, words in (
        (scrambled(PPO, pendulum, {"activation_fn": nn.Hardswish}), "Hardswish"),
        (scrambled(QRDQN, cart_pole), "qrdqn"),
        (scrambled(CrossQ, pendulum), "actor."),
    ):
        model.save("model")
        cli("inspect", "model.zip").refused(words, "file.py:function")
    model = scrambled(SAC, pendulum)
    wrapper = [{"rl_zoo3.wrappers.HistoryWrapper": {"horizon": 2}}]
    cli("inspect", save_as_zoo(model, "Pendulum-v1", env_wrapper=wrapper)).refused("HistoryWrapper")
    cli("inspect", save_as_zoo(model, "Pendulum-v1", normalize=True)).refused("were not found")
    rewards_only = "{'norm_obs': False, 'norm_reward': True}"
    assert cli("inspect", save_as_zoo(model, "Pendulum-v1", normalize=rewards_only)).status == 0
    with zipfile.ZipFile("model.zip") as archive:
        archive.extract("policy.pth", "loose")
    cli("inspect", "loose/policy.pth").refused("name the whole .zip")

"""What the settings beside an rsl_rl checkpoint say about its actor."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box, Dict
from torch import nn

import distill
from tests.helpers import QUICK, Match

FREE = Box(-np.inf, np.inf, (2,))
RAW = np.random.default_rng(0).normal(0, 4, (20, 5)).astype(np.float32)


def vector(size):
    return Box(-9, 9, (size,))


def case(shared, name):
    expected = json.loads((shared / "inputs/expected.json").read_text())[f"{name}/model_1.pt"]
    return shared / "inputs" / name / "model_1.pt", expected


def save(agent, extra=None):
    """An ELU actor in rsl_rl 6's layout, and a function for its mean."""
    torch.manual_seed(0)
    mlp = nn.Sequential(nn.Linear(5, 7), nn.ELU(), nn.Linear(7, 2)).requires_grad_(False)
    weights = {f"mlp.{name}": tensor for name, tensor in mlp.state_dict().items()}
    weights |= extra or {"distribution.std_param": torch.ones(2)}
    torch.save({"actor_state_dict": weights}, "model_1.pt")
    Path("params").mkdir(exist_ok=True)
    Path("params/agent.yaml").write_text(yaml.dump(agent))
    return lambda raw: mlp(torch.tensor(raw)).numpy()


def with_its_copy(path, env, **options):
    run = distill.train_student(path, env, steps=256, settings=QUICK, **options)
    policies = distill.load_policy(path, env, **options), run.path / "teacher.safetensors"
    return run, [policies[0], distill.load_policy(policies[1])]


@pytest.mark.parametrize("name", ["rsl-clip", "rsl-network-cfg", "rsl-std-range"])
def test_actions_and_sigma_are_the_librarys_in_an_unbounded_environment(shared, name):
    path, expected = case(shared, name)
    raw = np.float32(expected["observations"])
    _, policies = with_its_copy(path, lambda: Match(vector(5), FREE))
    for policy in (distill.load_policy(path), *policies):
        np.testing.assert_allclose(policy.predict(raw)[0], expected["actions"], atol=1e-5)
        if "sigma" in expected:
            log_sigma = policy.forward(raw, policy.initial_state(3))[0][0, 2:]
            np.testing.assert_allclose(np.exp(log_sigma), expected["sigma"], rtol=1e-5)


@pytest.mark.slow
def test_clip_actions_meets_the_box_in_students_and_exports(shared):
    path, _ = case(shared, "rsl-clip")
    box = Box(np.float32([-0.5, -np.inf]), np.float32([np.inf, 3]))
    both = Box(np.float32([-0.5, -1]), np.float32([1, 1]))
    run, policies = with_its_copy(path, lambda: Match(vector(5), box))
    assert all(each.action_space == both for each in (*policies, distill.load_policy(run.path)))
    distill.export_policy(
        path, "policy.onnx", lambda: Match(vector(5), box), episodes=2, min_score=-np.inf
    )
    actions = distill.load_policy("policy.onnx").predict(RAW)[0]
    assert (actions.min(0).tolist(), actions.max(0).tolist()) == ([-0.5, -1], [1, 1])
    with pytest.raises(distill.InputError, match="lies outside"):
        distill.load_policy(path, lambda: Match(vector(5), Box(2, 5, (2,))))


@pytest.mark.parametrize("others", [{}, {"critic": vector(4)}])
def test_a_dict_is_read_in_the_order_of_obs_groups(shared, others, caplog):
    path, expected = case(shared, "rsl-groups")
    space = Dict({"policy": vector(3), "perception": vector(2)} | others)
    for policy in with_its_copy(path, lambda: Match(space, FREE))[1]:
        for observation, action in zip(expected["observations"], expected["actions"], strict=True):
            whole = observation | {key: np.ones(4) for key in others}
            np.testing.assert_allclose(policy.predict(whole)[0], action, atol=1e-5)
    assert "--assume" not in caplog.text


def test_the_order_of_a_dict_is_a_guess_without_obs_groups(caplog):
    mean = save({"actor": {"activation": "elu"}, "obs_groups": {}})
    space, raw = Dict(b=vector(3), a=vector(2)), {"b": RAW[:, :3], "a": RAW[:, 3:]}
    told = distill.load_policy("model_1.pt", lambda: Match(space, FREE), assume={"observes": "b,a"})
    np.testing.assert_allclose(told.predict(raw)[0], mean(RAW), atol=1e-5)
    assert not caplog.records
    guessed = distill.load_policy("model_1.pt", lambda: Match(space, FREE))
    np.testing.assert_allclose(guessed.predict(raw)[0], mean(np.roll(RAW, 2, 1)), atol=1e-5)
    assert caplog.text.count("--assume observes=a,b") == 1
    with pytest.raises(distill.InputError, match="--assume observes=KEY,KEY"):
        distill.load_policy("model_1.pt", lambda: Match(Dict(a=vector(5), b=vector(1)), FREE))


@pytest.mark.parametrize(
    ("last", "function"),
    [("tanh", np.tanh), ("elu", lambda x: np.where(x > 0, x, np.expm1(x))), ("identity", np.array)],
)
def test_a_last_activation_is_applied_and_exported(last, function):
    mean = save({"actor": {"activation": "relu", "network_cfg": {"last_activation": last}}})
    distill.export_policy("model_1.pt", "policy.onnx")
    for path in ("model_1.pt", "policy.onnx"):
        actions = distill.load_policy(path).predict(RAW)[0]
        np.testing.assert_allclose(actions, function(mean(RAW)), atol=1e-5)


def test_a_logarithmic_sigma_is_clamped_too():
    actor = {"activation": "elu", "distribution_cfg": {"std_range": ["1e-2", 2]}}
    save({"actor": actor}, {"distribution.log_std_param": torch.tensor([-9.0, 3.0])})
    policy = distill.load_policy("model_1.pt")
    log_sigma = policy.forward(RAW[:1], policy.initial_state(1))[0][0, 2:]
    np.testing.assert_allclose(np.exp(log_sigma), [0.01, 2], rtol=1e-5)


@pytest.mark.parametrize(
    ("actor", "words"),
    [
        ({"class_name": "mine.models:MLPModel"}, "mine.models:MLPModel"),
        ({"class_name": "RNNModel"}, "recurrent cell"),
        ({"network_cfg": {"class_name": "ResidualMLP"}}, "ResidualMLP"),
        ({"network_cfg": {"last_activation": "sigmoid"}}, "last_activation sigmoid"),
        ({"distribution_cfg": {"class_name": "BetaDistribution"}}, "BetaDistribution"),
        ({"distribution_cfg": {"std_range": [2, 1]}}, "std_range"),
        ({"state_dependent_std": True}, "state_dependent_std"),
        ({"obs_normalization": True}, "with observation statistics"),
        ({"activation": "hardswish"}, "hardswish"),
        ({"activation": ["elu", "tanh"]}, "activation: Expected"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused(cli, actor, words):
    save({"actor": {"activation": "elu"} | actor})
    cli("inspect", "model_1.pt").refused("agent.yaml", words)


def test_statistics_that_the_settings_deny_are_refused(cli):
    names = ("distribution.std_param", "obs_normalizer._mean", "obs_normalizer._std")
    extra = {name: torch.ones(size) for name, size in zip(names, (2, 5, 5), strict=True)}
    save({"actor": {"activation": "elu", "obs_normalization": False}}, extra)
    cli("inspect", "model_1.pt").refused("without observation statistics")


def test_unknown_settings_and_another_runs_settings_are_warned_of(caplog):
    unset = {"class_name": "rsl_rl.models:MLPModel", "cnn_cfg": None, "stochastic": {}}
    save({"actor": {"activation": "elu", "output_gain": 2, "hidden_dims": [8]} | unset})
    distill.load_policy("model_1.pt", assume={"ignore": "output_gain", "activation": "elu"})
    assert not caplog.records
    distill.load_policy("model_1.pt")
    assert "--assume ignore=output_gain." in caplog.text and "from another run" in caplog.text
    with pytest.raises(distill.InputError, match="leaves out output_gain"):
        distill.load_policy("model_1.pt", assume={"ignore": "output_gian"})


def test_genesis_keeps_its_activation_and_clipping_in_a_pickle(shared, cli):
    path = shared / "teachers/public/genesis-drone/model_500.pt"
    weights = torch.load(path, "cpu", weights_only=True)["model_state_dict"]
    x = raw = torch.randn(30, 17, generator=torch.Generator().manual_seed(0)) / 3
    for i in (0, 2, 4):
        x = (x.tanh() if i else x) @ weights[f"actor.{i}.weight"].T + weights[f"actor.{i}.bias"]
    actions = distill.load_policy(path).predict(raw.numpy())[0]
    np.testing.assert_allclose(actions, x.clamp(-1, 1), atol=1e-5)

    class Payload:
        def __reduce__(self):
            return open, ("ran", "w")

    shutil.copyfile(path, "model_500.pt")
    Path("cfgs.pkl").write_bytes(pickle.dumps([{}, Payload(), {"policy": {"activation": "relu"}}]))
    assert cli("inspect", "model_500.pt", "--json").json["activation"] == "relu"
    assert not Path("ran").exists()
    nested = [1]
    for _ in range(40):
        nested = [nested, nested]
    Path("cfgs.pkl").write_bytes(pickle.dumps(nested))
    cli("inspect", "model_500.pt").refused("cfgs.pkl", "limit of 20,000 values")
    Path("cfgs.pkl").write_bytes(bytes(5 << 20))
    cli("inspect", "model_500.pt").refused("cfgs.pkl", "limit of 4 MiB")

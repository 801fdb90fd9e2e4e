"""rl_games checkpoints: their settings, their fit to an environment, and what is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import distill
from tests.helpers import Match
from tests.importers.test_hostile_files import Payload
from tests.importers.test_libraries import CASES, LIBRARIES, play


def copy(name, old="", new=""):
    """A copy of a run in the folder `run`, with a change to its settings, and its right answers."""
    shutil.copytree(LIBRARIES / name, "run")
    for file in Path("run").rglob("*.yaml"):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    return next(case for key, case in CASES.items() if key.startswith(f"{name}/"))


def assert_plays(case, path="run", **assume):
    actions = play(distill.load_policy(path, assume=assume), case["observations"])
    np.testing.assert_allclose(actions, case["actions"], atol=1e-4)


def test_a_published_policy_acts_as_in_rl_games(shared, caplog):
    cases = json.loads((LIBRARIES / "rl_games/quadrotor.json").read_text())
    assert_plays(cases["attitude_policy.pth"], shared / "teachers/public/rl-games-quadrotor")
    assert not caplog.records


@pytest.mark.parametrize(("name", "scale", "offset"), [("plain", 4, 1), ("isaac-lab", 1, 0)])
def test_actions_span_the_box_that_rl_games_saw(name, scale, offset):
    case = copy(f"rl_games/{name}")
    policy = distill.load_policy("run", lambda: Match(Box(-9, 9, (5,)), Box(-3, 5, (3,))))
    expected = scale * np.array(case["actions"]) + offset
    np.testing.assert_allclose(play(policy, case["observations"]), expected, atol=1e-4)


def test_without_settings_it_asks_and_warns(cli, caplog):
    case = copy("rl_games/lstm-before")
    Path("run/ppo.yaml").rename("elsewhere.yaml")
    cli("inspect", "run").refused("--assume activation=elu")
    cli("inspect", "run", "--assume", "activation=elu").refused("--assume rnn=")
    assert_plays(case, activation="elu", rnn="before_mlp")
    assert "--assume settings=none" in caplog.text
    assert_plays(case, settings="elsewhere.yaml")


def test_of_several_settings_the_one_with_its_name_counts(cli):
    case = copy("rl_games/plain")
    Path("run/other.yaml").write_text("params: {algo: 1, network: 2}")
    cli("inspect", "run").refused("several files", "--assume settings=FILE")
    Path("run/ppo.yaml").rename("run/policy.yaml")
    assert_plays(case)


def test_isaacgymenvs_settings_without_their_task_warn_of_the_clip(caplog):
    case = copy("rl_games/isaacgymenvs", "made_up", "rlgpu")
    file = Path("run/config.yaml")
    file.write_text(file.read_text().partition("train:\n")[2])
    distill.load_policy("run")
    assert "--assume clip_observations=none" in caplog.text
    policy = distill.load_policy("run", assume={"clip_observations": "2"})
    actions = play(policy, case["observations"]).clip(-1.5, 1.5)
    np.testing.assert_allclose(actions, case["actions"], atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[6, 4]", "[6, 5]", "mlp.units"),
        ("normalize_input: true", "normalize_input: false", "normalize_input"),
        ("name: actor_critic", "name: mine", "builds its actor as mine"),
        ("mu_activation: None", "mu_activation: relu", "mu_activation relu"),
        ("normalize_value", "use_action_masks", "use_action_masks"),
        ("activation: elu", "activation: '${act}'", "activation ${act}"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(cli, old, new, words):
    copy("rl_games/plain", old, new)
    cli("inspect", "run").refused(words)


@pytest.mark.parametrize(
    ("old", "new", "flag"),
    [
        ("separate:", "mirror:", "ignore=network.mirror"),
        ("a2c_logstd", "a2c_tanh", "output_activation=tanh"),
    ],
)
def test_doubtful_settings_are_warned_of(old, new, flag, caplog):
    copy("rl_games/plain", old, new)
    distill.load_policy("run")
    assert f"--assume {flag}" in caplog.text


def test_old_layouts_are_read_no_code_runs_and_other_layers_are_refused(cli):
    case = copy("rl_games/lstm-before")
    saved = torch.load("run/policy.pth")["model"]
    model = {k.replace("rnn.rnn", "rnn"): v for k, v in saved.items() if "a2c_" in k}
    statistics = {k.partition(".")[2]: v for k, v in saved.items() if k.startswith("running")}
    state = {"model": model, "running_mean_std": statistics, "env_state": Payload()}
    torch.save(state, "run/policy.pth")
    assert_plays(case)
    assert not Path("ran").exists()
    model["a2c_network.actor_cnn.0.weight"] = torch.ones(2, 1, 3, 3)
    torch.save(state, "run/policy.pth")
    cli("inspect", "run").refused("actor_cnn.0.weight")


def test_an_rnn_that_takes_the_observation_twice_is_refused(cli):
    copy("rl_games/lstm-after", "[6, 4]", "[]")
    cli("inspect", "run").refused("concat_input and no MLP")


def test_bytes_which_the_library_would_scale_are_refused():
    case = copy("rl_games/plain")
    sizes = (len(case[key][0]) for key in ("observations", "actions"))
    observations, actions = Box(0, 255, (next(sizes),), np.uint8), Box(-1, 1, (next(sizes),))
    with pytest.raises(distill.InputError, match="divides uint8 observations by 255"):
        distill.load_policy("run", lambda: Match(observations, actions))

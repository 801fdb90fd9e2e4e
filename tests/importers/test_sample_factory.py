"""Sample Factory's checkpoints. test_libraries.py plays those that the library made for us."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

import distill
from tests.importers.test_hostile_files import Payload
from tests.importers.test_libraries import CASES, LIBRARIES, play

FOLDER = LIBRARIES / "sample_factory"
CHECKPOINT = Path("run/checkpoint_p0/checkpoint_000000001_64.pth")
CONFIG = Path("run/config.json")


def copy_run(name, **settings):
    shutil.copytree(FOLDER / name, "run")
    CONFIG.write_text(json.dumps(json.loads(CONFIG.read_text()) | settings, indent=2))


def change_weights(change):
    checkpoint = torch.load(CHECKPOINT)
    torch.save(checkpoint | {"model": change(checkpoint["model"])}, CHECKPOINT)


def assert_acts_as(name, path="run", **assume):
    case = CASES[f"sample_factory/{name}"]
    policy = distill.load_policy(path, assume=case.get("assume", {}) | assume)
    np.testing.assert_allclose(play(policy, case["observations"]), case["actions"], atol=1e-4)
    assert not policy.assumptions.guesses
    return policy


def test_a_published_recurrent_policy_acts_as_in_sample_factory(shared):
    case = json.loads((FOLDER / "published.json").read_text())
    policy = distill.load_policy(shared / "teachers/public/sample-factory-quadrotor")
    np.testing.assert_allclose(play(policy, case["observations"]), case["actions"], atol=1e-4)
    assert Path(policy.files[1]).name == "config.json"
    assert list(policy.assumptions.guesses) == ["action_type"]


def test_without_its_config_it_is_refused_until_the_activation_is_given(cli):
    copy_run("lstm-separate")
    CONFIG.unlink()
    cli("inspect", "run").refused("config.json", "--assume activation=elu")
    guesses = distill.load_policy("run", assume={"activation": "relu"}).assumptions.guesses
    assert set(guesses) == {"obs_subtract_mean", "obs_scale", "continuous_tanh_scale"}
    assert_acts_as(
        "lstm-separate",
        activation="relu",
        obs_subtract_mean=0.5,
        obs_scale=3,
        continuous_tanh_scale=0,
    )


@pytest.mark.parametrize("place", ["run/best.pth", "run/checkpoint_p0/milestones/renamed"])
def test_the_config_is_found_from_other_places(place):
    copy_run("gru")
    Path(place).parent.mkdir(exist_ok=True)
    assert_acts_as("gru", CHECKPOINT.rename(place))


def test_the_config_is_found_by_a_relative_path(monkeypatch):
    copy_run("gru")
    (CHECKPOINT.parent / "below").mkdir()
    monkeypatch.chdir(CHECKPOINT.parent / "below")
    assert_acts_as("gru", f"../{CHECKPOINT.name}")


def test_a_compiled_model_and_a_config_saved_on_windows_read_the_same():
    copy_run("lstm-separate", reward_clip=np.inf)
    CONFIG.write_text(CONFIG.read_text(), encoding="utf-8-sig", newline="\r\n")
    change_weights(lambda model: {f"_orig_mod.{name}": each for name, each in model.items()})
    assert_acts_as("lstm-separate")


def test_the_environment_shows_whether_the_outputs_are_logits(caplog):
    case = CASES["sample_factory/discrete"]
    policy = distill.load_policy(FOLDER / "discrete", "CartPole-v1")
    assert policy.action_space == Discrete(2) and not caplog.records
    assert play(policy, case["observations"]).tolist() == case["actions"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"encoder_mlp_layers": [512, 512]}, "same run"),
        ({"use_rnn": False}, "same run"),
        ({"normalize_input": False}, "same run"),
        ({"nonlinearity": "hardswish"}, "hardswish"),
        ({"obs_scale": "large"}, "obs_scale"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(cli, settings, words):
    copy_run("gru", **settings)
    cli("inspect", "run").refused("config.json", words)


def test_assume_cannot_contradict_the_config(cli):
    cli("inspect", FOLDER / "gru", "--assume", "activation=relu").refused("contradicts", "elu")
    cli("inspect", FOLDER / "gru", "--assume", "obs_scale=2").refused("contradicts", "1.0")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("encoder.encoders.observations.enc.conv_head.0.weight", "conv_head"),
        ("encoder.encoders.goal.mlp_head.0.weight", "goal, observations"),
        ("encoder.attention.weight", "encoder.attention"),
    ],
)
def test_other_encoders_are_refused_by_name(cli, name, words):
    copy_run("gru")
    change_weights(lambda model: model | {name: torch.ones(2, 2)})
    cli("inspect", "run").refused(words, "file.py:function")


def test_a_checkpoint_that_would_run_code_runs_none(cli):
    copy_run("gru")
    checkpoint = torch.load(CHECKPOINT)
    torch.save(checkpoint | {"optimizer": Payload()}, CHECKPOINT)
    assert_acts_as("gru")
    torch.save({"model": dict.fromkeys(checkpoint["model"], Payload())}, CHECKPOINT)
    cli("inspect", "run").refused("not a tensor")
    assert not Path("ran").exists()

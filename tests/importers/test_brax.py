"""Brax's parameters. test_libraries.py plays those that the library made for us."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import distill
from tests.importers.test_hostile_files import Payload
from tests.importers.test_libraries import LIBRARIES, play

FOLDER = LIBRARIES / "brax"
SWISH = ("--assume", "activation=swish")
STATISTICS = {"mean": np.ones(3), "std": np.full(3, 2.0)}


def dense(*shape):
    return {"kernel": np.full(shape, 0.1), "bias": np.zeros(shape[-1])}


def save(content):
    Path("params").write_bytes(pickle.dumps(content))
    return "params"


def test_a_published_policy_acts_as_in_brax(shared, cli):
    case = json.loads((FOLDER / "published.json").read_text())
    path = shared / "teachers/public/brax-myosuite/mjx_brax_policy"
    cli("inspect", path).refused("--assume activation=swish")
    policy = distill.load_policy(path, assume={"activation": "swish"})
    np.testing.assert_allclose(play(policy, case["observations"]), case["actions"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "activation", "guesses"),
    [
        ("ppo.pkl", "swish", {}),
        ("ppo-raw-frozen.pkl", "gelu", {}),
        ("ppo-two-keys.pkl", "swish", {"policy_obs_key": "state"}),
        ("normal-state.pkl", "elu", {"mean_clip_scale": "none"}),
    ],
)
def test_what_the_file_leaves_open_is_warned_of(name, activation, guesses, caplog):
    distill.load_policy(FOLDER / name, assume={"activation": activation})
    flags = {record.getMessage().rpartition("--assume ")[2] for record in caplog.records}
    expected = guesses | {"normalize_observations": "true"}
    assert flags == {f"{key}={value}." for key, value in expected.items()}


def test_what_distill_cannot_run_is_refused_by_name(cli):
    cli("inspect", FOLDER / "layer-norm.pkl", *SWISH).refused("LayerNorm_0", "file.py:function")
    clipped = cli("inspect", FOLDER / "normal-log.pkl", *SWISH, "--assume", "mean_clip_scale=5")
    clipped.refused("mean_clip_scale", "file.py:function")


def test_parameters_saved_without_their_statistics(cli, caplog):
    path = save({"params": {"hidden_0": dense(3, 2)}})
    action = distill.load_policy(path).predict(np.ones(3))[0]
    assert action == pytest.approx([np.tanh(0.3)]) and "no observation statistics" in caplog.text
    cli("inspect", path, "--assume", "normalize_observations=true").refused("all that training")


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ({"hidden_0": dense(3, 1)}, "not a mean and a σ"),  # a value network
        ({"hidden_0": dense(8, 3, 2)}, "several devices"),
        ({"hidden_0": dense(5, 2)}, "fit its 5 inputs"),
        ({"hidden_0": dense(3, 2) | {"bias": np.full(2, np.nan)}}, "not finite"),
    ],
)
def test_unusable_parameters_are_refused_with_the_cause(cli, layers, words):
    result = cli("inspect", save((STATISTICS, {"params": layers})), *SWISH)
    result.refused("Brax", words)
    assert "damaged" not in result.err


def test_a_pickle_that_refers_to_itself_is_refused_with_the_limit(cli):
    layers = {"hidden_0": dense(3, 2)}
    layers["again"] = layers
    cli("inspect", save((STATISTICS, {"params": layers})), *SWISH).refused("limit of 1,000")


def test_a_pickle_that_would_run_code_runs_none(cli):
    path = save((STATISTICS, {"params": {"hidden_0": dense(3, 2)}}, Payload()))
    assert distill.load_policy(path).predict(np.full(3, 3))[0] == pytest.approx([np.tanh(0.3)])
    save((STATISTICS, {"params": {"hidden_0": dense(3, 2) | {"kernel": Payload()}}}))
    cli("inspect", path).refused("an array is missing")
    assert not Path("ran").exists()

"""Which files are rsl_rl's, and which of their networks is read."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch import nn

import distill
from distill.importers.policy_file import PolicyFile
from distill.importers.rsl_rl.checkpoint import recognises
from tests.importers.test_libraries import CASES
from tests.importers.test_rsl_rl import case as shared_case
from tests.importers.test_rsl_rl_heads import assert_plays, made, without_settings

RUNNER = {"iter": 0, "infos": None}


def layers(prefix):
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)).state_dict(prefix=prefix)


def is_recognised(content):
    torch.save(content, "model.pt")
    return recognises(PolicyFile(Path("model.pt")))


@pytest.mark.parametrize("name", ["rsl-recurrent", "rsl-distillation"])
def test_shared_checkpoints_give_the_librarys_actions(shared, name, caplog):
    path, case = shared_case(shared, name)
    assert_plays(distill.load_policy(path), case)
    assert not caplog.records


@pytest.mark.parametrize("extra", [{}, {"log_std": torch.zeros(2)}])
def test_a_tutorials_checkpoint_is_not_taken_for_rsl_rls(extra):
    weights = layers("actor.") | layers("critic.") | extra
    assert not is_recognised(weights)
    assert is_recognised({"model_state_dict": weights, "iter": 9}) == bool(extra)  # as released
    for prefix in ("", "actor.", "mlp."):
        assert not is_recognised({"actor_state_dict": layers(prefix) | extra})


def test_a_checkpoint_is_known_by_its_runners_keys_its_names_or_its_settings():
    weights = layers("actor.")
    assert is_recognised({"model_state_dict": weights} | RUNNER)
    assert is_recognised({"model_state_dict": layers("actor.") | {"std": torch.ones(2)}})
    Path("cfgs.pkl").touch()
    assert is_recognised({"model_state_dict": weights})


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mlp.blocks.0.linear1.weight", "ResidualMLP"),
        ("cnns.camera.0.weight", "a CNN model"),
        ("estimator.0.weight", "estimator.0.weight"),
    ],
)
def test_other_layers_are_refused_by_name(cli, name, words):
    weights = layers("mlp.") | {"distribution.std_param": torch.ones(2), name: torch.ones(2, 2)}
    torch.save({"actor_state_dict": weights} | RUNNER, "model.pt")
    cli("inspect", "model.pt").refused(words, "file.py:function")


@pytest.mark.parametrize("name", ["v3-distillation", "v6-lstm"])
def test_a_compiled_networks_checkpoint_reads_the_same(name):
    path, case = made(name)
    saved = torch.load(path, weights_only=True)
    key = "model_state_dict" if "model_state_dict" in saved else "actor_state_dict"
    saved[key] = {f"_orig_mod.{name}": tensor for name, tensor in saved[key].items()}
    torch.save(saved, "renamed.bin")
    shutil.copytree(path.parent / "params", "params")
    assert_plays(distill.load_policy("renamed.bin"), case)


def test_inspect_says_which_network_of_a_distillation_it_read(cli):
    path, _ = made("v6-distillation")
    student = json.dumps(cli("inspect", path, "--json").json)
    assert "the file's student; --assume network=teacher" in student
    teacher = cli("inspect", path, "--json", "--assume", "network=teacher").json
    assert teacher["layers"][0] == 7 and "Beta" in teacher["distribution"]
    cli("inspect", path, "--assume", "network=critic").refused("student, teacher")
    cli("inspect", made("v6-mlp")[0], "--assume", "network=teacher").refused("does not apply")


def test_a_teacher_up_to_version_3_needs_no_settings_but_its_activation(caplog):
    path, _ = without_settings("v2-distillation")
    policy = distill.load_policy(path, assume={"network": "teacher", "activation": "tanh"})
    assert_plays(policy, CASES["rsl_rl/v2-distillation/./model_1.pt"])
    assert not caplog.records


def test_a_distillations_settings_may_be_in_genesiss_pickle(caplog):
    path, case = without_settings("v6-distillation")
    agent = yaml.safe_load((made("v6-distillation")[0].parent / "params/agent.yaml").read_text())
    Path("cfgs.pkl").write_bytes(pickle.dumps([{}, agent]))
    assert_plays(distill.load_policy(path), case)
    assert not caplog.records


@pytest.mark.parametrize(
    ("runner", "function"),
    [({"policy_class_name": "ActorCritic"}, torch.relu), ({}, torch.celu)],
    ids=["version 1", "later"],
)
def test_crelu_depends_on_the_version(runner, function):
    weights, x = layers("actor."), torch.linspace(-3, 3, 12).reshape(4, 3)
    torch.save({"model_state_dict": weights | {"std": torch.ones(2)}}, "model.pt")
    agent = {"runner": runner, "policy": {"activation": "crelu"}}
    Path("cfgs.pkl").write_bytes(pickle.dumps([{}, agent]))
    hidden = function(x @ weights["actor.0.weight"].T + weights["actor.0.bias"])
    expected = hidden @ weights["actor.2.weight"].T + weights["actor.2.bias"]
    actions = distill.load_policy("model.pt").predict(x.numpy())[0]
    np.testing.assert_allclose(actions, expected, atol=1e-5)

"""A guess that can change a policy's actions is settled, by playing or by --assume."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import distill
from tests.helpers import QUICK, QUICK_FLAGS

FLAG = "--assume activation=elu"
READING = {"inspect": ["model_1.pt"], "evaluate": ["model_1.pt", "--episodes", 2]}
WRITING = {
    "record": ["model_1.pt", "--episodes", 1, "--out", "data.npz"],
    "export": ["model_1.pt", "--episodes", 4, "--out", "p.onnx"],
    "student": ["--teacher", "model_1.pt", "--steps", 256, *QUICK_FLAGS, "--out", "run"],
    "shrink": ["--teacher", "model_1.pt", "--seconds", 2, *QUICK_FLAGS, "--out", "run"],
}


@pytest.fixture
def actor():
    """Balances InvertedPendulum with any activation; no file beside it names one."""
    actor = nn.Sequential(nn.Linear(4, 1), nn.Tanh(), nn.Linear(1, 1)).requires_grad_(False)
    actor[0].weight[:], actor[2].weight[:] = torch.tensor([0.05, 1.0, 0.1, 0.15]), 6.0
    actor[0].bias[:], actor[2].bias[:] = 0.0, 0.0
    weights = {f"actor.{name}": tensor for name, tensor in actor.state_dict().items()}
    torch.save({"model_state_dict": weights | {"std": torch.tensor([0.1])}}, "model_1.pt")
    return actor


@pytest.mark.slow
@pytest.mark.parametrize("command", READING | WRITING)
def test_where_playing_cannot_tell_nothing_is_written_until_the_user_says(actor, cli, command):
    words = [command, *(READING | WRITING)[command], "--env", "InvertedPendulum-v5", "--quiet"]
    if command != "inspect":
        words += ["--set", "env_kwargs.max_episode_steps=50"]
    finished = cli(*words)
    assert " ".join(finished.err.split()).count(FLAG) == 1
    if command in WRITING:
        finished.refused("none was clearly the best")
        assert [path.name for path in Path().iterdir()] == ["model_1.pt"]
    else:
        assert finished.status == 0

    finished = cli(*words, "--assume", "activation=tanh")
    assert finished.status == 0 or (command, finished.status) == ("shrink", 1), finished.err
    assert "--assume" not in finished.err
    if command in ("student", "shrink"):
        assert tomllib.loads(Path("run/config.toml").read_text())["assume"] == {
            "activation": "tanh"
        }


def test_the_users_word_is_applied_and_the_runs_copy_keeps_it(actor, caplog):
    raw = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
    expected = actor(torch.tensor(raw)).clamp(-3, 3)
    options = {"steps": 256, "settings": QUICK | {"env_kwargs.max_episode_steps": 50}}
    env, assume = "InvertedPendulum-v5", {"activation": "tanh"}
    run = distill.train_student("model_1.pt", env, assume=assume, **options)
    copy = run.path / "teacher.safetensors"
    np.testing.assert_allclose(distill.load_policy(copy).predict(raw)[0], expected, atol=1e-5)
    assert not caplog.records
    with pytest.raises(distill.InputError, match="comes too late"):
        distill.load_policy(copy, assume={"activation": "elu"})


def test_a_misspelt_or_contradicted_assumption_is_refused(actor, cli):
    inspect = ["inspect", "model_1.pt", "--assume"]
    cli(*inspect, "activaton=elu").refused("Did you mean activation?")
    cli(*inspect, "activation=tahn").refused("Did you mean tanh?")
    cli(*inspect, "actions=normalised").refused("Did you mean normalized?")
    cli(*inspect, "clip_actions=-1").refused("positive number")
    cli(*inspect, "observes=0:3", "--env", "InvertedPendulum-v5").refused("3 numbers", "takes 4")
    cli(*inspect, "elu").refused("KEY=VALUE")
    cli("inspect", "pretrained:Reacher-v5", "--assume", "activation=elu").refused("does not apply")
    Path("params").mkdir()
    Path("params/agent.yaml").write_text("policy: {activation: tanh}\nclip_actions: 2")
    cli(*inspect, "activation=elu").refused("contradicts", "agent.yaml")
    cli(*inspect, "clip_actions=3").refused("contradicts", "agent.yaml")
    assert cli(*inspect, "activation=tanh", "--assume", "clip_actions=2").status == 0


def test_files_that_say_everything_load_without_a_warning(shared, caplog):
    patterns = [
        *("teachers/zoo/*/*/*.zip", "inputs/sb3-*/*.zip", "inputs/three-outputs.onnx"),
        *("teachers/**/model_*.pt", "teachers/**/exported/*.onnx", "inputs/rsl-[cgns]*/*.pt"),
    ]
    paths = [path for pattern in patterns for path in shared.glob(pattern)]
    for path in paths:
        distill.load_policy(path)
    assert len(paths) >= 22 and not caplog.records

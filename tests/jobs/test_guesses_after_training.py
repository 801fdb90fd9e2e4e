"""A guess about a policy shows in exports, reports and resumed runs, until it is settled."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import distill
from tests.helpers import BRIEF_FLAGS, QUICK, QUICK_FLAGS

REPORT = ["report", "run", "--min-score", -99, *BRIEF_FLAGS]
FLAG = "--assume activation=elu"


@pytest.fixture
def checkpoint():
    """An rsl_rl actor for Pendulum, with no file that names its activation."""
    torch.manual_seed(0)
    actor = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.ELU(), torch.nn.Linear(8, 1))
    weights = {f"actor.{name}": value for name, value in actor.state_dict().items()}
    torch.save({"model_state_dict": weights | {"std": torch.ones(1)}}, "model_1.pt")
    return "model_1.pt"


def test_a_header_names_the_guess_that_it_rests_on(checkpoint, cli):
    assert FLAG in cli("export", checkpoint, "--out", "p.h").err
    assert "WARNING, a guess" in Path("p.h").read_text().partition("*/")[0]
    settled = cli("export", checkpoint, "--out", "p.h", "--assume", "activation=tanh")
    assert "--assume" not in settled.err and "WARNING" not in Path("p.h").read_text()
    assert "p_tanh(x)" in Path("p.h").read_text()
    cli("export", checkpoint, "--out", "p.h", "--assume", "activaton=elu").refused("activation")


@pytest.mark.slow
def test_a_students_commands_warn_of_its_teachers_guess(checkpoint, cli):
    flags = ["--teacher", checkpoint, "--env", "Pendulum-v1", "--steps", 256, *QUICK_FLAGS]
    assert FLAG in cli("student", *flags, "--out", "run").err
    Path(checkpoint).unlink()
    commands = (["export", "run", "--out", "p.onnx", "--episodes", 2], REPORT)
    for command in (*commands, ["resume", "run", "--steps", 512]):
        assert FLAG in cli(*command).err
        cli(*command, "--assume", "activation=tanh").refused("elu")
        assert FLAG not in cli(*command, *FLAG.split()).err
    assert distill.Run(Path("run")).settings.assume == {"activation": "elu"}
    assert FLAG not in cli(*commands[0]).err
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace('activation = "elu"', ""))
    cli("resume", "run", "--steps", 768).refused("assume is {}")


def test_a_guess_lives_on_in_our_onnx(checkpoint, cli):
    cli("export", checkpoint, "--out", "p.onnx")
    assert FLAG in cli("inspect", "p.onnx").err
    assert cli("inspect", "p.onnx", *FLAG.split()).err == ""


@pytest.mark.slow
def test_a_teacher_that_is_named_again_is_read_as_its_run_read_it(cli):
    Path("pid.py").write_text("def unit(x):\n    return [max(-1, min(1, -x[1]))]\n")
    teacher = ["--teacher", "pid.py:unit"]
    flags = ["--env", "Pendulum-v1", "--assume", "actions=normalized", "--steps", 256, *QUICK_FLAGS]
    summary = cli("student", *teacher, *flags, "--out", "run", "--json").json
    for command in (REPORT, ["export", "run", "--out", "p.onnx", "--episodes", 4]):
        result = cli(*command, *teacher, "--json").json
        assert result["teacher_return_mean"] == pytest.approx(summary["teacher_return_mean"])


def test_genesis_drone_exports_as_the_tanh_network_that_it_is(shared, cli):
    folder = shutil.copytree(shared / "teachers/public/genesis-drone", "drone")
    assert cli("export", folder, "--out", "p.onnx", "--json").json["guesses"] == []
    saved = torch.load(f"{folder}/model_500.pt", "cpu", weights_only=True)["model_state_dict"]
    x = observations = torch.linspace(-0.1, 0.1, 17)
    for layer in (0, 2, 4):
        x = saved[f"actor.{layer}.weight"] @ x + saved[f"actor.{layer}.bias"]
        x = x.tanh() if layer < 4 else x.clamp(-1, 1)
    action = distill.load_policy("p.onnx").predict(observations.numpy())[0]
    np.testing.assert_allclose(action, x, atol=1e-5)


def test_our_onnx_plays_in_the_world_that_its_policy_was_trained_in():
    settings = QUICK | {"env_kwargs.g": 2.0, "sensors.delay": 2, "sensors.noise": 0.1}
    run = distill.train_student("pretrained:Pendulum-v1", steps=256, settings=settings)
    distill.export_policy(run, "p.onnx", episodes=2)
    ours, exported = (distill.evaluate(each, episodes=2).returns for each in (run, "p.onnx"))
    assert exported == pytest.approx(ours, rel=1e-3)

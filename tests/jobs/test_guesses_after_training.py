"""What was assumed of a policy holds in its exports, reports and resumed runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import distill
from distill.policies.file import save_policy
from tests.evaluation.readings import without_its_activation
from tests.helpers import BRIEF_FLAGS, QUICK, QUICK_FLAGS

REPORT = ["report", "run", "--min-score", -99, *BRIEF_FLAGS]
FLAG = "--assume activation=elu"


@pytest.fixture
def checkpoint():
    """An rsl_rl actor for Pendulum, with no file that names its activation, which is tanh."""
    return without_its_activation("pretrained:Pendulum-v1")


@pytest.mark.slow
def test_an_export_holds_no_guess(checkpoint, cli):
    cli("export", checkpoint, "--out", "p.h", "--assume", "activaton=elu").refused("activation")
    for out in ("p.h", "p.onnx"):
        cli("export", checkpoint, "--out", out).refused(FLAG)
        settled = cli("export", checkpoint, "--out", out, "--assume", "activation=tanh")
        assert settled.status == 0 and "--assume" not in settled.err
    assert "p_tanh(x)" in Path("p.h").read_text() and "WARNING" not in Path("p.h").read_text()
    assert cli("inspect", "p.onnx").err == ""


@pytest.mark.slow
def test_an_earlier_run_whose_teacher_was_read_on_a_guess_is_not_vouched_for(checkpoint, cli):
    flags = ["--teacher", checkpoint, "--env", "Pendulum-v1", "--steps", 256, *QUICK_FLAGS]
    cli("student", *flags, *FLAG.split(), "--out", "run")
    # As the last release left such a run: with the guess in its copy of the teacher.
    copy, config = Path("run/teacher.safetensors"), Path("run/config.toml")
    teacher = distill.load_policy(copy)
    teacher.assumptions.guesses = distill.load_policy(checkpoint).assumptions.guesses
    save_policy(teacher, copy)
    config.write_text(config.read_text().replace('activation = "elu"', ""))
    Path(checkpoint).unlink()

    export = ["export", "run", "--out", "p.onnx", "--episodes", 2, "--min-score=-inf"]
    for command in (export, REPORT):
        cli(*command).refused(FLAG)
        assert not Path("p.onnx").exists() and not Path("run/report.html").exists()
    for command in (export, REPORT, ["resume", "run", "--steps", 512]):
        cli(*command, "--assume", "activation=tanh").refused("elu")
        assert FLAG not in cli(*command, *FLAG.split()).err
    assert distill.Run(Path("run")).settings.assume == {"activation": "elu"}
    assert cli(*export).status == 0
    config.write_text(config.read_text().replace('activation = "elu"', ""))
    cli("resume", "run", "--steps", 768).refused("assume is {}")


@pytest.mark.slow
def test_a_teacher_that_is_named_again_is_read_as_its_run_read_it(cli):
    Path("pid.py").write_text("def unit(x):\n    return [max(-1, min(1, -x[1]))]\n")
    teacher = ["--teacher", "pid.py:unit"]
    flags = ["--env", "Pendulum-v1", "--assume", "actions=normalized", "--steps", 256, *QUICK_FLAGS]
    summary = cli("student", *teacher, *flags, "--out", "run", "--json").json
    export = ["export", "run", "--out", "p.onnx", "--episodes", 4, "--min-score=-inf"]
    for command in (REPORT, export):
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


@pytest.mark.slow
def test_our_onnx_plays_in_the_world_that_its_policy_was_trained_in():
    settings = QUICK | {"env_kwargs.g": 2.0, "sensors.delay": 2, "sensors.noise": 0.1}
    run = distill.train_student("pretrained:Pendulum-v1", steps=256, settings=settings)
    distill.export_policy(run, "p.onnx", episodes=2, min_score=-np.inf)
    ours = distill.evaluate(run, episodes=2).returns
    with pytest.raises(distill.InputError, match=r"--set env_kwargs\.g=VALUE"):
        distill.evaluate("p.onnx")
    exported = distill.evaluate("p.onnx", episodes=2, settings={"env_kwargs.g": 2.0}).returns
    assert exported == pytest.approx(ours, rel=1e-3)

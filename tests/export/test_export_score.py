"""What an export's score is measured against."""

import math
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import distill
from distill.policies.sensors import Sensors
from tests.helpers import QUICK, play_in_gymnasium

TEACHER = "pretrained:CartPole-v1"
CODE = """from pathlib import Path
Path("imported").touch()
def balance(o): return int(o[2] + 0.5 * o[3] + 0.05 * o[1] > 0)
"""


def poor_student(teacher=None, **arguments):
    settings = QUICK | {"optim.lr": 1e-9}
    return distill.train_student(teacher, "CartPole-v1", steps=256, settings=settings, **arguments)


def export(cli, policy, *flags):
    return cli("export", policy, "--out", "p.onnx", "--episodes", 4, "--min-score=-inf", *flags)


def export_policy(*arguments, **options):
    return distill.export_policy(*arguments, min_score=-math.inf, episodes=4, **options)


def assert_unscored(result, *words):
    assert all(word in result["score_note"] for word in words), result["score_note"]
    for key in ("score", "score_interval", "policy_score", "teacher_return_mean"):
        assert result[key] is None
    assert "idle_score" not in result
    assert result["return_mean"] == result["policy_return_mean"] > 0


def assert_scores_as_in_training(result, run):
    assert (result["score_against"], result["unchecked"]) == ("its teacher", [])
    assert result["score"] == pytest.approx(run.summary["score"]) and result["score"] < 0.7


@pytest.mark.slow
def test_a_teacher_that_is_code_is_imported_only_when_passed(cli):
    Path("rule.py").write_text(CODE)
    run, name = poor_student("rule.py:balance"), f"{Path('rule.py').resolve()}:balance"
    Path("imported").unlink()
    Path("rule.py").write_text(CODE)  # a changed file would be run again
    Path(run.path, "checkpoints").mkdir(exist_ok=True)
    kept = shutil.copy(run.policy_path, run.kept_path(256))
    for policy in (run.path, run.policy_path, kept):
        assert_unscored(export(cli, policy, "--json").json, f"--teacher {name}")
    printed = export(cli, run.path)
    assert "as its run recorded" in " ".join(printed.out.split()) and "1.000" not in printed.out
    assert not Path("imported").exists()
    assert_scores_as_in_training(export(cli, run.path, "--teacher", name, "--json").json, run)


@pytest.mark.slow
def test_an_onnx_teacher_is_found_until_it_moves(cli):
    # With two inputs it is no chain, so the run holds no copy of it.
    distill.export_policy(TEACHER, "teacher.onnx", episodes=2, input_names="cart=2,pole=2")
    run = poor_student("teacher.onnx")
    assert_scores_as_in_training(export(cli, run.path, "--json").json, run)
    Path("teacher.onnx").rename("moved.onnx")
    assert_unscored(export(cli, run.path, "--json").json, "teacher.onnx", "--teacher")
    found = export(cli, run.path, "--teacher", "moved.onnx", "--json").json
    assert_scores_as_in_training(found, run)
    export(cli, run.path, "--teacher", "teacher.onnx").refused("teacher.onnx")
    export(cli, run.path, "--teacher", "pretrained:Hopper-v5").refused("the teacher observes")


@pytest.mark.slow
def test_students_of_a_python_object_or_a_data_set_have_no_score_without_a_teacher(cli):
    def lean(observation):
        return int(observation[2] + observation[3] > 0)

    run = poor_student(lean)
    for policy in (run, distill.load_policy(run)):
        assert_unscored(export_policy(policy, "p.onnx"), "teacher=")
    assert_scores_as_in_training(export_policy(run, "p.h", teacher=lean), run)
    cli("record", TEACHER, "--out", "data.npz", "--episodes", 2)
    cloned = export_policy(poor_student(dataset="data.npz"), "p.onnx")
    assert_unscored(cloned, "data set", "--teacher")


@pytest.mark.slow
def test_a_given_teacher_sees_exact_observations():
    noisy = distill.load_policy(TEACHER)
    noisy.sensors = Sensors(noise=(5.0,) * 4)
    result = distill.export_policy(TEACHER, "p.onnx", teacher=noisy, episodes=4)
    exact = np.mean(play_in_gymnasium(noisy, gymnasium.make("CartPole-v1"), range(4)))
    assert result["teacher_return_mean"] == exact > 5 * distill.evaluate(noisy).return_mean


@pytest.mark.slow
def test_a_file_copied_out_of_its_run_says_what_its_score_means(cli):
    shutil.copy(distill.load_policy(TEACHER).files[0], "policy.safetensors")
    result = export(cli, "policy.safetensors", "--json").json
    assert (result["score"], result["score_against"], result["unchecked"]) == (1, "the policy", [])
    printed = " ".join(export(cli, "policy.safetensors").out.split())
    assert "exporting lost 0.0%" in printed and "pass --teacher" in printed
    assert "--teacher" not in export(cli, TEACHER).out

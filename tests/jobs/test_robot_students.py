"""A student of a task file: what is the default, and what its result says."""

from pathlib import Path

import pytest

import distill
from distill.envs.disturbance_kinds import KINDS
from distill.errors import InputError
from distill.evaluation.rounds import ROUND
from distill.policies.view import describe_view, view_of
from distill.settings.resolve import chosen_settings, resolve, to_toml
from distill.settings.schema import SensorSettings, ShrinkSettings, StudentSettings

TEACHER = "pretrained:quadruped"
TINY = {"steps": 256, "rollout.envs": 4, "optim.epochs": 1, "env_kwargs.episode_seconds": 0.6}
TINY |= {"eval.check_teacher": False}
ON_STAIRS = {f"robust.{kind}": 0 for kind in KINDS} | {"robust.stairs_up": 0.01}


@pytest.mark.parametrize("kind", [StudentSettings, ShrinkSettings])
def test_only_a_task_file_is_robust_by_default_and_its_config_repeats_a_calm_run(kind):
    assert resolve(kind, {"env": "robot.toml"}).robust.enabled
    assert not resolve(kind, {"env": "Hopper-v5"}).robust.enabled
    calm = resolve(kind, {"env": "quadruped", "robust.enabled": False})
    Path("config.toml").write_text(to_toml(calm))
    assert resolve(kind, chosen_settings(kind, "config.toml")) == calm


def test_a_data_set_of_a_robot_is_not_robust():
    assert not resolve(
        StudentSettings, {"env": "quadruped", "dataset.file": "a.npz"}
    ).robust.enabled


def test_without_takes_from_what_is_observed():
    space = distill.gymnasium_env("quadruped").observation_space

    def view(**sensors):
        return describe_view(view_of(SensorSettings(**sensors), space), space)

    assert view(without="linear_velocity,joint_positions,joint_velocities,last_action,clock") == [
        *("angular_velocity", "gravity", "command")
    ]
    assert view(observe="gravity,command", without="gravity.z,command") == [
        "gravity.x",
        "gravity.y",
    ]
    with pytest.raises(InputError, match=r"--without names 'gravty'.*Did you mean gravity"):
        view(without="gravty")
    with pytest.raises(InputError, match="leaves the student nothing to observe"):
        view(observe="gravity", without="gravity")


@pytest.mark.slow
def test_a_calm_student_says_what_was_not_tried_and_lacks_the_named_sensor():
    settings = TINY | {"eval.episodes": 4}
    run = distill.train_student(
        TEACHER, robust=False, without=["linear_velocity"], settings=settings
    )
    assert "conditions" not in run.summary and len(run.summary["not_tried"]) == len(KINDS)
    assert distill.load_policy(run.path).observed == 47


@pytest.mark.slow
def test_a_student_is_scored_exported_and_filmed_on_its_ground():
    run = distill.train_student(
        TEACHER, settings=TINY | ON_STAIRS | {"env_kwargs.episode_seconds": 1}
    )
    calm, stairs = run.summary["conditions"]
    assert (calm["episodes"], stairs["episodes"]) == (50, ROUND)  # which is far from the bar
    assert (
        "falls short of its teacher even in calm episodes, and with stairs"
        in run.summary["abilities"]
    )
    assert "stairs up" not in run.summary["not_tried"]
    played = distill.evaluate(run.path, robust=True, episodes=3)
    assert [row["episodes"] for row in played.conditions] == [3, 3]
    in_rounds = {"eval.episodes": 50, "eval.adaptive": True}
    with pytest.raises(distill.GateMissed) as missed:
        distill.export_policy(run.path, "robot.onnx", settings=in_rounds)
    for row in missed.value.figures["conditions"]:  # the file and the policy met the same steps
        assert row["return_mean"] == pytest.approx(row["policy_return_mean"], rel=0.02)
    assert distill.export_policy(run.path, "robot.h", integer=True, min_score=-9, episodes=2)
    settings = {"report.film_seconds": 0.1, "eval.episodes": 8}
    distill.report(run.path, min_score=-9, settings=settings)
    assert "scores lowest on stairs of 1 cm up" in (run.path / "report.html").read_text()
    options = {"min_score": -9, "episodes": 8, "settings": {"report.film_seconds": 0}}
    assert len(distill.report(run.path, robust=False, **options)["conditions"]) == 1

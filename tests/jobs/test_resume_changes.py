"""A run's config.toml says what ran, whatever `resume` is asked to change."""

import shutil
from pathlib import Path

import gymnasium
import pytest

import distill
from distill.storage import load_tree
from tests.helpers import QUICK, QUICK_FLAGS, assert_same_weights

CODE = """
import gymnasium

def make():
    return gymnasium.make("Pendulum-v1")

def same(env):
    return env

def teacher(x):
    return [-2 * x[1] - 0.5 * x[2]]

def other(x):
    return [x[2]]
"""


def config(run):
    return (Path(run) / "config.toml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train-teacher", "student"])
def test_another_environment_is_refused(command, cli):
    cli(command, "--env", "Pendulum-v1", "--steps", 256, *QUICK_FLAGS, "--out", "run")
    before = config("run")
    for flags in (["--set", "env=CartPole-v1"], ["--env", "MountainCarContinuous-v0"]):
        cli("resume", "run", "--steps", 512, *flags).refused("trained with 'Pendulum-v1'")
    cli("resume", "run", "--steps", 512, "--set", "env_kwargs.g=3").refused("env_kwargs")
    with pytest.raises(distill.InputError, match="'g': 3"):
        distill.resume("run", steps=512, env=lambda: gymnasium.make("Pendulum-v1", g=3))
    assert config("run") == before
    distill.resume("run", steps=512, env=lambda: gymnasium.make("Pendulum-v1"))
    assert (
        cli("resume", "run", "--steps", 768, "--env", "Pendulum-v1", "--json").json["steps"] == 768
    )


def test_another_teacher_is_refused_however_it_is_named(cli):
    first, second = (
        distill.train_teacher("Pendulum-v1", steps=256, seed=seed, settings=QUICK)
        for seed in (0, 1)
    )
    run = distill.train_student(first, steps=256, out="run", settings=QUICK)
    before = config(run)
    cli("resume", "run", "--steps", 512, "--teacher", second.path).refused("acts differently")
    with pytest.raises(distill.InputError, match="acts differently"):
        distill.resume(run, steps=512, teacher=distill.load_policy(second))
    Path("run/config.toml").write_text(
        before.replace(first.path.name + '"', second.path.name + '"')
    )
    cli("resume", "run", "--steps", 512).refused("acts differently")
    Path("run/config.toml").write_text(before)
    shutil.move(first.path, "moved")
    assert cli("resume", "run", "--steps", 512, "--teacher", "moved").status == 0
    assert run.settings.student.teacher == run.summary["teacher"] == str(Path("moved").resolve())


@pytest.fixture
def project(cli, monkeypatch):
    Path("old").mkdir()
    Path("old/robot.py").write_text(CODE)
    names = ["--teacher", "old/robot.py:teacher", "--env", "old/robot.py:make", *QUICK_FLAGS]
    names += ["--set", 'env_wrappers=["old/robot.py:same"]', "--set", "optim.schedule=constant"]
    for steps, out in ((256, "old/runs/a"), (768, "whole")):
        assert cli("student", *names, "--steps", steps, "--out", out).status == 0


@pytest.mark.slow
def test_a_renamed_project_resumes_now_and_the_next_time(project, cli):
    Path("old").rename("new")
    for steps in (512, 768):
        assert cli("resume", "new/runs/a", "--steps", steps, "--json").json["steps"] == steps
    assert config("new/runs/a").count('"../../robot.py:') == 3
    assert_same_weights("new/runs/a", "whole")


@pytest.mark.slow
def test_code_that_moved_without_its_run_is_named_once(project, cli):
    Path("old/robot.py").rename("elsewhere.py")
    resume = ["resume", "old/runs/a", "--steps", 512]
    cli(*resume).refused("is gone", "--env")
    cli(*resume, "--env", "elsewhere.py:other").refused("env is")
    resume += ["--env", "elsewhere.py:make", "--set", 'env_wrappers=["elsewhere.py:same"]']
    cli(*resume).refused("is gone", "--teacher")
    cli(*resume, "--teacher", "elsewhere.py:other").refused("acts differently")
    assert cli(*resume, "--teacher", "elsewhere.py:teacher").status == 0
    assert cli("resume", "old/runs/a", "--steps", 768).status == 0
    assert_same_weights("old/runs/a", "whole")


def test_a_teacher_that_was_edited_in_place_is_refused(project, cli):
    Path("old/robot.py").write_text(CODE.replace("-2 *", "2 *"))
    cli("resume", "old/runs/a", "--steps", 512).refused("acts differently")


def test_a_finished_run_is_evaluated_again_or_left_alone(teacher_run, cli):
    run = distill.Run(Path(shutil.copytree(teacher_run.path, "run")))
    assert "is finished" in cli("resume", "run", "--set", "eval.every=64", "--threads", 1).out
    assert config(run) == config(teacher_run)
    distill.resume(run, settings={"eval.episodes": 7, "eval.every": 64})
    assert (run.settings.eval.episodes, run.settings.eval.every) == (7, 0)
    assert run.summary["return_mean"] == distill.evaluate(run, episodes=7).return_mean
    assert_same_weights(run, teacher_run)


@pytest.mark.slow
def test_the_stages_that_have_run_cannot_change(cli):
    run = distill.train_student(steps=512, finetune=512, out="run", settings=QUICK)
    cli("resume", "run", "--set", "finetune.steps=0").refused("already taken")
    Path("run/config.toml").write_text(config(run).replace("steps = 512", "steps = 2048", 1))
    cli("resume", "run").refused("distils for 512 steps")


def test_the_best_so_far_is_measured_again_on_other_episodes():
    settings = QUICK | {"eval.every": 256, "eval.episodes": 1}
    run = distill.train_teacher("Pendulum-v1", steps=256, settings=settings)
    first = distill.load_policy(run)
    distill.resume(run, steps=512, settings={"eval.episodes": 6})
    again = distill.evaluate(first, episodes=6, seed=2**29).return_mean
    kept = load_tree(run.path / "checkpoint.safetensors", "checkpoint")["loop"]["parts"][
        "best_policy"
    ]
    assert again != run.metrics["eval_return"][0]
    assert kept["best"]["return_mean"] == pytest.approx(max(again, run.metrics["eval_return"][1]))


@pytest.mark.parametrize("flag", ["--dataset", "--config"])
def test_an_input_that_is_named_twice_is_refused(flag, cli):
    cli("student", flag, "a", flag, "b").refused(flag, "more than once")
    assert not list(Path().iterdir())


def test_a_run_on_a_python_object_knows_its_arguments():
    def pendulum(g):
        return lambda: gymnasium.make("Pendulum-v1", g=g)

    run = distill.train_teacher(pendulum(9), steps=256, settings=QUICK)
    with pytest.raises(distill.InputError, match="'g': 9"):
        distill.resume(run, steps=512, env=pendulum(3))
    assert distill.resume(run, steps=512, env=pendulum(9)).summary["steps"] == 512


@pytest.mark.slow
def test_a_search_records_only_steps_that_a_candidate_had():
    settings = QUICK | {"shrink.episodes": 2}
    run = distill.shrink("pretrained:Pendulum-v1", steps=256, seconds=0.001, settings=settings)
    tried = len(run.summary["candidates"])
    distill.resume(run, steps=512, seconds=0.002)
    assert (len(run.summary["candidates"]), run.settings.steps) == (tried, 256)

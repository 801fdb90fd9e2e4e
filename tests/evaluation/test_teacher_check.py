"""A teacher that is set up wrongly is refused, and a sound one never is."""

import shutil
from pathlib import Path

import pytest

import distill
from distill.problem.for_training import problem_for_training
from distill.runs.places import pretrained_teachers
from distill.settings.schema import StudentSettings
from distill.training.engine import open_engine
from tests.envs.robots import replace_in, robot
from tests.evaluation.readings import without_its_activation
from tests.helpers import BRIEF, QUICK, ROOT
from tests.importers.test_zoo import AGENTS

ANYWAY = "--set eval.check_teacher=false"
ROBOTS = ["go1/policy.onnx", "berkeley-humanoid/policy.onnx", "unitree-g1/motion.pt"]


@pytest.fixture
def wrong_sign():
    shutil.copyfile(ROOT / "examples/cart.py", "cart.py")
    replace_in("cart.py", "return 12.0 *", "return -12.0 *")
    return ["--teacher", "cart.py:pd_controller", "--env", "cart.py:Cart"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["student", "shrink"])
def test_a_controller_with_the_wrong_sign_is_refused(wrong_sign, cli, command):
    finished = cli(command, *wrong_sign, "--out", "run")
    finished.refused("no better than the floor", "a wrong sign", ANYWAY)
    assert not Path("run/policy.safetensors").exists()


@pytest.mark.slow
def test_its_student_is_not_exported_even_if_the_user_trains_one(wrong_sign, cli):
    flags = [*wrong_sign, "--steps", 256, "--set", "eval.episodes=4", *ANYWAY.split()]
    assert cli("student", *flags, "--out", "run", "--json").json["score"] is None
    cli("export", "run", *wrong_sign, "--out", "p.onnx").refused("the teacher is no better than")
    assert not Path("p.onnx").exists()


def test_a_report_checks_a_teacher_that_it_is_given(student_runs):
    with pytest.raises(distill.InputError, match="no better than the floor"):
        distill.report(
            student_runs["ts", 0],
            "r.html",
            teacher=lambda x: [1.0, 1.0],
            settings=BRIEF | {"eval.check_teacher": True},
        )


@pytest.mark.slow
def test_a_robot_whose_task_file_has_two_terms_swapped_is_refused(shared, cli):
    shutil.copytree(shared / "robots/go1", "go1", copy_function=shutil.copyfile)
    swap = ('"gravity"', '"other"', '"command"', '"gravity"', '"other"', '"command"')
    replace_in("go1/task.toml", *swap)
    for command in (["student", "--teacher"], ["export", "--out", "p.onnx"]):
        flags = ["go1/policy.onnx", "--env", "go1/task.toml", "--set", "eval.episodes=4"]
        cli(*command, *flags).refused("inputs (command)", "order of terms", ANYWAY)


@pytest.mark.slow
def test_another_command_range_is_no_fault():
    task = robot("episode_seconds = 10", "episode_seconds = 4", "[-0.6, 1.2]", "[0.3, 0.8]")
    run = distill.train_student(
        "pretrained:quadruped", task, steps=256, settings=QUICK | {"eval.check_teacher": True}
    )
    assert run.summary["teacher_early_ends"] == 0 and run.summary["score"] is not None


def assert_accepted(teacher, env, caplog, assume=None):
    problem = problem_for_training(teacher, env, {"assume": assume or {}})
    with open_engine(1) as engine:
        scorer = problem.scorer(engine, StudentSettings(), 16)
        scorer.check_teachers()
        baseline = scorer.baseline(problem.cases[0])
    assert baseline.lead > 0 and not caplog.records


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_no_zoo_agent_is_refused(shared, agent, caplog):
    assert_accepted(shared / "teachers/zoo" / agent, None, caplog)


@pytest.mark.slow
@pytest.mark.parametrize("file", ROBOTS)
def test_no_published_robot_is_refused(shared, file, caplog):
    teacher = shared / "robots" / file
    assert_accepted(teacher, teacher.with_name("task.toml"), caplog)


@pytest.mark.slow
def test_a_published_state_dict_is_not_refused_once_its_activation_is_given(shared, caplog):
    teacher = shared / "teachers/public/plain-cartpole/PPO_CartPole-v1_0_0.pth"
    with pytest.raises(distill.InputError, match=r"none was clearly the best"):
        problem_for_training(teacher, "CartPole-v1", {})  # several activations balance the pole
    assert_accepted(teacher, "CartPole-v1", caplog, {"activation": "tanh"})


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Reacher-v5", "InvertedDoublePendulum-v5", "Pendulum-v1"])
def test_no_wrong_activation_wins(env):
    original = distill.load_policy(pretrained_teachers()[env])
    policy = distill.load_policy(without_its_activation(original), env)
    possible = policy.assumptions.alternatives.get("activation") or [policy.architecture.activation]
    assert original.architecture.activation in possible

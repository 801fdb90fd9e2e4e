"""Published robots, against loops that read their makers' files and share no code with distill."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

import distill
from benchmarks.check.robots import ROBOTS, lay_out
from benchmarks.shipping.makers import RlSar, Unitree
from distill.checking.description import Description
from distill.envs.make import make_envs
from distill.envs.source import EnvSource


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "maker"),
    [("go2", RlSar), ("go2-himloco", RlSar), ("g1", Unitree), ("g1-mjlab", Unitree)],
)
def test_the_task_from_a_makers_files_is_its_plain_loop_step_for_step(name, maker, shared):
    path, scene = shared / ROBOTS[name].policy, shared / ROBOTS[name].model
    Path("r.toml").write_text(
        Description.from_makers_files(path, scene, Path("r.toml"), {}, {}).text
    )
    policy, envs = distill.load_policy(path, "r.toml"), make_envs(EnvSource("r.toml"), 1)
    model, runner = mujoco.MjModel.from_xml_path(str(scene)), maker(path)
    data, joints = mujoco.MjData(model), model.actuator_trnid[runner.motors, 0]
    qpos, dofs, action = model.jnt_qposadr[joints], model.jnt_dofadr[joints], np.zeros(len(joints))
    observations, sim = envs.reset([3]), envs.task.sim
    np.testing.assert_allclose(sim.qpos[0, qpos], runner.angles)
    for _ in range(150):
        for field in ("qpos", "qvel", "qacc_warmstart"):  # or rounding would grow
            getattr(data, field)[:] = sim.bind(field)[0]
        rotation = np.zeros(9)
        mujoco.mju_quat2Mat(rotation, data.qpos[3:7])
        readings = data.qvel[3:6], -rotation[6:], envs.task.command[0], data.qpos[qpos]
        expected = runner.observe(*readings, data.qvel[dofs], action)
        np.testing.assert_allclose(observations[0], expected, 1e-5, 1e-6)
        action = policy.predict(observations[0])[0]
        for _ in range(10):
            errors = runner.angles + runner.scale * action - data.qpos[qpos]
            torques = runner.kp * errors - runner.kd * data.qvel[dofs]
            data.ctrl[runner.motors] = torques.clip(-runner.most, runner.most)
            mujoco.mj_step(model, data)
        step = envs.step(action[None])
        np.testing.assert_allclose(sim.qpos[0], data.qpos, atol=1e-7)
        observations = step.observations
    assert step.rewards[0] > 1 and envs.task.elapsed[0] == 150


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t1", "m20", "lite3", "tron1"])
def test_the_examples_walk(name, shared, caplog):
    settings = {"env_kwargs.episode_seconds": 4, "eval.check_teacher": False}
    result = distill.evaluate(*lay_out(name), episodes=4, settings=settings)
    assert result.return_mean / 200 > 0.88 * ROBOTS[name].reference and not result.early_ends
    assert not caplog.records


@pytest.mark.slow
def test_a_teacher_with_an_estimator_has_a_student_that_sees_whole_terms_and_exports(shared, cli):
    path, scene = shared / ROBOTS["go2-himloco"].policy, shared / ROBOTS["go2-himloco"].model
    made = Description.from_makers_files(path, scene, Path("r.toml"), {}, {"episode_seconds": 0.5})
    Path("r.toml").write_text(made.text)
    settings = {"eval.episodes": 2, "eval.check_teacher": False, "rollout.envs": 4}
    run = distill.train_student(
        path, "r.toml", steps=128, observe="gravity,command.t", settings=settings
    )
    gravity = [45 * age + 6 + i for age in range(6) for i in range(3)]
    assert distill.load_policy(run).view(np.arange(270)).tolist() == [*gravity, 0, 1, 2]
    assert distill.resume(run, steps=1024).summary["teacher_parameters"] == 243_231
    exported = distill.export_policy(run, "s.onnx", min_score=-np.inf, settings=settings)
    assert exported["observes"] == ["gravity", "command.t"]
    cli("export", path, "--env", "r.toml", "--out", "t.onnx").refused("no plain chain", "student")


def test_terms_that_distill_lacks_are_refused_by_name(shared, cli):
    scene = shared / ROBOTS["go2"].model
    finished = cli("check", shared / "published/upkie/policy.onnx", "--model", scene)
    finished.refused("2 terms", "trunk_imu, trunk_gyro", "--set terms.trunk_imu=mine.py:function")

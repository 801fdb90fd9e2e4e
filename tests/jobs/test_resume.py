import errno
import json
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import distill
from distill.runs.writer import locked
from tests.helpers import (
    QUICK,
    QUICK_FLAGS,
    Counter,
    assert_same_run,
    crash_at,
    needs_mujoco_batch,
    spawn,
    weights,
)

ROBOT = {"sensors.observe": "0:5", "sensors.noise": 0.01, "sensors.delay": 2, "randomize.mass": 0.2}
ROBUST = {
    "robust": {
        "enabled": True,
        "push": 0.3,
        "push_seconds": 0.1,
        "mass": 0.2,
        "friction": 0.2,
        "delay": 1.5,
        "action_noise": 0.1,
        "sensor_noise": 1,
        "sensor_sigma": 0.01,
    },
    "student.smoothness": 1,
    "eval.episodes": 1,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("train", "env", "settings"),
    [
        (distill.train_teacher, "Reacher-v4", {}),
        (distill.train_teacher, "Ant-v5", {"eval.episodes": 1}),
        (distill.train_teacher, "Pendulum-v1", {"optim.fused": False}),
        (distill.train_teacher, "CartPole-v1", {}),
        (distill.train_student, "Hopper-v5", {"student.buffer": 600, "student.act": "sample"}),
        (distill.train_student, "CartPole-v1", {}),
        (distill.train_teacher, "Reacher-v5", {"demos": "motion.npy", "motion.hidden": 8}),
        (
            distill.train_teacher,
            "CartPole-v1",
            {"algo": "a2c", "optim.epochs": 1, "eval.every": 500},
        ),
        (distill.train_teacher, "Hopper-v5", {"algo": "ppoc"}),
        (distill.train_teacher, "Hopper-v5", {"algo": "trpl", "trpl.entropy_schedule": "linear"}),
        (distill.train_teacher, "Hopper-v5", {"ppo.shared_trunk": True}),
        (distill.train_teacher, "CartPole-v1", {"policy.memory": "lstm", "optim.minibatch": 256}),
        (distill.train_student, "Hopper-v5", ROBOT | {"policy.history": 2, "student.beta": 0.5}),
        (
            distill.train_student,
            "Hopper-v5",
            ROBUST | {"randomize.mass": 0.1, "student.buffer": 600},
        ),
        (distill.train_student, "CartPole-v1", {"robust.enabled": True, "eval.episodes": 2}),
        (distill.train_student, "Reacher-v5", {"policy.memory": "gru", "student.buffer": 600}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(train, env, settings):
    np.save("motion.npy", np.random.default_rng(0).normal(size=(20, 10)))
    options = {
        "env": env,
        "steps": 1536,
        "settings": QUICK | {"log.checkpoint_seconds": 0} | settings,
    }
    with pytest.raises(ZeroDivisionError):
        train(out="broken", callback=crash_at(4), **options)
    with Path("broken/metrics.csv").open("a") as file:
        file.write("1280,0.4")
    assert_same_run(distill.resume("broken", threads=1), train(out="whole", **options))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_loses_nothing_that_resume_cannot_redo(number, cli):
    flags = ["--steps", "20k", *QUICK_FLAGS, "--set", "log.checkpoint_seconds=0.05"]
    process, run = spawn("train-teacher", "--out", "hit", *flags), distill.Run(Path("hit"))
    while len(run.metrics.get("steps", ())) < 25:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.send_signal(number)
    _, err = process.communicate()
    if number != signal.SIGKILL:
        assert process.returncode == 130 and "distill resume hit" in err and "Traceback" not in err
    assert not run.has("summary.json")
    resumed = cli("resume", "hit")
    assert resumed.status == 0 and "Resuming at step 0." not in resumed.out
    cli("train-teacher", "--out", "whole", *flags)
    assert_same_run(run, distill.Run(Path("whole")))


def test_more_steps_extend_a_finished_run_and_recompute_the_schedule(cli):
    run = distill.train_teacher(steps=512, settings=QUICK)
    assert "is finished" in cli("resume", run.path).out
    cli("resume", run.path, "--steps", 100).refused("already taken 512")
    assert cli("resume", run.path, "--steps", "1024", "--json").json["steps"] == 1024
    np.testing.assert_allclose(
        run.metrics["lr"], run.settings.optim.lr * np.array([1, 0.5, 0.5, 0.25])
    )
    assert run.settings.steps == 1024


@needs_mujoco_batch
def test_a_callback_stops_a_run_that_can_then_continue():
    run = distill.train_teacher(steps=1024, settings=QUICK, callback=lambda it: it.stop())
    assert run.summary["steps"] == 256
    assert_same_run(distill.resume(run), distill.train_teacher(steps=1024, settings=QUICK))


def test_a_student_resumes_after_its_teacher_is_gone():
    teacher = distill.train_teacher(steps=256, settings=QUICK)
    student = distill.train_student(steps=256, settings=QUICK)
    teacher.path.rename("elsewhere")
    assert distill.resume(student, steps=512).summary["steps"] == 512


def test_an_environment_that_cannot_be_saved_restarts_and_says_so(caplog):
    run = distill.train_teacher(Counter, steps=256, settings=QUICK)
    with pytest.raises(distill.InputError, match="came from Python"):
        distill.resume(run, steps=512)
    assert distill.resume(run, steps=512, env=Counter).summary["steps"] == 512
    assert "start afresh" in caplog.text


@pytest.mark.slow
def test_a_second_process_in_a_run_folder_is_refused(teacher_run):
    with locked(teacher_run):
        process = spawn("resume", teacher_run.path, "--steps", "1M")
        assert "in use by another process" in process.communicate()[1] and process.returncode == 2


def test_edited_settings_or_a_damaged_checkpoint_are_refused(cli):
    run = distill.train_teacher(steps=256, settings=QUICK)
    config, checkpoint = run.path / "config.toml", run.path / "checkpoint.safetensors"
    config.write_text(config.read_text().replace("envs = 4", "envs = 8"))
    cli("resume", run.path, "--steps", 999).refused("rollout.envs is 8", "trained with 4")
    config.write_text(config.read_text().replace("envs = 8", "envs = 4"))
    config.write_text(config.read_text() + "[env_kwargs]\nframe_skip = 3")
    cli("resume", run.path, "--steps", 999).refused("env_kwargs is")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    cli("resume", run.path, "--steps", 999).refused("checkpoint.safetensors is damaged")
    checkpoint.unlink()
    cli("resume", run.path, "--steps", 999).refused("has no checkpoint")
    assert run.summary["steps"] == 256


@pytest.mark.slow
@needs_mujoco_batch
def test_a_failed_write_keeps_the_previous_checkpoint():
    options = {"steps": 2048, "settings": QUICK | {"log.checkpoint_seconds": 0}}
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(iteration):
        if iteration.number == 3:
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, before[1]))

    try:
        with pytest.raises(distill.RunError, match=r"could not write .*checkpoint"):
            distill.train_student(out="full", callback=fill_disk, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not [path for path in Path("full").glob(".*") if path.name != ".lock"]
    assert_same_run(distill.resume("full"), distill.train_student(**options))


@pytest.mark.parametrize("source", ["observation", "reward"])
def test_nan_from_the_environment_is_named_and_the_last_good_policy_kept(source):
    def make():
        env = Counter(length=150)
        if source == "reward":
            return gymnasium.wrappers.TransformReward(
                env, lambda r: r if env.count < 140 else np.inf
            )
        return gymnasium.wrappers.TransformObservation(
            env, lambda o: np.where(o < 140, o, np.nan), None
        )

    settings = QUICK | {"log.checkpoint_seconds": 0}
    with pytest.raises(distill.RunError, match=f"the environment .* its {source}"):
        distill.train_teacher(make, out="run", settings=settings)
    assert distill.Run(Path("run")).metrics["steps"].tolist() == [256, 512]
    assert np.isfinite(weights("run")["network.layers.0.weight"]).all()


def test_resuming_on_another_back_end_starts_the_episodes_afresh(cli):
    cli("train-teacher", "--steps", 256, "--out", "run", *QUICK_FLAGS)
    resumed = cli("resume", "run", "--steps", 512, "--set", "rollout.backend=serial", "--json")
    assert resumed.json["backend"] == "Gymnasium" and "afresh" in resumed.err


def test_a_command_killed_before_it_made_a_run_can_be_repeated():
    Path("run").mkdir()
    Path("run/.lock").touch()
    Path("run/.config.toml.partial").write_text("env = ")
    assert distill.train_teacher(steps=256, out="run", settings=QUICK).summary["steps"] == 256


@pytest.mark.parametrize("change", [{"steps": "many"}, {"return_std": None}, {"keep": 0.9}])
def test_an_edited_summary_is_refused_by_name(cli, change):
    run = distill.train_teacher(steps=256, settings=QUICK)
    (run.path / "summary.json").write_text(json.dumps(run.summary | change))
    cli("resume", run.path).refused("summary.json is damaged")


def test_a_vector_environment_of_another_size_is_refused_and_the_run_left_whole():
    run = distill.train_teacher("CartPole-v1", steps=256, settings=QUICK)
    with pytest.raises(distill.InputError, match=r"on 4 copies .* has 3"):
        distill.resume(run, steps=512, env=lambda: gymnasium.make_vec("CartPole-v1", 3))
    assert run.summary["steps"] == 256 and run.settings.rollout.envs == 4


@pytest.fixture
def finished(teacher_run):
    return distill.Run(shutil.copytree(teacher_run.path, "run"))


def contents(run):
    return {file.name: file.read_bytes() for file in run.path.iterdir() if file.name != ".lock"}


def test_damaged_metrics_are_refused_before_anything_changes(finished, cli):
    path = finished.path / "metrics.csv"
    header, first, *rest = path.read_text().splitlines(keepends=True)
    path.write_text("".join([header, "oops" + first, *rest]))
    before = contents(finished)
    cli("resume", "run", "--steps", 2048).refused("metrics.csv, line 2")
    assert contents(finished) == before


@pytest.mark.parametrize("room", [0.0, 0.9])
def test_a_full_disk_leaves_a_finished_run_finished(room, finished, monkeypatch):
    """`room` is the largest file that fits, as a share of the checkpoint."""
    before, sync = contents(finished), os.fsync

    def sync_if_it_fits(descriptor):
        if os.fstat(descriptor).st_size > room * len(before["checkpoint.safetensors"]):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(distill.RunError, match="No space"):
        patch.setattr(os, "fsync", sync_if_it_fits)
        distill.resume(finished, steps=2048)
    assert contents(finished).items() >= before.items()
    assert distill.resume(finished, steps=2048).summary["steps"] == 2048
    assert [file.name for file in finished.path.glob("policy-*")] == ["policy-1024.safetensors"]


def test_a_run_that_trains_on_keeps_its_earlier_result(finished):
    before = contents(finished)
    distill.resume(finished, settings={"eval.episodes": 2})  # which changes no weight
    assert contents(finished).keys() == before.keys()
    before = contents(finished)
    for steps in (1280, 1536):
        distill.resume(finished, steps=steps)
    after = contents(finished)
    assert after["policy-1024.safetensors"] == before["policy.safetensors"]
    assert after["summary-1024.json"] == before["summary.json"]
    assert len({after[name] for name in after if name.startswith("policy")}) == 3

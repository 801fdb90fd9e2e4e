"""Three published robots, from their task files: teachers, stepping, students and PPO."""

import time

import numpy as np
from mujoco.batch import Batch

import distill
from benchmarks.common import (
    SEEDS,
    SHARED,
    grid,
    header,
    job,
    row,
    selected,
    spread,
    spread_of,
    warm_kernels,
)
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.training.engine import open_engine

FILES = {"go1": "policy.onnx", "berkeley-humanoid": "policy.onnx", "unitree-g1": "motion.pt"}
TEACHERS = {name: SHARED / "robots" / name / file for name, file in FILES.items()}
TASKS = {name: teacher.with_name("task.toml") for name, teacher in TEACHERS.items()}
COPIES, STEPS = 64, 500


def evaluate(name):
    return job("evaluate", TEACHERS[name], "--env", TASKS[name], "--episodes", 100).summary


def stepping(name, seed):
    """Steps a second of the task, and of bare physics from the same states. They take turns."""
    with open_engine() as engine:  # so that torch's idle threads do not spin beside MuJoCo's
        envs = make_envs(EnvSource(str(TASKS[name])), COPIES, engine.threads)
        teacher, task = distill.load_policy(TEACHERS[name]).fitted_to(envs), envs.task
        bare, file, state = Batch(task.model, COPIES, engine.threads), task.file, None
        observations, seconds = envs.reset(range(seed * COPIES, (seed + 1) * COPIES)), np.zeros(2)
        for number in range(STEPS):
            actions, state = teacher.predict(observations, state)
            bare.state[:] = task.sim.state
            bare.ctrl[:, file.joints.actuators] = file.joint_control.targets(actions)
            for is_bare in (number % 2, 1 - number % 2):
                started = time.perf_counter()
                if is_bare:
                    bare.step(nstep=task.substeps)
                else:
                    observations = envs.step(actions).observations
                seconds[is_bare] += time.perf_counter() - started
    return COPIES * STEPS / seconds


def teachers():
    header("Robot", "Return", "Falls", "Action rate", "Steps a second", "Share of bare physics")
    for name in TEACHERS:
        played, rounds = evaluate(name), [stepping(name, seed) for seed in SEEDS]
        figures = (
            f"{played['return_mean']:.1f}",
            played["early_ends"],
            f"{played['action_rate']:.3f}",
        )
        speed = spread((ours for ours, _ in rounds), ",.0f")
        row(name, *figures, speed, spread((ours / bare for ours, bare in rounds), ".0%"))


def students():
    header("Robot", "Parameters", "Score", "Falls in 50 episodes")
    commands = {
        name: ["student", "--no-robust", "--teacher", teacher, "--env", TASKS[name]]
        for name, teacher in TEACHERS.items()
    }
    for name, runs in grid(commands).items():
        sizes = f"{runs[0]['teacher_parameters']:,} → {runs[0]['parameters']:,}"
        row(name, sizes, spread_of(runs, "score", ".3f"), spread_of(runs, "early_ends", ".0f"))


def ppo(name="go1", seeds=SEEDS):
    header(
        "Seed",
        "Return",
        "× published",
        "Falls",
        "Action rate",
        "× published",
        "Seconds, whole process",
    )
    published, hundred = evaluate(name), ("--set", "eval.episodes=100")
    for seed in seeds:
        process = job("train-teacher", "--env", TASKS[name], "--seed", seed, *hundred)
        mean, falls, rate = (
            process.summary[k] for k in ("return_mean", "early_ends", "action_rate")
        )
        ratios = f"{mean / published['return_mean']:.3f}", f"{rate / published['action_rate']:.2f}"
        row(
            seed,
            f"{mean:.1f}",
            ratios[0],
            falls,
            f"{rate:.3f}",
            ratios[1],
            f"{process.seconds:.0f}",
        )


def biped():
    ppo("berkeley-humanoid", SEEDS[:1])


def main():
    warm_kernels()
    for table in (teachers, students, ppo, biped):
        if selected(table.__name__):
            table()
            print()

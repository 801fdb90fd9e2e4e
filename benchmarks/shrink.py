"""`shrink --keep 0.95` on three RL Zoo agents, with each seed, and on three robots."""

from benchmarks.check.robots import lay_out
from benchmarks.common import (
    SEEDS,
    ZOO,
    header,
    job,
    row,
    selected,
    warm_kernels,
)
from benchmarks.robots import TASKS, TEACHERS
from distill.reports.search import shape_words

AGENTS = ("ppo/HalfCheetah-v3", "trpo/Hopper-v3", "trpo/Walker2d-v3")
ROBOTS = {"go1": ["--no-robust"], "g1": ["--no-robust"], "go2": []}


def search(name, seed, *flags):
    process = job("shrink", *flags, "--seed", seed, may_miss=True)
    found = process.summary
    (frames, offered), lacks = found["frames"], list(found["unused_sensors"])
    if frames < offered:
        lacks.append(f"{offered - frames} of {offered} frames")
    row(
        *(name, seed, f"{found['teacher_parameters']:,} → {found['parameters']:,}"),
        shape_words(found["hidden"]) + ("†" if found["finetuned"] else ""),
        ", ".join(lacks),
        f"{found['return_mean']:,.0f} / {found['teacher_return_mean']:,.0f}",
        f"{found['early_ends']} / {found['teacher_early_ends']} in {found['episodes']}",
        f"{found['score']:.3f}" + ("" if found["passed"] else ", not confirmed"),
        f"{process.seconds:.0f}",
    )


def main():
    warm_kernels()
    header(
        *("Teacher", "Seed", "Parameters", "Hidden († fine-tuned)", "Does without"),
        *("Return, student / teacher", "Falls", "Score", "Seconds, whole process"),
    )
    for agent in filter(selected, AGENTS):
        for seed in SEEDS:
            search(agent, seed, "--teacher", ZOO / f"{agent}_1")
    for robot in filter(selected, ROBOTS):
        teacher, task = (TEACHERS[robot], TASKS[robot]) if robot == "go1" else lay_out(robot)
        search(robot, SEEDS[0], "--teacher", teacher, "--env", task, *ROBOTS[robot])

"""Students that see pixels, with their defaults; and PPO on pixels."""

import os
import threading
from pathlib import Path

import psutil

from benchmarks.common import SEEDS, SHARED, header, job, row, selected, sets, spread

EXAMPLES = Path(__file__).parents[1] / "examples"
CAMERA = f"{EXAMPLES}/pendulum_camera.py:make"
STUDENTS = {
    "Pong": (f"{EXAMPLES}/atari/agents.py:Pong", f"{EXAMPLES}/atari/games.py:pong"),
    "Breakout": (f"{EXAMPLES}/atari/agents.py:Breakout", f"{EXAMPLES}/atari/games.py:breakout"),
    "Pendulum": ("pretrained:Pendulum-v1", CAMERA, "--observe", "pixels"),
}


def with_peak_memory(*words):
    """The job, and the most gigabytes that it and its worker processes held together."""
    peaks, done = [0], threading.Event()

    def watch():
        while not done.wait(1):
            try:
                children = psutil.Process().children(recursive=True)
                peaks.append(sum(each.memory_info().rss for each in children))
            except psutil.NoSuchProcess:
                continue

    threading.Thread(target=watch, daemon=True).start()
    process = job(*words)
    done.set()
    return process, max(peaks) / 1e9


def students():
    header("Task", "Parameters", "Teacher's return", "Student's", "Score", "Seconds", "GB", "MB")
    for name, (teacher, env, *flags) in STUDENTS.items():
        if not selected(name):
            continue
        command = "student", "--teacher", teacher, "--env", env, *flags
        seeds = SEEDS[:1] if name == "Breakout" else SEEDS
        runs, gigabytes = zip(
            *(with_peak_memory(*command, "--seed", s) for s in seeds), strict=True
        )
        summaries = [each.summary for each in runs]
        checkpoints = [Path(each["run"], "checkpoint.safetensors") for each in summaries]
        row(
            name,
            f"{summaries[0]['parameters']:,}",
            f"{summaries[0]['teacher_return_mean']:.1f}",
            spread((each["return_mean"] for each in summaries), ".1f"),
            spread((each["score"] for each in summaries), ".3f"),
            spread((each.seconds for each in runs), ".0f"),
            f"{max(gigabytes):.2f}",
            f"{max(each.stat().st_size for each in checkpoints) / 1e6:.0f}",
        )


def teacher():
    header("PPO on Pendulum's picture, 100k steps: return", "Seconds")
    settings = sets("observations.actor=pixels", "ppo.gamma=0.9")
    command = "train-teacher", "--env", CAMERA, "--steps", "100k", *settings
    run = job(*command, "--seed", SEEDS[0])
    row(f"{run.summary['return_mean']:.0f}", f"{run.seconds:.0f}")


def main():
    os.environ["ATARI_AGENTS"] = str(SHARED / "teachers/atari")
    job(
        "student", "--teacher", *STUDENTS["Pendulum"][:1], "--env", CAMERA, "--steps", 1
    )  # compiles
    students()
    if selected("PPO"):
        teacher()

"""PPO's defaults on a Python environment of about 1 ms a step, with one core a rank."""

import time
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.common import header, job, row, sets, spread, warm_kernels
from distill import Run

WAYS = {
    "1 rank": [],
    "2 ranks, allreduce": ["--workers", 2, *sets("team.mode=allreduce")],
    "2 ranks, gather (the default here)": ["--workers", 2],
}


class Busy(gymnasium.Wrapper):
    def step(self, action):
        until = time.thread_time() + self.seconds
        while time.thread_time() < until:
            pass
        return super().step(action)


def slow_env(seconds=1e-3):
    env = Busy(gymnasium.make("Pendulum-v1"))
    env.seconds = seconds
    return env


def measure(flags):
    """Seconds an iteration, and those in communication; the first iteration is left out."""
    command = [
        "train-teacher",
        "--env",
        f"{__file__}:slow_env",
        "--steps",
        5 * 2048,
        "--threads",
        1,
    ]
    metrics = Run(Path(job(*command, *sets("eval.episodes=1"), *flags).summary["run"])).metrics
    return np.diff(metrics["seconds"]).mean(), metrics.get("talk_seconds", np.zeros(2))[1:].mean()


def main():
    warm_kernels()
    rounds = [{name: measure(flags) for name, flags in WAYS.items()} for _ in range(3)]
    header("", "Steps a second", "Speed-up", "Communication, ms an iteration")
    for name in WAYS:
        rates = spread((2048 / each[name][0] for each in rounds), ",.0f")
        gains = spread((each["1 rank"][0] / each[name][0] for each in rounds), ".2f")
        row(name, rates, gains, spread((1000 * each[name][1] for each in rounds), ".0f"))

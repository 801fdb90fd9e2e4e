"""TRPL and PPOC beside PPO, after 1M steps: median and range of 3 seeds."""

from benchmarks.common import grid, header, row, selected, spread_of
from benchmarks.methods import METHODS

TASKS = ("Hopper-v5", "HalfCheetah-v5")


def main():
    header("Method", *TASKS)
    for name in filter(selected, ("PPO", "PPOC", *(n for n in METHODS if n.startswith("TRPL")))):
        runs = grid(
            {env: ["train-teacher", "--env", env, "--steps", "1M", *METHODS[name]] for env in TASKS}
        )
        row(name, *(spread_of(runs[env], "return_mean", ",.0f") for env in TASKS))

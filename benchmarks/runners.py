"""TRPL and PPOC beside PPO, after 1M steps: median and range of 3 seeds."""

from benchmarks.common import header, row, spread_of
from benchmarks.methods import METHODS, compare


def main():
    header("Task", "Method", "Return")
    for name in ("PPO", "PPOC", *(name for name in METHODS if name.startswith("TRPL"))):
        for env in ("Hopper-v5", "HalfCheetah-v5"):
            for runs in compare(env, "1M", {name: METHODS[name]}).values():
                row(env, name, spread_of(runs, "return_mean", ",.0f"))

"""The cost of ending an option, and balanced sampling: median and range of 3 seeds."""

from pathlib import Path

import numpy as np

from benchmarks.common import grid, header, row, selected, sets, spread, spread_of
from distill import Run

CORRIDOR = f"{Path(__file__).resolve().parents[1]}/examples/corridor.py:Corridor"


def compare(env, steps, methods):
    teacher = ["train-teacher", "--env", env, "--steps", steps]
    return grid(
        {name: teacher + flags for name, flags in methods.items() if selected(f"{env} {name}")}
    )


def metrics(summary):
    return Run(Path(summary["run"])).metrics


def mean_in_training(table):
    returns = np.ma.masked_invalid(table["return_mean"])  # none before the first episode ends
    return np.ma.average(returns, weights=np.diff(table["steps"], prepend=0))


def main():
    header("`ppoc.cost`", "Steps an option lasts", "Return")
    costs = {cost: ["--algo", "ppoc", *sets(f"ppoc.cost={cost}")] for cost in (0, 0.1, 1)}
    for cost, runs in compare("HalfCheetah-v5", "100k", costs).items():
        durations = (np.nanmean(metrics(run)["option_duration"][-16:]) for run in runs)
        row(cost, spread(durations, ".1f"), spread_of(runs, "return_mean", ",.0f"))

    print()
    header("`balance.mode`", "Mean return in training", "Final return", "Share of steps wasted")
    modes = {
        mode: sets(f"balance.mode={mode}") for mode in ("none", "filter", "oversample", "returns")
    }
    for mode, runs in compare(CORRIDOR, "100k", modes).items():
        tables = list(map(metrics, runs))
        during = map(mean_in_training, tables)
        wasted = (np.sum(t.get("wasted", 0)) / t["steps"][-1] for t in tables)
        row(
            mode,
            spread(during, ".2f"),
            spread_of(runs, "return_mean", ".2f"),
            spread(wasted, ".0%"),
        )

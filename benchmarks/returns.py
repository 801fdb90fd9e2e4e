"""`train-teacher` with each task's preset: the final policy after 1M steps, or Humanoid's own.

It plays 200 episodes, and on Reacher, where the start decides most of the return, 10,000.
"""

from benchmarks.common import header, job, row, selected, spread, warm_kernels

TASKS = (
    *("Reacher", "InvertedDoublePendulum", "Swimmer"),
    *("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid"),
)
SEEDS = (11, 12, 13, 14, 15)  # more than elsewhere, since the worst one matters


def main():
    warm_kernels()
    header("Task", "Return", "Training seconds", "Seconds, whole process")
    for task in filter(selected, TASKS):
        episodes = 10_000 if task == "Reacher" else 200
        flags = ("--env", f"{task}-v5", "--set", f"eval.episodes={episodes}")
        flags += () if task == "Humanoid" else ("--steps", "1M")
        seeds = SEEDS[:3] if task == "Humanoid" else SEEDS  # its runs are long
        runs = [job("train-teacher", *flags, "--seed", seed) for seed in seeds]
        style = ".2f" if task == "Reacher" else ",.0f"
        row(
            f"{task}-v5",
            spread((run.summary["return_mean"] for run in runs), style),
            spread((run.summary["seconds"] for run in runs), ".0f"),
            spread((run.seconds for run in runs), ".0f"),
        )

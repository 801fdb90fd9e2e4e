"""`train-teacher` on Reacher-v5 for 1M steps: mean return over 200 episodes, for 3 seeds."""

from benchmarks.common import SEEDS, header, job, row, spread, warm_kernels


def main():
    warm_kernels()
    flags = ("--env", "Reacher-v5", "--steps", "1M", "--set", "eval.episodes=200")
    runs = [job("train-teacher", *flags, "--seed", seed) for seed in SEEDS]
    header("Return", "Seconds, whole process")
    row(
        spread((r.summary["return_mean"] for r in runs), ".2f"),
        spread((r.seconds for r in runs), ".0f"),
    )

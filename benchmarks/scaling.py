"""Training time and peak memory as the steps grow, on Reacher-v5. The buffer holds 200k states."""

from benchmarks.common import header, job, row, warm_kernels


def main():
    warm_kernels()
    header("Command", "Steps", "Training seconds", "Ratio", "Peak MB")
    for command, steps in (("train-teacher", 100_000), ("student", 200_000)):
        short, long = (
            job(command, "--env", "Reacher-v5", "--steps", n) for n in (steps, 10 * steps)
        )
        seconds = [run.summary["seconds"] for run in (short, long)]
        row(
            f"`{command}`",
            f"{steps:,} → {10 * steps:,}",
            "{:.1f} → {:.1f}".format(*seconds),
            f"{seconds[1] / seconds[0]:.1f}",
            f"{short.peak_megabytes:.0f} → {long.peak_megabytes:.0f}",
        )

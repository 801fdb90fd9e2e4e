"""`student --hidden 64,64` on ten RL Zoo agents: median and range of 3 seeds."""

from benchmarks.common import (
    SEEDS,
    ZOO,
    header,
    job,
    row,
    selected,
    spread,
    warm_kernels,
)


def main():
    warm_kernels()
    header("Teacher", "Parameters", "Score", "Seconds, whole process")
    for model in filter(selected, sorted(ZOO.glob("*/*/*.zip"))):
        runs = [job("student", "--teacher", model, "--hidden", "64,64", "--seed", s) for s in SEEDS]
        first = runs[0].summary
        row(
            f"{model.parts[-3]}/{model.stem}",
            f"{first['teacher_parameters']:,} → {first['parameters']:,}",
            spread((run.summary["score"] for run in runs), ".3f"),
            spread((run.seconds for run in runs), ".0f"),
        )

"""`student` with its defaults on each pretrained teacher: median and range of 3 seeds."""

from benchmarks.common import SEEDS, header, job, row, selected, spread, warm_kernels
from distill.runs.places import pretrained_teachers


def main():
    warm_kernels()
    header(
        "Teacher",
        "Parameters",
        "Score, `ts`",
        "Score, `st`",
        "Seconds, whole process",
    )
    for env in filter(selected, pretrained_teachers()):
        ts, st = (
            [
                job("student", "--teacher", f"pretrained:{env}", "--kl", kl, "--seed", s)
                for s in SEEDS
            ]
            for kl in ("ts", "st")
        )
        first = ts[0].summary
        row(
            env,
            f"{first['teacher_parameters']:,} → {first['parameters']:,}",
            *(spread((run.summary["score"] for run in runs), ".3f") for runs in (ts, st)),
            spread((run.seconds for run in ts + st), ".0f"),
        )

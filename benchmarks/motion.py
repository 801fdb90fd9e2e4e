"""HalfCheetah from 10 recorded episodes and no task reward, for 3M steps: seed 1."""

from benchmarks.common import header, job, jobs, row, selected, sets


def main():
    job("record", "pretrained:HalfCheetah-v5", "--episodes", 10, "--out", "motion.dat")
    teacher = job("evaluate", "pretrained:HalfCheetah-v5").summary["return_mean"]
    command = [
        "train-teacher",
        "--env",
        "HalfCheetah-v5",
        "--demos",
        "motion.dat",
        "--steps",
        "3M",
        "--seed",
        1,
    ]
    bonuses = list(filter(selected, ("adversarial", "distance")))
    runs = jobs(
        [*command, *sets("motion.task_weight=0", f"motion.bonus={name}")] for name in bonuses
    )
    header("Bonus", "Return", f"Share of the teacher's {teacher:,.0f}")
    for name, run in zip(bonuses, runs, strict=True):
        row(name, f"{run['return_mean']:,.0f}", f"{run['return_mean'] / teacher:z.0%}")

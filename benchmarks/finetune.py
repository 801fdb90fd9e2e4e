"""Fine-tuning a student of a HalfCheetah teacher that was stopped early: 3 seeds."""

from benchmarks.common import SEEDS, grid, header, jobs, row, spread, spread_of

TEACHER, DISTIL, FINETUNE = 200_000, 50_000, 500_000
PPO = ["train-teacher", "--env", "HalfCheetah-v5", "--steps"]


def main():
    teachers = grid({"early": [*PPO, TEACHER]})["early"]
    flags = ["--steps", DISTIL, "--finetune", FINETUNE]
    students = jobs(
        ["student", "--teacher", teacher["run"], *flags, "--seed", seed]
        for teacher, seed in zip(teachers, SEEDS, strict=True)
    )
    scratch = grid(
        {steps: [*PPO, steps] for steps in (DISTIL + FINETUNE, TEACHER + DISTIL + FINETUNE)}
    )
    header("Policy", "Steps", "Return", "Times the teacher's")
    rows = [
        ("The teacher", TEACHER, teachers),
        ("Its student, fine-tuned", DISTIL + FINETUNE, students),
    ]
    for name, steps, runs in rows + [("PPO from scratch", *pair) for pair in scratch.items()]:
        ratios = (
            run["return_mean"] / t["return_mean"] for run, t in zip(runs, teachers, strict=True)
        )
        row(name, f"{steps:,}", spread_of(runs, "return_mean", ",.0f"), spread(ratios, ".2f"))

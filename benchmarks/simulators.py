"""In mjlab, from our wheel: rsl_rl's teacher, shrunk and exported; and rsl_rl's distillation."""

import subprocess
import sys
from pathlib import Path

from benchmarks.common import SEEDS, header, row, selected, spread, spread_of
from benchmarks.peers import own_python, peer

ROOT = Path(__file__).resolve().parents[1]
STUDENT = {"hidden": [16, 16], "steps": 245_760}  # whole iterations, for each method
THEIRS = {
    # As Isaac Lab 3.0 sets it for ANYmal D.
    "rsl_rl, Isaac Lab's settings": (120, {"num_learning_epochs": 2, "gradient_length": 15}),
    "rsl_rl, more gradient steps": (
        24,
        {"num_learning_epochs": 10, "gradient_length": 1, "learning_rate": 3e-3},
    ),
}


def install():
    """pip must find versions that suit both mjlab and the wheel."""
    python, pip = own_python("mjlab"), ["-m", "pip", "--quiet"]
    subprocess.check_call([sys.executable, *pip, "wheel", "--no-deps", "-w", "wheel", ROOT])
    (wheel,) = Path("wheel").glob("*.whl")
    subprocess.check_call([python, *pip, "uninstall", "--yes", "distill"])
    subprocess.check_call([python, *pip, "install", wheel, "mjlab==1.6.1"])
    subprocess.check_call([python, *pip, "check"])
    return python


def search(ask):
    found = ask(job="shrink", seed=1)
    header("", "Parameters", "Return", "The teacher's", "Score (95% interval)", "Episodes")
    for name in ("search", "export"):
        each = found[name]
        score = "{:.3f} ({:.3f} to {:.3f})".format(each["score"], *each["score_interval"])
        returns = (f"{each[who + 'return_mean']:.2f}" for who in ("", "teacher_"))
        row(name, each["parameters"], *returns, score, each["episodes"])
    facts = {key: found["search"][key] for key in ("passed", "hidden", "teacher_parameters")}
    print(f"\n{facts}; {len(found['search']['candidates'])} candidates in {found['seconds']:.0f} s")


def students(ask):
    ours = [ask(job="ours", seed=seed, **STUDENT) for seed in SEEDS]
    header("Method", "Score", "Seconds of training")
    row("distill", spread_of(ours, "score", ".3f"), spread_of(ours, "seconds", ".0f"))
    for name, (rollout, algorithm) in THEIRS.items():
        options = {"rollout": rollout, "algorithm": algorithm, **STUDENT}
        runs, scores = [ask(job="theirs", seed=seed, **options) for seed in SEEDS], []
        for run, scale in zip(runs, ours, strict=True):
            floor, top = scale["random_return_mean"], scale["teacher_return_mean"]
            scores.append((run["return_mean"] - floor) / (top - floor))
        row(name, spread(scores, ".3f"), spread_of(runs, "seconds", ".0f"))
    parts = (spread_of(ours, f"{key}_seconds", ".1f") for key in ("simulator", "copy"))
    print("\nOf distill's seconds, the simulator took {}, and copying {}.".format(*parts))


def our_teacher(ask):
    """For as many steps as rsl_rl's teacher."""
    trained = ask(job="our_teacher", copies=512, steps=512 * 32 * 120, seed=1)
    print("train_teacher's return after {steps:,} steps: {return_mean:.2f}".format(**trained))


def main():
    with peer(install(), "run_mjlab.py", ROOT / "examples/mjlab_cartpole.py") as ask:
        print(ask(job="teacher", copies=512, iterations=120), "\n")
        for table in (search, students, our_teacher):
            if selected(table.__name__):
                table(ask)
                print()

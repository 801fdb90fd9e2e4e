"""`--robust` beside the plain student at equal steps: on Go1, and on Gymnasium."""

from pathlib import Path

from benchmarks.common import SEEDS, header, jobs, row, selected, sets, spread_of, warm_kernels
from benchmarks.robots import TASKS, TEACHERS
from distill.envs.disturbance_kinds import KINDS, SCENARIOS

GO1 = ["--teacher", TEACHERS["go1"], "--env", TASKS["go1"]]
ON_FLAT_GROUND = sets(*(f"robust.{kind}=0" for kind in SCENARIOS), "robust.share=0.4")
# A plain student's network, training and episodes, so that only the disturbances differ.
AS_PLAIN = sets("steps=200k", "policy.activation=tanh", "optim.lr=1e-2", "student.buffer=200k")
AS_PLAIN += sets("eval.episodes=50")
ROBUST_GO1 = [*ON_FLAT_GROUND, *AS_PLAIN, *sets("student.smoothness=0.15")]


def only(**sizes):
    return sets(*(f"robust.{kind}={sizes.get(kind, 0)}" for kind in KINDS))


def students(*command, robust_flags=()):
    """Plain and robust runs. Sizing ignores --seed, so the later seeds reuse the first's sizes."""
    command, first = ["student", *command], ["--seed", SEEDS[0]]
    plain, robust = jobs(
        [[*command, "--no-robust", *first], [*command, "--robust", *robust_flags, *first]]
    )
    configs = [Path(each["run"], "config.toml") for each in (plain, robust)]
    later = jobs([["student", "--config", c, "--seed", s] for s in SEEDS[1:] for c in configs])
    print(
        "Disturbances:", "; ".join(each["description"] for each in robust["conditions"][1:]), "\n"
    )
    return {"plain": [plain, *later[::2]], "--robust": [robust, *later[1::2]]}


def evaluated(runs, *flags):
    return jobs([["evaluate", each["run"], "--robust", *flags] for each in runs], sets("threads=1"))


def go1():
    trained = students(*GO1, "--hidden", "32,32", robust_flags=ROBUST_GO1)
    standing = sets(*(f"env_kwargs.command.{axis}=0" for axis in ("x", "y", "yaw")))
    falls = "Falls in 100: calm", "Pushes of 1 m/s", "1 step late"
    header("Policy", *falls, "Action rate, standing in noise", "Lowest score of the three")
    for name, runs in trained.items():
        moving = evaluated(runs, "--episodes", 100, *only(push=1, delay=1))
        still = evaluated(runs, "--episodes", 20, *standing, *only(sensor_noise=1))
        for who, label in {"teacher_": "teacher", "": name}.items():
            if name == "plain" or not who:
                by_condition = zip(*(each["conditions"] for each in moving), strict=True)
                ends = [spread_of(rows, f"{who}early_ends", ".0f") for rows in by_condition]
                rate = spread_of(
                    [each["conditions"][1] for each in still], f"{who}action_rate", ".3f"
                )
                row(label, *ends, rate, "1" if who else spread_of(moving, "score", ".3f"))
    print("\nThe robust runs' own score:", spread_of(trained["--robust"], "score", ".3f"))


def gymnasium():
    rows = []
    for env in filter(selected, ("Hopper-v5", "Walker2d-v5", "InvertedDoublePendulum-v5")):
        plain, robust = students("--teacher", f"pretrained:{env}").values()
        sizes = {each["disturbance"]: each["size"] for each in robust[0]["conditions"][1:]}
        calm = [each["conditions"][0] for each in robust]
        worst = evaluated(plain, *only(**sizes))
        rows.append(
            [env, *(spread_of(each, "score", ".3f") for each in (plain, calm, worst, robust))]
        )
    if rows:
        header("Teacher", "Calm: plain", "Calm: --robust", "Worst: plain", "Worst: --robust")
    for cells in rows:
        row(*cells)


def main():
    warm_kernels()
    if selected("go1"):
        go1()
        print()
    gymnasium()

"""One student of several teachers: eight drones, two postures of the quadruped, and the time."""

import statistics

import numpy as np

import distill
from benchmarks.common import SEEDS, grid, header, job, row, selected, sets, spread, warm_kernels
from examples import drones, postures

MASSES = (*drones.GRAMS, *drones.BETWEEN)
TAUGHT = len(drones.GRAMS)
DRONES = ["student", "--teacher", "teachers/drone-*", "--env", drones.ENV]
HISTORY = sets("policy.history=2")


class AnyDrone(drones.Drone):
    """Each episode has one of the masses that the student has teachers for."""

    episode_arrays = drones.Drone.episode_arrays | {"masses": 1}

    def __init__(self):
        pass

    @property
    def mass(self):
        return self.masses[:, 0]

    def start(self, ids, rng):
        super().start(ids, rng)
        self.masses[ids] = np.take(drones.GRAMS, rng.uniform(0, TAUGHT, 1).astype(int)) / 1000


def scores_of(policy, rows):
    """On each drone, on the episodes and the scale of a student's `rows`."""
    scores = []
    for grams, each in zip(MASSES, rows, strict=True):
        played = distill.evaluate(policy, drones.ENV, settings={"env_kwargs.grams": grams})
        floor = each[f"{each['floor']}_return_mean"]
        scores.append((played.return_mean - floor) / (each["teacher_return_mean"] - floor))
    return scores


def masses():
    drones.train_teachers()
    student = [*DRONES, *sets("held_out=teachers/between-*")]
    runs = grid({"history of 2": [*student, *HISTORY], "no history": student})
    rows = {k: [each["teachers"] + each["held_out"] for each in v] for k, v in runs.items()}
    found = {f"Student, {k}": [[r["score"] for r in each] for each in v] for k, v in rows.items()}
    scale, first = rows["history of 2"][0], runs["history of 2"][0]
    alone = [scores_of(f"teachers/drone-{grams}", scale) for grams in drones.GRAMS]
    found["The best single teacher"] = [max(alone, key=lambda each: min(each[:TAUGHT]))]
    total = TAUGHT * drones.TEACHER["steps"] + first["steps"]
    for name, steps in {"all those steps": total, "the student's steps": first["steps"]}.items():
        settings = drones.TEACHER | {"steps": steps, "policy.history": 2}
        trained = [distill.train_teacher(AnyDrone, seed=s, settings=settings) for s in SEEDS]
        found[f"PPO on the mixture, {name}"] = [scores_of(each, scale) for each in trained]
    header("Policy", "Lowest of the eight", "Their mean", "Lowest held out")
    for name, seeds in found.items():
        cells = [(min(s[:TAUGHT]), statistics.fmean(s[:TAUGHT]), min(s[TAUGHT:])) for s in seeds]
        row(name, *(spread(column, ".3f") for column in zip(*cells, strict=True)))
    print(f"\n{first['parameters']:,} parameters; {first['steps']:,} steps; {total:,} in all")


def behaviours():
    postures.train_teacher()
    runs = [postures.train_student(None, seed) for seed in SEEDS]
    header("Case", "Score", "Falls in 100 episodes", "The teacher's")
    for rows in zip(*(run.summary["teachers"] for run in runs), strict=True):
        falls = spread((each["early_ends"] for each in rows), ".0f")
        scores = spread((each["score"] for each in rows), ".3f")
        row(rows[0]["name"], scores, falls, rows[0]["teacher_early_ends"])
    played = [[postures.play(distill.load_policy(r), seed) for seed in range(100)] for r in runs]
    row("changed every 2 s", "", spread((sum(f for _, f in each) for each in played), ".0f"), "")
    for name, start in (("upright", 99), ("crouched", 199)):
        heights = [[h for heights, _ in each for h in heights[start::200]] for each in played]
        print(f"\nHeight when {name} ends: {spread(map(statistics.fmean, heights), '.3f')} m")


def time():
    """The drones are cheap to step, and the Hoppers are not."""
    drones.train_teachers()
    hopper = ["--teacher", "pretrained:Hopper-v5"]
    one = ["student", "--teacher", f"teachers/drone-{drones.GRAMS[0]}", *DRONES[-2:]]
    pairs = {
        "drones": ([*one, *HISTORY], [*DRONES, *HISTORY]),
        "Hopper-v5": (["student", *hopper], ["student", *hopper * 8]),
    }
    header("Teachers of", "One: seconds", "Eight", "Ratio", "Ratio of whole processes")
    for name, pair in pairs.items():
        runs = [[job(*words, "--steps", "400k", "--seed", s) for words in pair] for s in SEEDS]
        seconds = [[each.summary["seconds"] for each in both] for both in runs]
        row(
            name,
            *(spread(column, ".1f") for column in zip(*seconds, strict=True)),
            spread((eight / one for one, eight in seconds), ".2f"),
            spread((eight.seconds / one.seconds for one, eight in runs), ".2f"),
        )


def main():
    warm_kernels()
    for table in (masses, behaviours, time):
        if selected(table.__name__):
            table()
            print()

"""Training seconds until a 32,32 student of RL Zoo's ppo/HalfCheetah scores 0.99 on 200 episodes.

The imitation library's DAgger is scored after each round. Our step size decays over a run, so each
of a ladder of lengths is a run of its own, and the first to score enough counts. The peer has
one torch thread; inf means that it had not got there after 120 s.
"""

import json
import math

import numpy as np

import distill
from benchmarks.common import SEEDS, ZOO, header, row, spread
from benchmarks.peers import own_python, peer
from distill.evaluation.case import Case
from distill.evaluation.scorer import acting_as
from distill.importers.mlp import Layer, Statistics, assemble
from distill.policies.file import module_arrays
from distill.problem.problem import Problem
from distill.settings.schema import Settings
from distill.training.engine import open_engine

TEACHER, BAR, MOST_SECONDS = ZOO / "ppo/HalfCheetah-v3_1", 0.99, 120
LENGTHS = [round(12_000 * 2 ** (rung / 2)) for rung in range(10)]
# Ours and the peer's. Both were tuned on seeds from 100 up.
SETTINGS = {
    "defaults": ({}, {}),
    "tuned": (
        {"student.beta": 1, "optim.lr": 1e-2, "rollout.steps": 64},
        {"optimizer_kwargs": {"lr": 3e-3}},
    ),
}


def ours(seed, chosen):
    settings = chosen | {"eval.episodes": 1}
    for steps in LENGTHS:
        run = distill.train_student(
            TEACHER, hidden=(32, 32), steps=steps, seed=seed, settings=settings
        )
        yield run.summary["seconds"], distill.load_policy(run)


def theirs(teacher, seed, chosen):
    network = module_arrays(teacher.network)
    np.savez("teacher.npz", **{name.partition(".")[2]: array for name, array in network.items()})
    statistics = Statistics(network["normaliser.mean"], 1 / network["normaliser.scale"], 10.0)
    with peer(
        own_python("imitation"), "run_dagger.py", "teacher.npz", seed, json.dumps(chosen)
    ) as ask:
        while (answer := ask())["seconds"] < MOST_SECONDS:
            layers = [Layer(*map(np.float32, layer)) for layer in answer["layers"]]
            spaces = teacher.observation_space, teacher.actions
            yield answer["seconds"], assemble(*spaces, layers, None, statistics, activation="tanh")


def main():
    teacher = distill.load_policy(TEACHER)
    next(ours(0, {}))  # loads the kernels
    case = Case(teacher.source, teacher)
    with open_engine() as engine:
        scorer = Problem.of([case]).scorer(engine, Settings(), episodes=200)

        def seconds_needed(students):
            for seconds, student in students:
                if scorer.score(acting_as(student)).score.value >= BAR:
                    return seconds
            return math.inf

        header("Settings", "distill", "imitation", "Ratio")
        for name, (own, other) in SETTINGS.items():
            times = [
                (seconds_needed(ours(seed, own)), seconds_needed(theirs(teacher, seed, other)))
                for seed in SEEDS
            ]
            columns = [*zip(*times, strict=True), [slow / fast for fast, slow in times]]
            row(name, *(spread(column, ".1f") for column in columns))

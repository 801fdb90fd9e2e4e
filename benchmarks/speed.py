"""PPO steps a second at 64 envs × 32 steps, 10 epochs, minibatch 64, and 2×64 tanh networks.

Each rate is of a whole process, less a process of one iteration, in three interleaved rounds.
Stable-Baselines3 gets the faster of one torch thread and all. The peers step their environments in
one process, as is their default. The physics is `mujoco.batch` alone, on states that our run met.
"""

import json
import subprocess
import sys
import time
from functools import partial
from statistics import median
from unittest.mock import patch

from mujoco.batch import Batch

import distill
from benchmarks.common import header, job, row, selected, sets, spread
from benchmarks.peers import HERE, own_python
from distill.cpus import available_cpus
from distill.envs.task_envs import TaskEnvs

TASKS = ("Reacher-v5", "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5")
ENVS, ITERATION, ROUNDS = 64, 64 * 32, 3
OUR_ITERATIONS, SB3_ITERATIONS, SBX_ITERATIONS = 120, 7, 16
# They override the presets' network sizes, batch sizes and epochs.
SETTINGS = {
    "policy.hidden": [64, 64],
    "policy.activation": "tanh",
    "policy.initial_log_sigma": -0.5,
    "rollout.envs": ENVS,
    "rollout.steps": 32,
    "optim.epochs": 10,
    "optim.minibatch": 64,
    "optim.lr": 3e-4,
    "ppo.critic_hidden": [64, 64],
    "ppo.recompute_advantages": True,
    "eval.episodes": 1,
    "seed": 1,
}


def rate(train, iterations):
    """Steps a second, without those of the first iteration and the process's start and end."""
    seconds = []
    for count in (1, 1 + iterations):
        started = time.perf_counter()
        train(count * ITERATION)
        seconds.append(time.perf_counter() - started)
    return iterations * ITERATION / (seconds[1] - seconds[0])


def train_ours(env, steps):
    pairs = (f"{key}={json.dumps(value)}" for key, value in SETTINGS.items())
    job("train-teacher", "--env", env, "--steps", steps, *sets(*pairs))


def train_peer(python, library, env, threads, steps):
    subprocess.check_call([python, HERE / "run_ppo.py", library, env, str(threads), str(steps)])


def states_met(env):
    """The task, and the states and actions of every third step of the run that is timed."""
    met, step = [], TaskEnvs._step

    def recorded(envs, actions):
        if envs.count == ENVS:
            met.append((envs.task, envs.task.sim.state.copy(), actions))
        return step(envs, actions)

    with patch.object(TaskEnvs, "_step", recorded):
        distill.train_teacher(env, steps=(1 + OUR_ITERATIONS) * ITERATION, settings=SETTINGS)
    return met[32::3]


def physics(met):
    task, seconds = met[0][0], 0.0
    sim = Batch(task.model, ENVS, available_cpus())
    controls = sim.bind("ctrl")
    for _, state, actions in met:
        sim.state[:], controls[:] = state, actions
        started = time.perf_counter()
        sim.step(nstep=task.substeps)
        seconds += time.perf_counter() - started
    return len(met) * ENVS / seconds


def rounds(env):
    met = states_met(env)
    sb3 = partial(train_peer, sys.executable, "stable_baselines3", env)
    sbx = partial(train_peer, own_python("sbx"), "sbx", env, 1)
    for train in (partial(sb3, 1), sbx):  # so that no timed process is the first to read its files
        train(0)
    for _ in range(ROUNDS):
        ours, limit = rate(partial(train_ours, env), OUR_ITERATIONS), physics(met)
        of_sb3 = max(rate(partial(sb3, n), SB3_ITERATIONS) for n in {1, available_cpus()})
        yield ours, of_sb3, rate(sbx, SBX_ITERATIONS), limit


def main():
    names = ("distill", "Stable-Baselines3", "SBX", "Physics")
    header("Task", *names, "× Stable-Baselines3", "× SBX", "Share of the physics")
    for env in filter(selected, TASKS):
        rates = list(rounds(env))
        ratios = [
            spread((each[0] / each[column] for each in rates), style)
            for column, style in ((1, ".1f"), (2, ".1f"), (3, ".0%"))
        ]
        row(env, *(f"{median(column):,.0f}" for column in zip(*rates, strict=True)), *ratios)

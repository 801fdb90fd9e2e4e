"""PPO steps a second at 64 envs × 32 steps, 10 epochs, minibatch 64, and 2×64 tanh networks.

Three interleaved rounds, of whole iterations after a warm-up. Stable-Baselines3 gets the faster
of one torch thread and all. The physics is `mujoco.batch` alone, on states that our round met.
The peers step their environments in one process, as is their default.
"""

import sys
import time
from statistics import median
from unittest.mock import patch

from mujoco.batch import Batch

import distill
from benchmarks.common import SEEDS, header, row, selected, spread
from benchmarks.peers import own_python, peer
from distill.cpus import available_cpus
from distill.envs.task_envs import TaskEnvs

TASKS = ("Reacher-v5", "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5")
ENVS, ITERATION = 64, 64 * 32
SETTINGS = {
    "policy": {"hidden": [64, 64], "activation": "tanh", "initial_log_sigma": -0.5},
    "rollout": {"envs": ENVS, "steps": 32},
    "optim": {"epochs": 10, "minibatch": 64, "lr": 3e-4},
    "ppo": {"critic_hidden": [64, 64], "recompute_advantages": True},
    "eval.episodes": 1,
}


def ours_and_physics(env, seed):
    met, step = [], TaskEnvs._step

    def recorded(envs, actions):
        if envs.count == ENVS:
            met.append((envs, envs.task.sim.state.copy(), actions))
        return step(envs, actions)

    with patch.object(TaskEnvs, "_step", recorded):
        run = distill.train_teacher(env, steps=31 * ITERATION, seed=seed, settings=SETTINGS)
    steps, seconds = run.metrics["steps"], run.metrics["seconds"]
    return (steps[-1] - steps[0]) / (seconds[-1] - seconds[0]), physics(met[32:])


def physics(met):
    envs, seconds = met[0][0], 0.0
    sim = Batch(envs.task.model, ENVS, available_cpus())
    controls = sim.bind("ctrl")
    for _, state, actions in met:
        sim.state[:], controls[:] = state, actions
        started = time.perf_counter()
        sim.step(nstep=envs.task.substeps)
        seconds += time.perf_counter() - started
    return len(met) * ENVS / seconds


def rounds(env):
    with (
        peer(sys.executable, "run_ppo.py", "stable_baselines3", env) as sb3,
        peer(own_python("sbx"), "run_ppo.py", "sbx", env) as sbx,
    ):
        for ask in (sb3, sbx):  # both must have started before anything is timed
            ask(steps=ITERATION, threads=1)
        for seed in SEEDS:
            ours, limit = ours_and_physics(env, seed)
            of_sb3 = max(sb3(steps=2 * ITERATION, threads=n) for n in {1, available_cpus()})
            yield ours, of_sb3, sbx(steps=5 * ITERATION, threads=1), limit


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

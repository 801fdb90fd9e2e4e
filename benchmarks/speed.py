"""PPO steps a second at 64 envs × 32 steps, 10 epochs, minibatch 64, and 2×64 tanh networks.

Three interleaved rounds. Each times whole iterations after a first one that warms up; for
Stable-Baselines3 it takes the faster of one torch thread and all.
"""

import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import distill
from benchmarks.common import SEEDS, header, row, spread
from distill.cpus import available_cpus
from distill.envs.source import EnvSource

ENVS, STEPS, EPOCHS, MINIBATCH = 64, 32, 10, 64
BATCH = ENVS * STEPS


def ours(env, seed):
    settings = {
        "rollout": {"envs": ENVS, "steps": STEPS},
        "optim": {"epochs": EPOCHS, "minibatch": MINIBATCH},
        "eval.episodes": 1,
    }
    run = distill.train_teacher(
        env, steps=101 * BATCH, hidden=(64, 64), seed=seed, settings=settings
    )
    steps, seconds = run.metrics["steps"], run.metrics["seconds"]
    return (steps[-1] - steps[0]) / (seconds[-1] - seconds[0])


def stable_baselines3(env, seed, threads):
    torch.set_num_threads(threads)
    envs = VecNormalize(make_vec_env(EnvSource(env).make, ENVS))
    options = {"n_steps": STEPS, "n_epochs": EPOCHS, "batch_size": MINIBATCH}
    model = PPO("MlpPolicy", envs, seed=seed, device="cpu", **options).learn(BATCH)
    started = time.perf_counter()
    model.learn(5 * BATCH, reset_num_timesteps=False)
    return 5 * BATCH / (time.perf_counter() - started)


def main():
    header("Task", "distill", "Stable-Baselines3", "Ratio")
    for env in ("Reacher-v5", "HalfCheetah-v5"):
        rounds = [
            (ours(env, seed), max(stable_baselines3(env, seed, n) for n in {1, available_cpus()}))
            for seed in SEEDS
        ]
        rates = [spread(column, ",.0f") for column in zip(*rounds, strict=True)]
        row(env, *rates, spread((a / b for a, b in rounds), ".1f"))

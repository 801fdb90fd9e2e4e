"""run_ppo.py LIBRARY ENV THREADS STEPS: train with Stable-Baselines3's PPO, or with SBX's."""

import sys
from importlib import import_module

import mujoco
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

library, env, threads, steps = sys.argv[1:]
mujoco.set_mju_user_warning(lambda _: None)
torch.set_num_threads(int(threads))
tanh = import_module("flax.linen").tanh if library == "sbx" else torch.nn.Tanh
import_module(library).PPO(
    "MlpPolicy",
    VecNormalize(make_vec_env(env, 64)),
    n_steps=32,
    n_epochs=10,
    batch_size=64,
    policy_kwargs={"net_arch": [64, 64], "activation_fn": tanh, "log_std_init": -0.5},
    seed=1,
    device="cpu",
).learn(int(steps))

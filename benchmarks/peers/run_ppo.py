"""run_ppo.py LIBRARY ENV: the steps a second of Stable-Baselines3's PPO, or of SBX's."""

import json
import sys
import time
from importlib import import_module

import mujoco
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

library, env = sys.argv[1:]
mujoco.set_mju_user_warning(lambda _: None)
tanh = import_module("flax.linen").tanh if library == "sbx" else torch.nn.Tanh
model = import_module(library).PPO(
    "MlpPolicy",
    VecNormalize(make_vec_env(env, 64)),
    n_steps=32,
    n_epochs=10,
    batch_size=64,
    policy_kwargs={"net_arch": [64, 64], "activation_fn": tanh, "log_std_init": -0.5},
    seed=1,
    device="cpu",
)
model.learn(2 * 64 * 32)  # JAX compiles here

for request in map(json.loads, sys.stdin):
    torch.set_num_threads(request["threads"])
    started = time.perf_counter()
    model.learn(request["steps"], reset_num_timesteps=False)
    print(request["steps"] / (time.perf_counter() - started), flush=True)

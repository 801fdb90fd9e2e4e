"""run_dagger.py TEACHER.npz SEED OPTIONS: rounds of the imitation library's DAgger on HalfCheetah.

Each answer is the training seconds so far, and the student's layers, which are 32,32 by default.
"""

import json
import sys
import tempfile
import time
import warnings
from contextlib import redirect_stdout

import datasets
import gymnasium
import mujoco
import numpy as np
import torch
from imitation.algorithms.bc import BC
from imitation.algorithms.dagger import SimpleDAggerTrainer
from imitation.util.logger import configure
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv

ENVS = 3  # a round needs three episodes

teacher, seed = dict(np.load(sys.argv[1])), int(sys.argv[2])
options = json.loads(sys.argv[3])
mujoco.set_mju_user_warning(lambda _: None)
datasets.disable_progress_bars()
warnings.simplefilter("ignore")
torch.set_num_threads(1)
torch.manual_seed(seed)


def make():
    """As the teacher saw it, which gives the student normalised observations too."""
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("HalfCheetah-v4"),
        lambda raw: ((raw - teacher["mean"]) * teacher["scale"]).clip(-10, 10),
    )


def layers(policy):
    return [*policy.mlp_extractor.policy_net[::2], policy.action_net]


envs, rng = DummyVecEnv([make] * ENVS), np.random.default_rng(seed)
envs.seed(2**30 + ENVS * seed)
spaces = {"observation_space": envs.observation_space, "action_space": envs.action_space}
expert = ActorCriticPolicy(
    **spaces, lr_schedule=lambda _: 0, net_arch=[256, 256], activation_fn=torch.nn.ReLU
)
for i, layer in enumerate(layers(expert)):
    layer.load_state_dict(
        {name: torch.tensor(teacher[f"{i}.{name}"]) for name in ("weight", "bias")}
    )

with tempfile.TemporaryDirectory() as folder:
    silent = configure(folder, format_strs=[])
    cloning = BC(**spaces, rng=rng, custom_logger=silent, **options)
    trainer = SimpleDAggerTrainer(
        venv=envs,
        scratch_dir=folder,
        expert_policy=expert,
        bc_trainer=cloning,
        rng=rng,
        custom_logger=silent,
    )
    seconds = 0.0
    for _ in sys.stdin:
        started = time.perf_counter()
        with redirect_stdout(sys.stderr):
            trainer.train(1, bc_train_kwargs={"log_rollouts_venv": None, "progress_bar": False})
        seconds += time.perf_counter() - started
        weights = [[each.weight.tolist(), each.bias.tolist()] for each in layers(trainer.policy)]
        print(json.dumps({"seconds": seconds, "layers": weights}), flush=True)

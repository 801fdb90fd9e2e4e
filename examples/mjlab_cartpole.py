"""One of mjlab's tasks, as an environment for distill. It needs `pip install mjlab`.

distill train-teacher --env examples/mjlab_cartpole.py:make --out teachers/cartpole
distill shrink --teacher teachers/cartpole --env examples/mjlab_cartpole.py:make
"""

import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.rl import RslRlVecEnvWrapper
from mjlab.tasks.registry import load_env_cfg, load_rl_cfg


def make(task="Mjlab-Cartpole-Swingup", copies=128):
    config = load_env_cfg(task)
    config.scene.num_envs = copies
    env = ManagerBasedRlEnv(config, device="cuda" if torch.cuda.is_available() else "cpu")
    return RslRlVecEnvWrapper(env, clip_actions=load_rl_cfg(task).clip_actions)

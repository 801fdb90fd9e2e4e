"""Make the checkpoints in this folder, and expected.json, with Sample Factory itself.

In an environment with requirements.txt installed, run: python make.py
With a checkpoint's path, its inputs and its actions as arguments, it writes published.json instead.
"""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from sample_factory.algo.learning.learner import Learner
from sample_factory.algo.utils.action_distributions import argmax_actions
from sample_factory.algo.utils.rl_utils import prepare_and_normalize_obs
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.model.actor_critic import create_actor_critic
from sample_factory.model.model_utils import get_rnn_size
from sample_factory.utils.attr_dict import AttrDict

HERE = Path(__file__).parent
CONTINUOUS = Box(-1, 1, (2,))
SMALL = "--env=made_up --train_dir=train_dir --encoder_mlp_layers 6 5 --rnn_size=4"
# The observation's key, the actions, and the command line.
CASES = {
    "gru": ("observations", CONTINUOUS, "--decoder_mlp_layers 3"),
    "lstm-separate": (
        "obs",
        CONTINUOUS,
        "--rnn_type=lstm --rnn_num_layers=2 --actor_critic_share_weights=False --nonlinearity=relu "
        "--adaptive_stddev=False --obs_subtract_mean=0.5 --obs_scale=3",
    ),
    "tanh-scale": (
        "obs",
        CONTINUOUS,
        "--use_rnn=False --nonlinearity=tanh --adaptive_stddev=False --continuous_tanh_scale=1.5 "
        "--normalize_input=False --obs_subtract_mean=-1 --obs_scale=4 --decoder_mlp_layers 3",
    ),
    "discrete": ("obs", Discrete(2), "--use_rnn=False"),
    "no-encoder": ("obs", Discrete(3), "--encoder_mlp_layers"),
}
ACTION_TYPES = {"gru": "continuous", "discrete": "discrete"}  # where the files do not show it


def configure(name, flags):
    argv = f"{SMALL} --experiment={name} {flags}".split()
    return parse_full_cfg(parse_sf_args(argv)[0], argv)


@torch.no_grad()
def play(model, cfg, key, observations):
    """One episode, by the calls that Sample Factory's enjoy() makes."""
    model.eval()
    state = torch.zeros(1, get_rnn_size(cfg))
    case = {"observations": observations.tolist(), "actions": [], "sigma": []}
    for observation in torch.tensor(observations, dtype=torch.float32):
        outputs = model(prepare_and_normalize_obs(model, {key: observation[None]}), state)
        state, distribution = outputs["new_rnn_states"], model.action_distribution()
        case["actions"].append(argmax_actions(distribution)[0].tolist())
        if hasattr(distribution, "stddevs") and not cfg.continuous_tanh_scale:
            case["sigma"].append(distribution.stddevs[0].tolist())
    return case


def made_up(size):
    observations = np.random.default_rng(0).normal(1, 2, (8, size))
    observations[5] *= 20  # beyond the normaliser's clip
    return observations.round(2)


def make(name, key, actions, flags):
    torch.manual_seed(1)
    cfg = configure(name, flags)
    model = create_actor_critic(cfg, Dict({key: Box(-np.inf, np.inf, (4,))}), actions)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.6)
    model.normalize_obs({key: 1 + torch.randn(64, 4) * torch.tensor([0.5, 1, 2, 3])})
    shutil.rmtree(HERE / name, ignore_errors=True)
    (folder := HERE / name / "checkpoint_p0").mkdir(parents=True)
    learner = SimpleNamespace(
        **{"train_step": 1, "env_steps": 64, "best_performance": 0.0, "curr_lr": 1e-4},
        actor_critic=model,
        optimizer=torch.optim.Adam(model.parameters()),
    )
    torch.save(Learner._get_checkpoint_dict(learner), folder / "checkpoint_000000001_64.pth")
    settings = vars(cfg) | {"git_hash": "unknown", "git_repo_name": "", "num_workers": 1}
    (HERE / name / "config.json").write_text(json.dumps(settings) + "\n")
    case = play(model, cfg, key, made_up(4))
    return case | ({"assume": {"action_type": kind}} if (kind := ACTION_TYPES.get(name)) else {})


def published(path, inputs, actions):
    cfg = AttrDict(json.loads((path.parents[1] / "config.json").read_text()))
    space = Dict(observations=Box(-np.inf, np.inf, (inputs,)))
    model = create_actor_critic(cfg, space, Box(-1, 1, (actions,)))
    with torch.serialization.safe_globals(
        [np.core.multiarray.scalar, np.dtype, np.dtypes.Float32DType, np.dtypes.Float64DType]
    ):
        model.load_state_dict(torch.load(path, "cpu", weights_only=True)["model"])
    return play(model, cfg, "observations", made_up(inputs))


if __name__ == "__main__":
    if sys.argv[1:]:
        name, content = "published.json", published(Path(sys.argv[1]), *map(int, sys.argv[2:]))
    else:
        name, content = "expected.json", {name: make(name, *case) for name, case in CASES.items()}
    (HERE / name).write_text(json.dumps(content) + "\n")

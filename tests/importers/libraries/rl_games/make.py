"""Make the rl_games checkpoints in this folder, and record what rl_games' own players do.

In an environment of its own, from this folder:

    pip install torch==2.13.0 && pip install --no-deps -r requirements.txt
    python make.py [FOLDER]

FOLDER is that of the published quadrotor policy; with it, quadrotor.json is made again.
"""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import torch
import yaml
from gymnasium.spaces import Box, Discrete, Tuple
from rl_games.algos_torch import players, torch_ext

INPUTS, STEPS = 5, 6


def settings(model="continuous_a2c_logstd", activation="elu", space=None, config=None, **network):
    continuous = {
        **{"mu_activation": "None", "sigma_activation": "None", "fixed_sigma": True},
        **{"mu_init": {"name": "default"}, "sigma_init": {"name": "default"}},
    }
    kind = model.removesuffix("_a2c") if "discrete" in model else "continuous"
    return {
        "algo": {"name": "a2c_discrete" if "discrete" in model else "a2c_continuous"},
        "model": {"name": model},
        "network": {
            "name": "actor_critic",
            "separate": False,
            "space": {kind: continuous | (space or {}) if kind == "continuous" else None},
            "mlp": {"units": [6, 4], "activation": activation, "initializer": {"name": "default"}},
            **network,
        },
        "config": {"env_name": "made_up", "normalize_input": True, "normalize_value": True}
        | (config or {}),
    }


def rnn(name, layers=1, **flags):
    return {"name": name, "units": 3, "layers": layers, **flags}


def player_for(params, action_space, inputs=INPUTS):
    params = copy.deepcopy(params)
    info = {"observation_space": Box(-np.inf, np.inf, (inputs,)), "action_space": action_space}
    params["config"] |= {"env_info": info, "device_name": "cpu"}
    if params["model"]["name"] == "soft_actor_critic":
        player = players.SACPlayer(params)
    elif isinstance(action_space, Box):
        player = players.PpoPlayerContinuous(params)
    else:
        player = players.PpoPlayerDiscrete(params)
    player.has_batch_dimension = True
    return player


@torch.no_grad()
def play(player, observations, clip_observations=np.inf, clip_actions=np.inf):
    """The two clips are what the wrappers of Isaac Lab and IsaacGymEnvs do around the player."""
    player.reset()
    case = {"observations": observations.tolist(), "actions": []}

    def record_sigma(module, inputs, outputs):
        if "sigmas" in outputs:
            case.setdefault("sigma", []).append(outputs["sigmas"][0].tolist())

    player.model.register_forward_hook(record_sigma)
    for row in observations.clip(-clip_observations, clip_observations):
        action = player.get_action(torch.tensor(row[None], dtype=torch.float32), True).squeeze()
        action = action.clamp(-clip_actions, clip_actions) if action.is_floating_point() else action
        case["actions"].append(action.tolist())
    return case


@torch.no_grad()
def make(name, params, action_space=None, layout="plain", clips=(np.inf, np.inf), prefix=""):
    torch.manual_seed(len(expected))
    action_space = action_space or Box(-1, 1, (3,))
    model = player_for(params, action_space).model
    for parameter in model.parameters():
        parameter.normal_(0, 0.45)
    if params["config"]["normalize_input"]:
        model.running_mean_std.train()(torch.randn(50, INPUTS) * torch.rand(INPUTS) * 2 + 1)
    if params["model"]["name"] == "soft_actor_critic":
        parts = {"running_mean_std": model.running_mean_std, **model.sac_network._modules}
        state = {key: module.state_dict() for key, module in parts.items()}
    else:
        state = {"model": {prefix + key: value for key, value in model.state_dict().items()}}
    checkpoint, file, content = Path(name, "nn/policy"), "config.yaml", {"params": params}
    if layout == "isaac lab":
        file = "params/agent.yaml"
        params["env"] = {"clip_observations": clips[0], "clip_actions": clips[1]}
    elif layout == "isaacgymenvs":
        task = {"env": {"clipObservations": clips[0], "clipActions": clips[1]}}
        content = {"task": task, "train": {"params": params | {"seed": "${...seed}"}}}
    else:
        checkpoint, file = Path(name, "policy"), "ppo.yaml"
    for path in (checkpoint, Path(name, file)):
        path.parent.mkdir(parents=True, exist_ok=True)
    Path(name, file).write_text(yaml.dump(content, sort_keys=False, default_flow_style=None))
    torch_ext.save_checkpoint(str(checkpoint), state | {"epoch": 7, "env_state": None})
    player = player_for(params, action_space)
    player.restore(f"{checkpoint}.pth")
    spread = np.resize([1, 1, 8], STEPS)[:, None]
    observations = np.random.default_rng(len(expected)).normal(1, spread, (STEPS, INPUTS)).round(2)
    expected[f"{checkpoint}.pth"] = play(player, observations, *clips)


def write(name, cases):
    lines = (f"{json.dumps(key)}: {json.dumps(case)}" for key, case in cases.items())
    Path(name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


expected = {}
UNCLIPPED, RAW = {"clip_actions": False}, {"normalize_input": False}
make("plain", settings(), prefix="_orig_mod.")
make("isaac-lab", settings(activation="selu"), Box(-2, 2, (3,)), "isaac lab", (2.5, 2.0))
make(
    "isaacgymenvs",
    settings(activation="gelu", config=RAW | UNCLIPPED),
    layout="isaacgymenvs",
    clips=(2.0, 1.5),
)
make(
    "state-sigma",
    settings(
        activation="swish",
        space={"fixed_sigma": False, "mu_activation": "tanh"},
        config=UNCLIPPED,
        separate=True,
    ),
)
make("discrete", settings("discrete_a2c", "relu", config=RAW), Discrete(4))
make("multi-discrete", settings("multi_discrete_a2c", "tanh"), Tuple([Discrete(3), Discrete(4)]))
CONCAT = {"concat_input": True, "concat_output": True, "layer_norm": True}
for name, activation, network in (
    ("lstm-after", "elu", {"rnn": rnn("lstm", 2, **CONCAT)}),
    ("gru-before", "softplus", {"rnn": rnn("gru", before_mlp=True, **CONCAT), "separate": True}),
):
    params = settings(activation=activation, config=UNCLIPPED, **network)
    make(name, params, Box(-100, 100, (3,)), "isaac lab", (2.5, 100.0))
make("gru-after", settings(activation="sigmoid", rnn=rnn("gru"), separate=True))
make("lstm-before", settings(rnn=rnn("lstm", before_mlp=True)))
SAC = {"name": "soft_actor_critic", "separate": True, "log_std_bounds": [-5, 2]}
make("sac", settings("soft_actor_critic", "relu", **SAC) | {"algo": {"name": "sac"}})
expected["sac/policy.pth"]["assume"] = {"actions": "raw"}
write("expected.json", expected)

if sys.argv[1:]:
    folder = Path(sys.argv[1])
    params = yaml.safe_load((folder / "ppo_aerial_quad.yaml").read_text())["params"]
    saved = torch.load(folder / "attitude_policy.pth", "cpu", weights_only=False)["model"]
    inputs = saved["a2c_network.actor_mlp.0.weight"].shape[1]
    player = player_for(params, Box(-1, 1, saved["a2c_network.sigma"].shape), inputs)
    player.model.load_state_dict(saved)  # `restore` needs the GPU that it was saved from
    observations = np.random.default_rng(0).normal(0, 0.3, (STEPS, inputs)).round(2)
    write("quadrotor.json", {"attitude_policy.pth": play(player, observations)})

"""Make the skrl checkpoints in this folder, and record what skrl's own agents do.

In an environment of its own, from this folder, once for each version:

    pip install -r requirements.txt && python make.py
    pip install skrl==1.4.3 && python make.py
    pip install skrl==1.1.0 && python make.py
"""

import copy
import json
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import skrl
import torch
import yaml
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from skrl.agents.torch import ppo
from skrl.models.torch import DeterministicMixin, GaussianMixin, Model
from skrl.resources.preprocessors.torch import RunningStandardScaler
from torch import nn

VERSION = skrl.__version__
IS_2 = VERSION.startswith("2")
OBSERVATIONS, FREE, STEPS = Box(-np.inf, np.inf, (5,)), Box(-np.inf, np.inf, (3,)), 6
SCALER = "RunningStandardScaler"
QUIET = {"experiment": {"write_interval": 0, "checkpoint_interval": 0}}


def model(kind, output, activations="elu", source="OBSERVATIONS", **more):
    network = [{"name": "net", "input": source, "layers": [6, 4], "activations": activations}]
    return {"class": f"{kind}Mixin", "network": network, "output": output, **more}


def from_runner(name, models, agent, action_space=FREE, state_space=None, assume=None):
    config = {
        "seed": 1,
        "models": {"separate": True} | models,
        "memory": {"class": "RandomMemory", "memory_size": 4},
        "agent": {"class": "PPO"} | agent | QUIET,
        "trainer": {
            "class": "SequentialTrainer",
            "timesteps": 1,
            "close_environment_at_exit": False,
        },
    }
    spaces = {"observation_space": OBSERVATIONS, "action_space": action_space}
    env = SimpleNamespace(device="cpu", num_envs=1, num_agents=1, state_space=state_space, **spaces)
    runner = import_module("skrl.utils.runner.torch").Runner(env, copy.deepcopy(config))
    record(name, runner.agent, config, assume, state_space)


@torch.no_grad()
def record(name, agent, config=None, assume=None, state_space=None):
    torch.manual_seed(len(name))
    modules = agent.checkpoint_modules
    for module in modules.values():
        if isinstance(module, RunningStandardScaler):
            size = len(module.running_mean)
            module(torch.randn(50, size) * torch.rand(size) * 2 + 1, train=True)
        elif isinstance(module, nn.Module):
            for parameter in module.parameters():
                parameter.normal_(0, 0.6)
    path = Path(f"{VERSION}-{name}/checkpoints/best_agent.pt")
    path.parent.mkdir(parents=True, exist_ok=True)
    agent.save(str(path))
    if config:
        (params := path.parents[1] / "params").mkdir(exist_ok=True)
        text = yaml.dump(json.loads(json.dumps(config)), sort_keys=False, default_flow_style=None)
        (params / "agent.yaml").write_text(text)
    spread = np.resize([1, 1, 8], STEPS)[:, None]
    observations = np.random.default_rng(len(name)).normal(1, spread, (STEPS, 5)).round(2)
    case = {"observations": observations.tolist(), "actions": []}
    states = [torch.ones(1, *state_space.shape) if state_space else None] * IS_2
    for row in torch.tensor(observations, dtype=torch.float32):
        action, *_, outputs = agent.act(row[None], *states, timestep=10**6, timesteps=10**6)
        if getattr(agent, "_rnn", False):  # as record_transition does
            agent._rnn_initial_states = agent._rnn_final_states
        if "net_output" in (outputs := outputs or {}):
            sizes = np.ravel(getattr(agent.action_space, "nvec", outputs["net_output"].numel()))
            groups = outputs["net_output"][0].split(sizes.tolist())
            action = torch.stack([group.argmax() for group in groups])
        if "mean_actions" in outputs:
            action, sigma = outputs["mean_actions"], agent.policy.distribution(role="policy").stddev
            case.setdefault("sigma", []).append(sigma[0].tolist())
        case["actions"].append(action.squeeze().tolist())
    expected[str(path)] = case | ({"assume": assume} if assume else {})


class Written(GaussianMixin, DeterministicMixin, Model):
    """A shared model written by hand, with or without an LSTM before its layers."""

    def __init__(self, recurrent):
        Model.__init__(self, observation_space=OBSERVATIONS, action_space=FREE, device="cpu")
        GaussianMixin.__init__(self)
        DeterministicMixin.__init__(self)
        self.lstm = nn.LSTM(5, 3, 2, batch_first=True) if recurrent else None
        self.net = nn.Sequential(nn.Linear(3 if recurrent else 5, 6), nn.ReLU())
        self.mean_layer, self.value_layer = nn.Linear(6, 3), nn.Linear(6, 1)
        self.log_std_parameter = nn.Parameter(torch.zeros(3))

    def get_specification(self):
        return {"rnn": {"sequence_length": 1, "sizes": [(2, 1, 3)] * 2}} if self.lstm else {}

    def compute(self, inputs, role):
        x, more = inputs["observations" if IS_2 else "states"], {}
        if self.lstm:
            x, state = self.lstm(x[:, None], tuple(inputs["rnn"]))
            x, more = x[:, 0], {"rnn": list(state)}
        mean = self.mean_layer(self.net(x))
        mean = torch.tanh(mean) if self.lstm else mean
        if IS_2:
            return mean, more | {"log_std": self.log_std_parameter}
        return mean, self.log_std_parameter, more


def agent_of(policy, kind=ppo.PPO):
    key = "observation_preprocessor" if IS_2 else "state_preprocessor"
    config = {key: RunningStandardScaler, f"{key}_kwargs": {"size": 5, "device": "cpu"}} | QUIET
    spaces = {"observation_space": OBSERVATIONS, "action_space": FREE}
    agent = kind(models={"policy": policy, "value": policy}, cfg=config, device="cpu", **spaces)
    agent.init()
    return agent


file = Path("expected.json")
expected = json.loads(file.read_text()) if file.exists() else {}
VALUE, CLIPPED = model("Deterministic", "ONE"), {"min_log_std": -0.3, "max_log_std": 0.2}
if VERSION == "1.1.0":
    from skrl.utils.model_instantiators.torch import Shape, shared_model

    old = {"hiddens": [6, 4], "hidden_activation": ["elu", "elu"], "output_scale": 1.0}
    old |= {"input_shape": "Shape.STATES", "clip_actions": False}
    roles = {
        "policy": old | CLIPPED | {"clip_log_std": True, "initial_log_std": 0},
        "value": old | {"output_shape": "Shape.ONE", "output_activation": ""},
    }
    roles["policy"] |= {"output_shape": "Shape.ACTIONS", "output_activation": "tanh"}
    parameters = [
        {k: Shape[v[6:]] if k.endswith("_shape") else v for k, v in each.items()}
        for each in roles.values()
    ]
    shared = shared_model(OBSERVATIONS, FREE, "cpu", "", list(roles), parameters)
    config = {"models": {"separate": False} | roles, "agent": {"state_preprocessor": SCALER}}
    record("shared", agent_of(shared), config)
else:
    source = "OBSERVATIONS" if IS_2 else "STATES"
    shared = {"separate": False, "policy": model("Gaussian", "ACTIONS", source=source, **CLIPPED)}
    scaled = {"state_preprocessor": SCALER, "state_preprocessor_kwargs": None}
    from_runner("shared", shared | {"value": VALUE}, scaled)
    assume = {"activation": "relu", "output_activation": "tanh", "layers": "lstm,net.0,mean_layer"}
    record("lstm", agent_of(Written(recurrent=True), ppo.PPO_RNN), assume=assume)
if VERSION == "1.4.3":
    assume = {"activation": "relu", "output_activation": "identity", "layers": "net.0,mean_layer"}
    record("written", agent_of(Written(recurrent=False)), assume=assume)
    from_runner(
        "categorical",
        {"policy": model("Categorical", "ACTIONS", "tanh"), "value": VALUE},
        scaled,
        Discrete(4),
    )
if IS_2:
    policy = model("Gaussian", "ACTIONS", clip_log_std=False, **CLIPPED)
    policy["network"] = [
        {"name": "a", "input": "OBSERVATIONS", "layers": [6], "activations": "leaky_relu"},
        {"name": "b", "input": "a", "layers": [{"linear": [4, False]}, 4]},
    ]
    policy["network"][1]["activations"] = ["gelu", "leaky_relu"]
    both = {"observation_preprocessor": SCALER, "state_preprocessor": SCALER}
    both["observation_preprocessor_kwargs"] = {"epsilon": 0.1, "clip_threshold": 2.0}
    critic = {"value": model("Deterministic", "ONE", source="STATES")}
    from_runner("separate", {"policy": policy} | critic, both, state_space=OBSERVATIONS)
    from_runner(
        "critic-statistics",
        {"policy": model("MultivariateGaussian", "ACTIONS", "softsign")} | critic,
        {"observation_preprocessor": None, "state_preprocessor": SCALER},
        state_space=OBSERVATIONS,
    )
    from_runner(
        "multicategorical",
        {"policy": model("MultiCategorical", "ACTIONS", "selu"), "value": VALUE},
        {"observation_preprocessor": SCALER},
        MultiDiscrete([3, 4]),
        assume={"choices": "3,4"},
    )
    q = model("Deterministic", "ACTIONS", "relu")
    greedy = {"class": "DQN", "exploration_scheduler": "0.0", "observation_preprocessor": SCALER}
    from_runner("dqn", {"q_network": q, "target_q_network": copy.deepcopy(q)}, greedy, Discrete(4))
    actor = model("Deterministic", "2 * tanh(ACTIONS)", "relu")
    roles = {"policy": actor, "target_policy": actor, "critic": VALUE, "target_critic": VALUE}
    from_runner("ddpg", json.loads(json.dumps(roles)), {"class": "DDPG"}, Box(-2, 2, (3,)))
lines = (f"{json.dumps(key)}: {json.dumps(case)}" for key, case in sorted(expected.items()))
file.write_text("{\n" + ",\n".join(lines) + "\n}\n")

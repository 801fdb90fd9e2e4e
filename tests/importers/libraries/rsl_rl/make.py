"""Makes this folder's checkpoints with rsl_rl's own runners, and records their actions and σ.

In a virtual environment of its own, from this folder:

    pip install -r requirements.txt
    python make.py
    for v in 2.3.3 3.3.0 4.0.1 5.0.1; do
        pip install --no-deps --target "$VIRTUAL_ENV/rsl-$v" rsl-rl-lib==$v
        PYTHONPATH="$VIRTUAL_ENV/rsl-$v" python make.py
    done

The weights are random and not trained. params/agent.yaml is the runner's configuration, where
Isaac Lab writes it.
"""

import copy
import json
from importlib.metadata import version
from pathlib import Path

import torch
import yaml
from rsl_rl import runners
from tensordict import TensorDict

VERSION = int(version("rsl-rl-lib").split(".")[0])
SIZES, ACTIONS, STEPS = {"policy": 3, "teacher": 4}, 2, 6
GROUPS = {"actor": ["policy"], "student": ["policy"], "teacher": ["teacher", "policy"]}


def observe(count):
    values = {name: 1 + 4 * torch.randn(count, size) for name, size in SIZES.items()}
    return TensorDict(values, [count])


class Env:
    num_envs, num_actions, device, cfg = 1, ACTIONS, "cpu", {}

    def get_observations(self):
        values = observe(1)
        return (values["policy"], {"observations": dict(values)}) if VERSION == 2 else values


def model(activation, distribution=None, rnn=None, layers=1, **options):
    section = {"class_name": "MLPModel", "hidden_dims": [6, 5], "activation": activation}
    if rnn:
        section |= {"class_name": "RNNModel", "rnn_type": rnn}
        section |= {"rnn_hidden_dim": 4, "rnn_num_layers": layers}
    if distribution:
        section["distribution_cfg"] = {"class_name": f"{distribution}Distribution", **options}
    return section | {"obs_normalization": True}


def ppo(actor):
    critic = {"class_name": "MLPModel", "hidden_dims": [1]}
    groups = {"actor": ["policy"], "critic": ["policy"]}
    algorithm = {"class_name": "PPO", "rnd_cfg": None}
    return {"algorithm": algorithm, "actor": actor, "critic": critic, "obs_groups": groups}


def sac(actor):
    algorithm = {"class_name": "SAC", "critic_loss_type": "mse", "replay_buffer_capacity": 64}
    critic = {"class_name": "QMLPModel", "hidden_dims": [1]}
    return ppo(actor) | {"algorithm": algorithm | {"num_warmup_transitions": 8}, "critic": critic}


def distillation(student, teacher):
    groups = {role: GROUPS[role] for role in ("student", "teacher")}
    sections = {"student": student, "teacher": teacher, "obs_groups": groups}
    return {"algorithm": {"class_name": "Distillation"}} | sections


def before_4(name, **policy):
    is_ppo = name.startswith("ActorCritic")
    roles = ("actor", "critic") if is_ppo else ("student", "teacher")
    policy |= {"class_name": name, "rnn_hidden_dim": 4}
    policy |= {f"{roles[0]}_hidden_dims": [6, 5], f"{roles[1]}_hidden_dims": [3]}
    config = {"algorithm": {"class_name": "PPO" if is_ppo else "Distillation"}, "policy": policy}
    if VERSION == 2:
        return config | {"empirical_normalization": True}
    policy |= {f"{role}_obs_normalization": True for role in roles}
    return config | {"obs_groups": {"policy": ["policy"], roles[1]: GROUPS["teacher"]}}


def configs():
    state_log = {"state_dependent_std": True, "noise_std_type": "log"}
    both = {"activation": "crelu", "teacher_recurrent": True, "rnn_type": "gru"}
    if VERSION == 2:
        return {"distillation": before_4("StudentTeacherRecurrent", activation="tanh")}
    if VERSION == 3:
        return {
            "distillation": before_4("StudentTeacherRecurrent", **both),
            "state-log-std": before_4("ActorCriticRecurrent", activation="selu", **state_log),
        }
    if VERSION == 4:
        student = model("relu") | {"stochastic": True} | state_log
        return {"distillation": distillation(student, model("elu") | {"stochastic": True})}
    varying, clamp = "HeteroscedasticGaussian", {"std_range": [0.3, 0.9]}
    if VERSION == 5:
        return {"state-log-std": ppo(model("elu", varying, "lstm", std_type="log"))}
    ranges = {"std_range": [0.05, 2.0], "action_range": [[-2.0, 0.0], [1.0, 3.0]]}
    return {
        "mlp": ppo(model("crelu", "Gaussian")),
        "lstm": ppo(model("lrelu", "Gaussian", "lstm", 2, std_type="log")),
        "gru": ppo(model("gelu", "Gaussian", "gru")),
        "state-std": ppo(model("mish", varying, **clamp)),
        "state-log-std": ppo(model("softplus", varying, std_type="log", **clamp)),
        "beta": ppo(model("swish", "Beta", action_range=[-1.0, 3.0])),
        "sac": sac(model("relu", "SquashedGaussian", **ranges)),
        "sac-defaults": sac(model("sigmoid", "SquashedGaussian")),
        "distillation": distillation(model("tanh", rnn="gru"), model("selu", "Beta")),
    }


def scramble(*modules):
    for module in modules:
        for name, parameter in module.named_parameters():
            parameter.uniform_(*((0.2, 0.8) if "std" in name else (-0.9, 0.9)))
        for part in module.modules():
            if type(part).__name__ == "EmpiricalNormalization":
                part.train().update(2 + 3 * torch.randn(20, part.mean.numel()))
        module.eval()


def step(runner, role, values):
    """The deterministic action, and the σ of a copy that samples from the same memory."""
    if VERSION >= 4:
        network = getattr(runner.alg, role)
        twin = copy.deepcopy(network)
        action = (network if role == "teacher" else runner.get_inference_policy())(values)
        if getattr(twin, "stochastic", twin.distribution is not None):
            twin(values, stochastic_output=True)
            # A Beta's σ is recorded in the units in which its action_range spans −1 to 1.
            low, high = getattr(twin.distribution, "action_range", (-1, 1))
            return action, twin.output_std * 2 / (high - low)
        return action, None
    policy, inputs = runner.alg.policy, values["policy"] if VERSION == 2 else values
    if role == "teacher":
        seen = runner.privileged_obs_normalizer(values["teacher"]) if VERSION == 2 else values
        return policy.evaluate(seen), None
    twin = copy.deepcopy(policy)
    twin.act(inputs)
    return runner.get_inference_policy()(inputs), twin.action_std


def episode(runner, role):
    groups = ["teacher"] if (VERSION, role) == (2, "teacher") else GROUPS[role]
    case = {"observations": [], "actions": [], "sigma": []}
    for _ in range(STEPS):
        values = observe(1).apply(lambda x: x.round(decimals=2))
        action, sigma = step(runner, role, values)
        joined = torch.cat([values[name] for name in groups], 1)
        for key, row in zip(case, (joined, action, sigma), strict=True):
            if row is not None:
                case[key].append([round(value, 6) for value in row.flatten().tolist()])
    return case | ({"assume": {"network": role}} if role == "teacher" else {})


@torch.no_grad()
def make(folder, config):
    torch.manual_seed(0)
    config |= {"num_steps_per_env": 4, "save_interval": 1}
    (folder / "params").mkdir(parents=True, exist_ok=True)
    (folder / "params/agent.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(config))))
    algorithm = config["algorithm"]["class_name"]
    name = {"SAC": "OffPolicyRunner", "Distillation": "DistillationRunner"}.get(algorithm)
    runner = getattr(runners, name if name and VERSION > 2 else "OnPolicyRunner")(Env(), config)
    roles = ("student", "teacher") if algorithm == "Distillation" else ("actor",)
    scramble(*(getattr(runner.alg, role) for role in (roles if VERSION >= 4 else ["policy"])))
    if VERSION == 2:
        scramble(runner.obs_normalizer, runner.privileged_obs_normalizer)
    # Only `learn` sets these.
    runner.logger_type, runner.current_learning_iteration = "tensorboard", 1
    if VERSION > 2:
        runner.logger.writer = None
    runner.save(str(folder / "model_1.pt"))
    # A key is a path, so the teacher's case spells the same file's another way.
    paths = (f"{folder}/model_1.pt", f"{folder}/./model_1.pt")
    return {path: episode(runner, role) for path, role in zip(paths, roles, strict=False)}


if __name__ == "__main__":
    file = Path("expected.json")
    cases = json.loads(file.read_text()) if file.exists() else {}
    for name, config in configs().items():
        cases |= make(Path(f"v{VERSION}-{name}"), config)
    lines = (f" {json.dumps(name)}: {json.dumps(cases[name])}" for name in sorted(cases))
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")

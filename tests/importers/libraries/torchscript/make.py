"""Makes these TorchScript files and their entries in expected.json.

Run it in this folder, once in each of these environments:

    pip install -r requirements.txt;  python make.py rsl_rl
    pip install rsl-rl-lib==5.0.1;    python make.py rsl_rl
    pip install rsl-rl-lib==4.0.1;    python make.py rsl_rl
    conda-forge's pytorch 1.7.1, and then 1.10, with Python 3.8:  python make.py torch
"""

import io
import json
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import torch
from torch import nn

torch.manual_seed(0)
torch.set_grad_enabled(False)
OBSERVATIONS = (4 * torch.randn(5, 1, 5)).mul(100).round().div(100)
EXPECTED = Path("expected.json")


def save(name, module, actions):
    """Without its .debug_pkl members, which hold the paths of source files."""
    whole = io.BytesIO()
    torch.jit.save(module, whole)
    Path(name).parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as out:
        for member in source.namelist():
            if not member.endswith(".debug_pkl"):
                out.writestr(member, source.read(member))
    cases = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else {}
    cases[name] = {
        key: [[round(value, 6) for value in step[0].tolist()] for step in steps]
        for key, steps in (("observations", OBSERVATIONS), ("actions", actions))
    }
    lines = (f"{json.dumps(key)}: {json.dumps(cases[key])}" for key in sorted(cases))
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def scrambled(module):
    for parameter in module.parameters():
        parameter.normal_(0, 0.5)
    return module


def from_rsl_rl():
    from rsl_rl.models import MLPModel, RNNModel
    from tensordict import TensorDict

    def batch(values):
        return TensorDict({"policy": values}, [len(values)])

    def distribution(name, **settings):
        return {"distribution_cfg": {"class_name": f"{name}Distribution", **settings}}

    release, cell = version("rsl-rl-lib"), {"rnn_hidden_dim": 4, "rnn_num_layers": 2}
    if release.startswith("4"):
        cases = {
            "state-sigma": {"stochastic": True, "state_dependent_std": True},
            "lstm": {"stochastic": True, "rnn_type": "lstm", **cell},
        }
    elif release.startswith("5"):
        cases = {"gru": {**distribution("Gaussian"), "rnn_type": "gru", **cell}}
    else:
        cases = {
            "mlp": distribution("Gaussian"),
            "state-sigma": distribution("HeteroscedasticGaussian"),
            "squashed": distribution("SquashedGaussian", action_range=([-1, 0], [3, 0.5])),
            "lstm": {**distribution("Gaussian"), "rnn_type": "lstm", **cell},
            "gru": {**distribution("HeteroscedasticGaussian"), "rnn_type": "gru", **cell},
        }
    for name, settings in cases.items():
        kind = RNNModel if "rnn_type" in settings else MLPModel
        groups = (batch(OBSERVATIONS[0]), {"actor": ["policy"]}, "actor")
        model = scrambled(kind(*groups, 2, hidden_dims=[6, 4], obs_normalization=True, **settings))
        model.update_normalization(batch(3 * torch.randn(50, 5) + torch.arange(5)))
        module = torch.jit.script(model.eval().as_jit())
        save(f"rsl_rl-{release}/{name}.pt", module, [model(batch(each)) for each in OBSERVATIONS])


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.randn(5))
        self.register_buffer("variance", 1 + torch.rand(5))
        self.layers = nn.Sequential(nn.Linear(5, 6), nn.ELU(), nn.Dropout(), nn.Linear(6, 2))

    def forward(self, x):
        x = torch.clamp((x - self.mean) / torch.sqrt(self.variance + 1e-5), -2.0, 2.0)
        return 0.5 * torch.tanh(self.layers(x.view(x.size(0), -1)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(5, 4)
        self.layers = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2))
        self.register_buffer("h", torch.zeros(1, 1, 4))
        self.register_buffer("c", torch.zeros(1, 1, 4))

    def forward(self, x):
        y, (h, c) = self.cell(x.unsqueeze(0), (self.h, self.c))
        self.h[:] = h
        self.c[:] = c
        return self.layers(y.squeeze(0))


def from_torch():
    for kind in (Actor, Recurrent):
        for way in ("script", "trace"):
            model = scrambled(kind()).eval()
            if way == "script":
                module = torch.jit.script(model)
            else:
                module = torch.jit.trace(model, OBSERVATIONS[0], check_trace=False)
            actions = []
            for steps in (OBSERVATIONS, ()):  # and leave its state at zero
                for state in (model.h, model.c) if kind is Recurrent else ():
                    state.zero_()
                actions += [model(each) for each in steps]
            release = ".".join(torch.__version__.split(".")[:2])
            save(f"torch-{release}/{kind.__name__.lower()}-{way}.pt", module, actions)


{"rsl_rl": from_rsl_rl, "torch": from_torch}[sys.argv[1]]()

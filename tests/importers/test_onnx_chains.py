"""ONNX graphs that become distill's own networks, against the torch modules that they came from."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import distill
from distill.export.program import compile_policy
from distill.export.runners import CRunner, find_compiler
from distill.kernels import layout
from distill.kernels.inference import fastest_forward
from distill.policies.network_policy import NetworkPolicy
from tests.helpers import QUICK
from tests.importers.graphs import Recurrent, export

OBSERVATIONS = np.random.default_rng(0).normal(0, 3, (16, 3)).astype("f4")


class Around(nn.Module):
    def __init__(self, function, activation=nn.Tanh, outputs=2, bias=True):
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Linear(3, 8, bias), activation(), nn.Linear(8, 8), activation()
        self.mlp, self.function = nn.Sequential(*layers, nn.Linear(8, outputs)), function
        self.example = (torch.zeros(1, 3),)

    def forward(self, x):
        return self.function(self.mlp, x)


def loaded_and_checked(module, **options):
    export(module, "policy.onnx", **options)
    policy = distill.load_policy("policy.onnx")
    expected = module(torch.tensor(OBSERVATIONS)).detach()
    np.testing.assert_allclose(policy.predict(OBSERVATIONS)[0], expected, atol=1e-5)
    return policy


ACTIVATIONS = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "silu": nn.SiLU,
    "selu": nn.SELU,
    "leaky_relu": nn.LeakyReLU,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
    "softsign": nn.Softsign,
    "mish": nn.Mish,
    "gelu": nn.GELU,
    "gelu_tanh": lambda: nn.GELU("tanh"),
}


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_is_recognised_however_it_is_spelt(name, opset):
    module = Around(lambda mlp, x: mlp(x), ACTIVATIONS[name])
    details = loaded_and_checked(module, opset_version=opset).details()
    if "No implementation was found for node type 'Gelu'" in details.get("runs_in", ""):
        pytest.skip("this version of onnx cannot evaluate Gelu, so ONNX Runtime runs the file")
    assert details["activation"] == name


MEAN, SIGMA = torch.tensor([1.0, -2, 0.5]), torch.tensor([0.5, 2, 0.1])
CHAINS = {
    "statistics": lambda mlp, x: mlp((x - MEAN) / SIGMA),
    "clipped statistics": lambda mlp, x: mlp(((x - MEAN) * SIGMA).clamp(-2, 2)),
    "clipped first": lambda mlp, x: mlp(x.clamp(-1, 3) * SIGMA),
    "negative scale": lambda mlp, x: mlp(1 - x * MEAN),
    "scaled tanh": lambda mlp, x: mlp(x).tanh() * 2 + 0.5,
    "clipped output": lambda mlp, x: (mlp(x) * 9).clamp(-1, 0.5),
    "split": lambda mlp, x: mlp(x).chunk(2, -1)[0].tanh(),
    "slice": lambda mlp, x: (mlp(x) + 1)[:, :1],
    "argmax": lambda mlp, x: mlp(x).argmax(-1),
}
OTHERS = {
    "skip": (lambda mlp, x: mlp(x) + x[:, :2], "branches"),
    "sine": (lambda mlp, x: mlp(x.sin()), "Sin"),
    "one-sided clip": (lambda mlp, x: mlp(x.clamp(min=0)), "one side"),
    "second half": (lambda mlp, x: mlp(x)[:, 1:], "Slice"),
    "reordered": (lambda mlp, x: mlp(x[:, [2, 0, 1]]), "Gather"),
    "mixed": (lambda mlp, x: mlp[4](mlp[2](mlp[:2](x)).relu()), "tanh and relu"),
    "another slope": (lambda mlp, x: mlp[4](nn.functional.elu(mlp[0](x), 2.5)), "no activation"),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_becomes_our_network_and_exports(name):
    assert isinstance(loaded_and_checked(Around(CHAINS[name])), NetworkPolicy)
    result = distill.export_policy("policy.onnx", "again.onnx")
    assert result.get("max_error", 0) < 1e-5 and result.get("agreement", 1) == 1


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_graph_stays_in_onnx_runtime_and_says_why(name, cli):
    function, reason = OTHERS[name]
    runs_in = loaded_and_checked(Around(function)).details()["runs_in"]
    assert runs_in.startswith("ONNX Runtime") and reason in runs_in
    cli("export", "policy.onnx", "--out", "a.h").refused(reason, "Distil it first")


def guarded(x, limit=1000):
    return torch.where(x.abs() > limit, 0, x)


def after_relu(function):
    return lambda mlp, x: mlp[4](mlp[2](function(mlp[0](x))).relu())


RARE_BRANCHES = {
    "input": lambda mlp, x: mlp(guarded(x)),
    "one element": lambda mlp, x: mlp(guarded(x, torch.tensor([1e3, 1e35, 1e35]))),
    "output": lambda mlp, x: guarded(mlp(x)),
    "hidden": after_relu(lambda h: torch.where(h > 1000, 0, h.relu())),
    "cap by relu": after_relu(lambda h: h.relu() - (h - 1000).relu()),
    "small constants": lambda mlp, x: mlp(torch.where(x * 0.01 > 20, 0, x)),
    "narrow band": lambda mlp, x: mlp(torch.where((x - 1200).abs() < 0.5, 0, x)),
    "dead band": lambda mlp, x: mlp(torch.where(x.abs() < 0.01, 0, x) * 0.05),
    "lopsided clip": lambda mlp, x: mlp(x.clamp(-5, 1e9)),
    "input clip": lambda mlp, x: mlp(x.clamp(-1000, 1000)),
    "output clip": lambda mlp, x: mlp(x).clamp(-500, 500),
}


@pytest.mark.parametrize("name", RARE_BRANCHES)
def test_a_branch_that_random_observations_miss_is_kept(name):
    policy = loaded_and_checked(module := Around(RARE_BRANCHES[name], nn.ReLU))
    rows = torch.tensor([[1200.0, 0, 0], [1e6, -1e6, 1e6], [-1e6, 1e6, 0], [0.009, -0.009, 0.009]])
    np.testing.assert_allclose(policy.predict(rows.numpy())[0], module(rows).detach(), 1e-4, 1e-6)


class Spelt(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("softplus", lambda x: torch.where(x > 20, x, nn.functional.softplus(x))),
        ("elu", lambda x: torch.where(x > 0, x, x.exp() - 1)),
        ("leaky_relu", lambda x: torch.where(x >= 0, x, 0.01 * x)),
    ],
)
def test_an_activation_may_be_spelt_with_a_branch(name, function):
    module = Around(lambda mlp, x: mlp(x), lambda: Spelt(function))
    assert loaded_and_checked(module).details()["activation"] == name


def test_distills_own_export_is_a_chain_in_spite_of_its_guards():
    loaded_and_checked(Around(CHAINS["statistics"]))
    distill.export_policy("policy.onnx", "again.onnx")
    assert isinstance(distill.load_policy("again.onnx"), NetworkPolicy)


@pytest.mark.parametrize("place", [0, 1])
def test_batch_normalisation_is_part_of_a_chain(place):
    module = Around(lambda mlp, x: mlp(x))
    module.mlp.insert(place, norm := nn.BatchNorm1d((3, 8)[place], eps=0.1))
    for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(values, 0.5, 2)
    assert isinstance(loaded_and_checked(module), NetworkPolicy)


def test_an_unrolled_cell_is_told_what_to_export_instead():
    module = Spelt(lambda x, h: ((h := module.cell(x, h)) * 2, h))
    module.cell, module.example = nn.GRUCell(3, 2), (torch.zeros(1, 3), torch.zeros(1, 2))
    export(module, "policy.onnx", "obs,h_in", ["actions", "h_out"])
    assert "export it with nn.GRU" in distill.load_policy("policy.onnx").details()["runs_in"]


def test_a_bias_that_the_file_lacks_is_not_counted():
    module = Around(lambda mlp, x: mlp(x), bias=False)
    assert loaded_and_checked(module).parameters == sum(x.numel() for x in module.parameters())


@pytest.mark.parametrize("cell", ["GRU", "LSTM"])
def test_a_recurrent_chain_remembers_as_torch_does(cell):
    module, count = Recurrent(cell, 3, 2), 2 + (cell == "LSTM")
    names = ",".join(["obs", "h_in", "c_in"][:count]), ["actions", "h_out", "c_out"][:count]
    export(module, "policy.onnx", *names)
    policy, ours, theirs = distill.load_policy("policy.onnx"), None, module.example[1:]
    assert isinstance(policy, NetworkPolicy)
    for observation in OBSERVATIONS:
        expected, *theirs = module(torch.tensor(observation[None]), *theirs)
        action, ours = policy.predict(observation, ours)
        np.testing.assert_allclose(action, expected[0].detach(), atol=1e-5)


def test_braxs_second_half_is_its_sigma_in_torch_and_in_the_kernels():
    module = Around(CHAINS["split"], nn.SiLU)
    policy = loaded_and_checked(module)
    sigma = nn.functional.softplus(module.mlp(torch.tensor(OBSERVATIONS))[:, 1]) + 0.001
    assert layout.has_kernel_layers(policy.network)
    for forward in (policy.forward, fastest_forward(policy, True)):
        parameters = forward(OBSERVATIONS, policy.initial_state(16))[0]
        np.testing.assert_allclose(np.exp(parameters[:, 1]), sigma.detach(), 1e-4)


@pytest.mark.slow
def test_a_students_run_holds_a_copy_and_needs_the_file_no_more(tmp_path):
    export(module := Around(CHAINS["scaled tanh"], outputs=1), "policy.onnx")
    run = distill.train_student("policy.onnx", "Pendulum-v1", steps=256, settings=QUICK)
    (tmp_path / "policy.onnx").unlink()
    assert distill.resume(run, steps=512).summary["steps"] == 512
    exported = distill.export_policy(run, "a.onnx", episodes=2, min_score=-np.inf)
    assert exported["score_against"] == "its teacher"
    copy = distill.load_policy(run.path / "teacher.safetensors")
    expected = module(torch.tensor(OBSERVATIONS)).detach().clamp(-2, 2)
    np.testing.assert_allclose(copy.predict(OBSERVATIONS)[0], expected, atol=1e-5)


def test_scores_become_a_choice_in_a_discrete_environment():
    export(module := Around(CHAINS["statistics"], outputs=4), "policy.onnx")

    def env():
        pendulum = gymnasium.make("Pendulum-v1")
        return gymnasium.wrappers.DiscretizeAction(pendulum, 4)

    actions = distill.load_policy("policy.onnx", env).predict(OBSERVATIONS)[0]
    np.testing.assert_array_equal(actions, module(torch.tensor(OBSERVATIONS)).argmax(1))


@pytest.mark.slow
def test_go1_goes_straight_to_c(shared, cli, tmp_path):
    file = shared / "robots/go1/policy.onnx"
    assert cli("export", file, "--out", "go1.h").status == 0
    policy, session = distill.load_policy(file), onnxruntime.InferenceSession(file)
    runner = CRunner(
        find_compiler(), (tmp_path / "go1.h").read_text(), compile_policy(policy), "go1"
    )
    statistics = policy.details()["statistics"]
    rows = np.random.default_rng(0).normal(statistics["mean"], statistics["sigma"], (256, 48))
    expected = [session.run(None, {"obs": np.float32([row])})[0][0] for row in rows]
    np.testing.assert_allclose(runner.act(rows, np.zeros((256, 0)))[0], expected, 0, 1e-5)

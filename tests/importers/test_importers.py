"""rsl_rl, ONNX and functions as teachers."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import distill
from tests.helpers import QUICK, QUICK_FLAGS, ROOT


def prefixed(prefix, tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 3, 5])
@pytest.mark.parametrize("logarithmic", [False, True])
def test_rsl_rl_layouts(version, logarithmic):
    torch.manual_seed(0)
    activation = nn.ELU if version == 2 else nn.Tanh
    actor, sigma = (
        nn.Sequential(nn.Linear(3, 6), activation(), nn.Linear(6, 1)),
        torch.tensor([0.3]),
    )
    statistics = {"_mean": torch.randn(1, 3), "_std": torch.rand(1, 3), "count": torch.tensor(9)}
    name, stored = ("log_std", sigma.log()) if logarithmic else ("std", sigma)
    weights = (
        prefixed("actor", actor.state_dict())
        | prefixed("critic", actor.state_dict())
        | {name: stored}
    )
    new = prefixed("mlp", actor.state_dict()) | prefixed("obs_normalizer", statistics)
    checkpoint = {
        2: {"model_state_dict": weights, "obs_norm_state_dict": statistics},
        3: {"model_state_dict": weights | prefixed("actor_obs_normalizer", statistics)},
        5: {"actor_state_dict": new | {f"distribution.{name}_param": stored}},
    }[version]
    torch.save(checkpoint | {"infos": {"best": np.float32(1)}}, "model_9.pt")
    if version > 2:
        Path("params").mkdir()
        Path("params/agent.yaml").write_text(
            f"{'actor' if version == 5 else 'policy'}:\n  activation: tanh\n"
        )
    raw = torch.randn(30, 3) * 3
    expected = actor((raw - statistics["_mean"]) / (statistics["_std"] + 0.01)).detach()
    policy = distill.load_policy("model_9.pt")
    np.testing.assert_allclose(policy.predict(raw.numpy())[0], expected, atol=1e-5)
    assert ("activation" in policy.assumptions.guesses) == (version == 2)
    in_pendulum = distill.load_policy("model_9.pt", "Pendulum-v1")
    np.testing.assert_allclose(
        in_pendulum.predict(raw.numpy())[0], expected.clamp(-2, 2), atol=1e-5
    )
    assume = {"activation": "elu"} if version == 2 else {}
    run = distill.train_student(
        "model_9.pt", "Pendulum-v1", steps=256, assume=assume, settings=QUICK
    )
    assert run.metrics["sigma_teacher"] == pytest.approx([0.3])


def test_unknown_layers_are_refused(cli):
    actor = nn.Sequential(nn.Linear(3, 1))
    encoder = prefixed("encoder", nn.Linear(3, 3).state_dict())
    weights = prefixed("actor", actor.state_dict()) | encoder | {"std": torch.ones(1)}
    torch.save({"model_state_dict": weights}, "model_1.pt")
    cli("inspect", "model_1.pt").refused("encoder")


def save_linear_onnx(weights, batch, argmax=False, **options):
    weights = np.float32(weights)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["scores" if argmax else "y"])]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [*batch, weights.shape[1]])
    if argmax:
        nodes.append(helper.make_node("ArgMax", ["scores"], ["y"], axis=-1, keepdims=0))
        output = helper.make_tensor_value_info("y", TensorProto.INT64, batch)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [*batch, len(weights)])
    graph = helper.make_graph(nodes, "g", [x], [output], [numpy_helper.from_array(weights, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, "policy.onnx", **options)


@pytest.mark.parametrize("batch", [["n"], [1], [4], []])
def test_onnx_with_any_batch_and_its_weights_in_a_second_file(batch, cli):
    save_linear_onnx(
        [[1], [2], [-3]], batch, save_as_external_data=True, size_threshold=0, location="w.bin"
    )
    raw = np.random.default_rng(0).normal(size=(7, 3))
    policy = distill.load_policy("policy.onnx", "Pendulum-v1")
    np.testing.assert_allclose(
        policy.predict(raw)[0], (raw @ [[1], [2], [-3]]).clip(-2, 2), atol=1e-5
    )
    assert (policy.parameters, policy.files) == (3, ["policy.onnx", "w.bin"])
    cli("evaluate", "policy.onnx", "--env", "Reacher-v5").refused("Box(3)", "Box(10)")
    Path("w.bin").unlink()
    cli("inspect", "policy.onnx").refused("w.bin")


@pytest.mark.slow
@pytest.mark.parametrize("argmax", [False, True])
def test_an_onnx_teacher_of_discrete_actions_teaches(argmax):
    save_linear_onnx([[0, 0.1], [0, 0.5], [0, 10], [0, 2]], ["n"], argmax)
    run = distill.train_student(
        "policy.onnx", "CartPole-v1", steps=12_000, settings={"eval.episodes": 5}
    )
    assert run.summary["teacher_return_mean"] == 500 and run.summary["score"] > 0.95


@pytest.mark.slow
def test_the_example_distils_a_pd_controller_and_resumes_from_elsewhere(cli, monkeypatch):
    Path("cart.py").write_text((ROOT / "examples/cart.py").read_text())
    flags = ["--teacher", "cart.py:pd_controller", "--env", "cart.py:Cart", "--hidden", 8]
    summary = cli("student", *flags, "--steps", "20k", "--out", "run", "--json").json
    assert summary["score"] > 0.99 and summary["teacher_parameters"] is None
    cli("evaluate", "run").refused("--env cart.py:Cart")
    monkeypatch.chdir("run")
    assert cli("resume", ".", "--steps", "22k", "--json").json["score"] > 0.99


@pytest.mark.slow
def test_a_callable_teacher_of_discrete_actions(caplog):
    def lean(observation):
        return int(observation @ [0.1, 0.5, 10, 2] > 0)

    run = distill.train_student(
        lean, "CartPole-v1", kl="st", steps=12_000, settings={"eval.episodes": 5}
    )
    assert run.summary["score"] > 0.95 and not caplog.records
    with pytest.raises(distill.InputError, match="Pass it again"):
        distill.resume(run, steps=14_000)
    assert distill.resume(run, steps=14_000, teacher=lean).summary["steps"] == 14_336


def test_faulty_functions_are_named(cli):
    Path("mine.py").write_text(
        "total = 0\n"
        "def wide(o): return [1, 2]\n"
        "def silent(o): pass\n"
        "def seven(o): return 7\n"
        "def integral(o):\n global total; total += 0.01; return total % 1\n"
    )
    flags = ["--env", "Pendulum-v1", "--steps", 1, *QUICK_FLAGS]
    cli("student", "--teacher", "mine.py:wide", *flags).refused("returned [1, 2]", "Box(1)")
    cli("student", "--teacher", "mine:silent", *flags).refused("returned None")
    cli("student", "--teacher", "mine.py:wido", *flags).refused("Did you mean wide?")
    cli("student", "--teacher", "mine.py", *flags).refused("mine.py:function")
    cli("student", "--teacher", "mine.py:wide").refused("--env")
    cli("evaluate", "mine.py:seven", "--env", "CartPole-v1").refused("outside Discrete(2)")
    assert (
        "different actions for the same"
        in cli("student", "--teacher", "mine.py:integral", *flags).err
    )


def test_a_missing_extra_gives_the_command_that_installs_it(cli, monkeypatch):
    save_linear_onnx([[1]], [1])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    cli("inspect", "policy.onnx").refused("pip install onnx onnxruntime")

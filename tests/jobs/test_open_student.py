"""A loss, a network or a teacher of the user's own, and a policy as a torch module."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Normal, kl_divergence

import distill
from distill.errors import InputError
from distill.user_code import load_callable
from tests.helpers import QUICK, ROOT, assert_same_run, crash_at, weights

REACHER, CART_POLE = "pretrained:Reacher-v5", "pretrained:CartPole-v1"
JENSEN_SHANNON = f"{ROOT}/examples/jensen_shannon.py:loss"
LAYER_NORM = f"{ROOT}/examples/layer_norm.py:network"
ANY_SCORE = {"episodes": 2, "min_score": -9}


def test_the_examples_are_short_and_the_divergence_is_right():
    for name in ("jensen_shannon", "layer_norm"):
        assert len((ROOT / f"examples/{name}.py").read_text().splitlines()) < 20
    p, q = Categorical(torch.tensor([[0.5, 0.5]])), Categorical(torch.tensor([[0.9, 0.1]]))
    assert load_callable(JENSEN_SHANNON)(p, q).item() == pytest.approx(0.10175, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("teacher", [REACHER, CART_POLE])
def test_the_forward_kl_as_a_loss_of_ones_own_trains_as_the_built_in_does(teacher):
    def forward(student, teacher):
        return kl_divergence(teacher, student)

    settings = QUICK | {"student.clip_mean": False}
    own, built_in = (
        distill.train_student(teacher, steps=256, settings=settings | more)
        for more in ({"student.loss": forward}, {})
    )
    for name, array in weights(built_in).items():
        np.testing.assert_allclose(weights(own)[name], array, atol=1e-3, err_msg=name)


@pytest.mark.slow
def test_a_loss_that_samples_and_a_network_from_files_resume_exactly():
    settings = QUICK | {"student.loss": JENSEN_SHANNON, "log.checkpoint_seconds": 0}
    options = {"network": LAYER_NORM, "steps": 1024, "settings": settings}
    whole = distill.train_student(REACHER, **options)
    with pytest.raises(ZeroDivisionError):
        distill.train_student(REACHER, out="cut", callback=crash_at(3), **options)
    assert_same_run(distill.resume("cut"), whole)
    assert whole.summary["parameters"] == 10 * 32 + 32 + 32 * 32 + 32 + 32 * 4 + 4 + 4 * 32


@pytest.mark.slow
def test_a_stored_network_opens_only_when_it_is_named_and_then_exports():
    Path("mine.py").write_text((ROOT / "examples/layer_norm.py").read_text())
    run = distill.train_student(REACHER, network="mine.py:network", steps=512, settings=QUICK)
    with pytest.raises(InputError, match=r"--network FILE\.py:FUNCTION"):
        distill.load_policy(run)
    with pytest.raises(InputError, match="does not compute what"):
        distill.load_policy(run, network=lambda i, o: nn.Linear(i, o))
    policy = distill.load_policy(run, network="mine.py:network")
    observations = np.random.default_rng(0).normal(0, 0.3, (20, 10)).astype(np.float32)
    for name in ("a.onnx", "a.h"):
        assert distill.export_policy(run, name, network="mine.py:network", **ANY_SCORE)
    session = onnxruntime.InferenceSession("a.onnx")
    actions = session.run(None, {session.get_inputs()[0].name: observations})[0]
    np.testing.assert_allclose(actions, policy.predict(observations)[0], atol=1e-5)
    assert distill.report(run, network="mine.py:network", min_score=-9, episodes=4)["passed"]


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.second = nn.Linear(inputs, 8), nn.Linear(8, 8)
        self.last, self.dropout = nn.Linear(8 + inputs, outputs), nn.Dropout(0.1)

    def forward(self, x):
        hidden = self.first(x).relu()
        hidden = hidden + self.dropout(self.second(hidden)) * hidden.sigmoid()
        return self.last(torch.cat([hidden, x], -1))


class Sorting(nn.Linear):
    def forward(self, x):
        return super().forward(x.sort(-1).values)


@pytest.mark.slow
def test_a_python_network_exports_if_it_can_be_followed_and_else_says_why():
    run = distill.train_student(CART_POLE, network=Residual, steps=512, settings=QUICK)
    for name in ("a.h", "a.onnx", "a.pt"):
        assert distill.export_policy(run, name, network=Residual, **ANY_SCORE)
    run = distill.train_student(CART_POLE, network=Sorting, steps=256, settings=QUICK)
    with pytest.raises(InputError, match="sort"):
        distill.export_policy(run, "b.h", network=Sorting, **ANY_SCORE)


def test_a_policy_is_a_module_with_gradients():
    policy = distill.load_policy(REACHER)
    observations = torch.linspace(-0.3, 0.3, 30).reshape(3, 10).requires_grad_()
    actions = policy.as_module()(observations)
    np.testing.assert_allclose(
        actions.detach(), policy.predict(observations.detach().numpy())[0], atol=1e-6
    )
    actions.sum().backward()
    assert observations.grad.abs().sum() > 0


def test_a_callback_reaches_the_policy_as_it_trains():
    seen = []

    def callback(iteration):
        seen.append(iteration.policy.as_module()(torch.zeros(10)).detach().numpy())

    run = distill.train_student(REACHER, steps=512, settings=QUICK, callback=callback)
    assert len(seen) == 2 and not np.allclose(*seen)
    np.testing.assert_allclose(seen[1], distill.load_policy(run).predict(np.zeros(10))[0], 1e-5)


def test_a_module_and_a_distribution_teach_with_their_own_sigma():
    class Teacher(nn.Module):
        def forward(self, x):
            return Normal(0 * x[:, :1] + 1.0, 0.5)

    settings = QUICK | {"optim.lr": 0.03, "optim.epochs": 8}
    run = distill.train_student(Teacher(), "Pendulum-v1", steps=4096, settings=settings)
    observation = torch.tensor([1.0, 0, 0])
    learnt = distill.load_policy(run).as_module().distribution(observation)
    assert learnt.mean.item() == pytest.approx(0.5, abs=0.05)  # where ±1 spans the torques of ±2
    assert learnt.stddev.item() == pytest.approx(0.25, abs=0.05)

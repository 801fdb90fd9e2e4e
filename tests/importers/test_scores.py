"""A discrete teacher's labels are its true distribution."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy.special import softmax
from torch import nn

import distill
from distill.envs.source import EnvSource
from distill.envs.traits import traits_of
from distill.importers.load import load_for
from distill.methods.imitation.labels import Labeller
from distill.training.engine import open_engine
from tests.helpers import Match

TRUE = np.float32([0.31, 0.20, 0.16, 0.33])
SOURCE = EnvSource.of(lambda: Match(Box(-1, 1, (3,)), Discrete(4)))


class Scores(nn.Module):
    def __init__(self, values, then=lambda x: x):
        super().__init__()
        self.layer, self.then = nn.Linear(3, 4), then
        self.layer.weight.data.fill_(1e-9)
        self.layer.bias.data = torch.tensor(values)

    def forward(self, x):
        return self.then(self.layer(x))


def as_onnx(module, output):
    torch.onnx.export(module, torch.zeros(1, 3), "t.onnx", output_names=[output], dynamo=False)
    return "t.onnx"


def taught(teacher, temperature=0, **assume):
    policy = load_for(teacher, SOURCE, None, assume).fitted_to(traits_of(SOURCE))
    with open_engine(1) as engine:
        labeller = Labeller(policy, engine, 1, True, temperature=temperature)
        return np.exp(labeller.step(np.zeros((1, 3), np.float32), np.ones(1, bool))[0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("output", "then"),
    [
        ("logits", lambda x: x),
        ("output", lambda x: x),
        ("probs", lambda x: x.softmax(-1)),
        ("output", lambda x: x.log_softmax(-1)),
        ("logits", lambda x: x + 1e-9 * x.sin()),  # which only ONNX Runtime can run
        ("output", lambda x: (x + 1e-9 * x.sin()).softmax(-1)),
    ],
)
def test_logits_and_probabilities_are_taken_as_they_are(output, then):
    module = Scores(np.log(TRUE) + 1, then)
    for teacher in (module, as_onnx(module, output)):
        np.testing.assert_allclose(taught(teacher), TRUE, atol=1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_only_q_values_are_sharpened_by_default():
    values = np.float32([0.01, 0.0, -0.01, 0.02])
    due = softmax(values / 0.01)
    np.testing.assert_allclose(taught(as_onnx(Scores(values), "q_values")), due, atol=1e-5)
    np.testing.assert_allclose(taught(Scores(values + 20)), due, atol=1e-3)  # by their size
    np.testing.assert_allclose(taught(Scores(values), scores="q"), due, atol=1e-5)
    np.testing.assert_allclose(taught(Scores(values), 1, scores="q"), softmax(values), atol=1e-5)
    np.testing.assert_allclose(taught(Scores(np.log(TRUE)), 0.5), TRUE**2 / (TRUE**2).sum(), 1e-5)


def test_a_function_may_return_a_distribution():
    def teacher(observation):
        return torch.distributions.Categorical(torch.tensor(TRUE))

    np.testing.assert_allclose(taught(teacher), TRUE, atol=1e-6)
    np.testing.assert_allclose(taught(teacher, 0.5), TRUE**2 / (TRUE**2).sum(), 1e-5)
    with pytest.raises(distill.InputError, match="must be a Categorical"):
        taught(lambda _: torch.distributions.Normal(0, 1))

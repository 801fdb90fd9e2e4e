import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import distill
from distill.maths.distributions import Gaussian
from distill.methods.imitation.labelled_buffer import LabelledBuffer
from distill.methods.imitation.losses import HuberLoss, KlLoss, SmoothLoss
from distill.policies import heads, networks
from distill.settings.schema import OptimSettings
from distill.training.optimiser import Optimiser


def test_a_pair_is_two_consecutive_steps_of_one_episode():
    network = networks.Network(networks.Normaliser(1), (), "tanh", heads.SharedSigma(1))
    buffer = LabelledBuffer(7, Optimiser("student", network, OptimSettings()), 2, in_pairs=True)
    for steps in ([0, 1, 2, 3, 10], [20, 21, 30, 31]):  # tens are episodes; 0 and 1 drop out
        rows = np.float32(steps)[:, None]
        buffer.add_episodes(rows, np.hstack([rows, rows]), rows[:, 0] % 10 == 0)
    ((update,),) = buffer.updates(None, 64, np.random.default_rng(0))
    pairs = set(map(tuple, update.inputs[update.order].reshape(-1, 2).tolist()))
    assert pairs == {(2, 2), (2, 3), (10, 10), (20, 20), (20, 21), (30, 30), (30, 31)}


def test_the_smoothness_penalty_by_hand():
    """The student changes by 0.5 and (clipped) 0.1; the teacher, with σ = 0.5, by −0.2 and 0.3."""
    student, teacher = np.zeros((2, 4, 2), np.float32)
    student[:, 0], teacher[:, 0], teacher[:, 1] = [0, 0.5, 0.9, 3], [0.2, 0, 0, 0.3], np.log(0.5)
    limits, batch = np.float32([[-1], [1]]), {"label": torch.tensor(teacher)}
    for inner, penalty in (
        (KlLoss(Gaussian(1), "ts", limits), 0.6**2 / 2),
        (HuberLoss(1, limits), 0.3**2 / 2),
    ):
        loss = SmoothLoss(inner, 3)(torch.tensor(student), batch)[0]
        assert loss - inner(torch.tensor(student), batch)[0] == pytest.approx(3 * penalty / 2, 1e-4)
    follows = batch | {"follows": torch.tensor([0.0, 0, 1, 0])}
    terms = SmoothLoss(inner, 3)(torch.tensor(student), follows)[1]["loss_smoothness"]
    assert terms.tolist() == pytest.approx([0, 0, 0.4**2 / 2, 0])


class Drift(gymnasium.Env):
    """A slow wave, which the action is to follow."""

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.phase = 0, self.np_random.uniform(0, 7)
        return self.step([0])[0], {}

    def step(self, action):
        self.time += 1
        wave = np.float32([0.7 * np.sin(self.phase + self.time / 20)])
        return wave, -abs(float(action[0] - wave[0])), False, self.time > 50, {}


@pytest.mark.slow
@pytest.mark.parametrize("more", [{"policy.history": 3}, {"policy.memory": "gru"}])
def test_smoothness_calms_a_student_with_noisy_sensors(more):
    def train(weight):
        settings = more | {"sensors.noise": 0.1, "student.smoothness": weight, "eval.episodes": 8}
        settings |= {"rollout.steps": 32, "optim.lr": 0.01}
        return distill.train_student(
            lambda x: x, Drift, steps=6000, hidden=8, settings=settings
        ).summary

    plain, smooth = train(0), train(30)
    assert smooth["action_rate"] < 0.7 * plain["action_rate"] and smooth["score"] > 0.8
    assert smooth["update"] == plain["update"] and (
        "history" not in str(more) or smooth["update"] == "fused"
    )

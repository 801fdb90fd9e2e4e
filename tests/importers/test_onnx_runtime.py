"""ONNX graphs that are no chain: state, several inputs, integers, images and open axes."""

import pickle

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

import distill
from distill.importers.onnx.policy import OnnxPolicy
from tests.helpers import QUICK, Match
from tests.importers.graphs import export

ACTION = Box(-1000, 1000, (1,))


class Function(nn.Module):
    def __init__(self, function, *example):
        super().__init__()
        self.function, self.example = function, example

    def forward(self, *inputs):
        return self.function(*inputs)


def running_sum(x, total):
    total = total + x.sin()
    return total.reshape(-1, 3)[:, :1], total


class Unpaid(Match):
    """Playing it tells no reading of a file from another."""

    def step(self, action):
        return self.cues[self.cue], 0.0, True, False, {}


def load(space=None, **assume):
    env = space and (lambda: Unpaid(space, ACTION))
    policy = distill.load_policy("policy.onnx", env, assume=assume)
    assert isinstance(policy, OnnxPolicy)
    return policy


@pytest.mark.parametrize("shape", [(1, 3), (1, 1, 3)])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("h_in", "h_out"),
        ("recurrent_in", "recurrent_out"),
        ("state_ins", "state_outs"),
        ("in_state", "out_state"),
        ("h0", "hn"),
        ("hidden", "next_hidden"),
        ("memory", "memory_out"),
    ],
)
def test_a_state_is_carried_for_each_episode(before, after, shape, caplog):
    module = Function(running_sum, torch.zeros(1, 3), torch.zeros(shape))
    export(module, "policy.onnx", f"obs,{before}", ["action", after])
    policy, state = pickle.loads(pickle.dumps(load())), None  # as another rank gets it
    steps = np.random.default_rng(0).normal(size=(3, 2, 3))
    for step, expected in zip(steps, np.sin(steps).cumsum(0), strict=True):
        actions, state = policy.predict(step, state)
        np.testing.assert_allclose(actions, expected[:, :1], atol=1e-6)
    actions = policy.predict(steps[0], state, episode_start=[True, False])[0]
    np.testing.assert_allclose(actions[0], np.sin(steps[0, 0, 0]), atol=1e-6)
    assert policy.details()["state"] == [f"{before} → {after}"] and not caplog.records


@pytest.mark.slow
def test_a_state_with_unusual_names_is_named_by_the_user(cli):
    module = Function(running_sum, torch.zeros(1, 3), torch.zeros(1, 3))
    export(module, "policy.onnx", "obs,carry", ["action", "total"])
    cli("evaluate", "policy.onnx", "--env", "Pendulum-v1").refused("state=carry=total")
    cli("inspect", "policy.onnx", "--assume", "state=carry=sum").refused("outputs action, total")
    assume = {"state": "carry=total"}
    run = distill.train_student(
        "policy.onnx", "Pendulum-v1", steps=256, assume=assume, settings=QUICK
    )
    assert distill.resume(run, steps=512).summary["steps"] == 512


@pytest.mark.slow
def test_inputs_take_the_keys_of_their_names(caplog):
    module = Function(lambda z, a: z[:, 1:] * 10 + a, torch.zeros(1, 2), torch.zeros(1, 1))
    export(module, "policy.onnx", "z,a")
    observation = {"a": [3], "z": [1, 2], "m": [7]}
    space = Dict({key: Box(-9, 9, (len(value),)) for key, value in observation.items()})
    assert load(space).predict(observation)[0] == [23]
    assert load().predict({"a": [3], "z": [1, 2]})[0] == [23]
    assert not caplog.records
    assert load(Box(-9, 9, (3,))).predict([1, 2, 3])[0] == [23]
    assert "take its elements in turn" in caplog.text


def test_an_integer_input_takes_a_discrete_observation():
    table = torch.tensor([[5.0], [7], [9]])
    export(Function(lambda i: table[i], torch.zeros(1, dtype=torch.long)), "policy.onnx")
    np.testing.assert_array_equal(load(Discrete(3)).predict([2, 0])[0], [[9], [5]])
    with pytest.raises(distill.InputError, match=r"takes int64 values.*0\.5"):
        load(Box(0, 1, (1,))).predict([0.5])


@pytest.mark.slow
def test_an_image_of_bytes_has_its_channels_moved(caplog):
    example = torch.zeros(1, 3, 4, 5, dtype=torch.uint8)
    export(Function(lambda x: x.float()[:, 2, 1, 3:4], example), "policy.onnx")
    image = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    assert load(Box(0, 255, (3, 4, 5), np.uint8)).predict(image.transpose(2, 0, 1))[0] == [26]
    assert not caplog.records
    assert load(Box(0, 255, (4, 5, 3), np.uint8)).predict(image)[0] == [image[1, 3, 2]]
    assert "--assume layout=transposed" in caplog.text


def test_an_open_axis_is_guessed_or_given(caplog):
    module = Function(lambda x: x.sum(1)[:, :1], torch.zeros(1, 1, 2))
    export(module, "policy.onnx", dynamic_axes={"obs": {0: "batch", 1: "time"}})
    assert load(axes="time=2").predict([[1, 2], [3, 4]])[0] == [4] and not caplog.records
    assert load().predict([[1, 2]])[0] == [1] and "--assume axes=time=1" in caplog.text


def test_a_mask_allows_every_action():
    module = Function(lambda x, mask: x.sin() * mask, torch.zeros(1, 1), torch.ones(1, 1))
    export(module, "policy.onnx", "obs_0,action_masks")
    assert load().predict([1.0])[0] == pytest.approx(np.sin(1))

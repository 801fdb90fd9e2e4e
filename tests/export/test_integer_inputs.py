"""Integer exports of inputs that are constant, far from 0, or very many."""

import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import distill
from distill.export.building.header import build_header
from distill.export.building.samples import Samples
from distill.export.integer.lowering import lower
from distill.export.integer.reference import IntegerInterpreter
from distill.export.integer.rounding import with_rounding
from distill.export.program import compile_policy
from distill.policies.actions import actions_for
from distill.policies.architecture import Architecture
from distill.policies.cells import Memory
from distill.policies.inputs import Inputs
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import IntegerSettings
from tests.export.cue import linear
from tests.export.test_export import compile_and_run

BAROMETER = [0, 101_325, 1], [1, 12, 0.5]  # the mean and σ of each input
CONSTANTS = [0, 9.81, 11.1], [1, 0, 0]
SHAPES = {
    "plain": {},
    "history": {"history": 2},
    "frames": {"inputs": Inputs(1, 20, frames=3)},
    "gru": {"memory": Memory("gru", 4)},
}


def readings(sensors, seed=0):
    """[step, episode, input]."""
    return np.random.default_rng(seed).normal(*sensors, (6, 200, 3)).astype(np.float32)


def played(policy, steps):
    state, inputs, actions = policy.initial_state(steps.shape[1]), [], []
    for batch in steps:
        inputs.append(policy.features(batch, state)[0])
        _, _, action, state = policy.act(batch, state)
        actions.append(action)
    return np.vstack(inputs), np.array(actions)


def trained_on(sensors, **shape):
    """Random weights, and the statistics that training would have found."""
    actions, architecture = (
        actions_for(spaces.Box(-1, 1, (2,))),
        Architecture((8,), "tanh", **shape),
    )
    policy = NetworkPolicy(spaces.Box(-np.inf, np.inf, (3,)), actions, None, architecture)
    network = policy.network
    weights = network.flat_weights()
    weights[:] = torch.tensor(np.random.default_rng(0).normal(0, 0.2, len(weights)))
    for _ in range(3):  # blank frames and earlier actions depend on the statistics
        inputs = played(policy, readings(sensors))[0][-600:, : network.inputs].astype(float)
        network.normaliser.set(inputs.mean(0), np.maximum(inputs.std(0), 1e-4))
    return policy


def lowered(policy, sensors, **settings):
    inputs = played(policy, readings(sensors))[0]
    return lower(compile_policy(policy), inputs, IntegerSettings(**settings))


def integer_actions(program, steps):
    state, actions = program.policy.initial_state(steps.shape[1]), []
    for batch in steps:
        action, state = IntegerInterpreter(program).act(batch, state)
        actions.append(action)
    return np.array(actions)


def largest_error(program, sensors):
    steps = readings(sensors, seed=1)
    return np.abs(integer_actions(program, steps) - played(program.policy, steps)[1]).max()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_constant_input_has_no_effect(shape):
    program = lowered(trained_on(CONSTANTS, **SHAPES[shape]), CONSTANTS)
    assert largest_error(program, CONSTANTS) < 0.03 and not program.observation_offset.any()
    steps = readings(CONSTANTS)
    moved = steps + np.float32([0, 1, -3])
    np.testing.assert_array_equal(integer_actions(program, moved), integer_actions(program, steps))


def test_an_input_that_varied_in_training_keeps_its_effect():
    """Such as a command that the checked environment holds fixed."""
    varied = CONSTANTS[0], [1, 0.5, 0.5]
    assert largest_error(lowered(trained_on(varied), CONSTANTS), varied) < 0.02


@pytest.mark.parametrize("shape", SHAPES)
def test_an_input_far_from_zero_gets_an_offset(shape):
    policy = trained_on(BAROMETER, **SHAPES[shape])
    program = lowered(policy, BAROMETER)
    assert program.observation_offset.tolist() == [0, pytest.approx(101_325, abs=2), 0]
    assert program.observation_scale[1] <= 2**-7 and largest_error(program, BAROMETER) < 0.03

    steps, exact = readings(BAROMETER), played(policy, readings(BAROMETER))[1]
    assert np.abs(played(with_rounding(program), steps)[1] - exact).max() < 0.03
    state = policy.act(steps[0], policy.initial_state(200)).state
    later = IntegerInterpreter(program).act(steps[1], program.state_to_integers(state))[0]
    assert np.abs(later - exact[1]).max() < 0.03


def test_a_policy_without_statistics_gets_its_offset_too():
    """The action is (pressure − 101,325) / 64."""
    policy = linear(0.0, 2.0**-6, 0.0)
    policy.network.flat_weights()[3] = -101_325 / 64
    action = IntegerInterpreter(lowered(policy, BAROMETER)).act(
        np.float32([[0, 101_341, 1]]), np.zeros((1, 0))
    )[0]
    assert action[0, 0] == pytest.approx(0.25, abs=0.003)


def test_given_scales_have_no_offset_unless_it_is_given_too():
    policy, scale = trained_on(BAROMETER), (1e-3, 0.25, 1e-3)
    with pytest.raises(distill.InputError, match=r"too fine.*integer\.observation_offset"):
        lowered(policy, BAROMETER, observation_scale=scale)
    program = lowered(policy, BAROMETER, observation_scale=scale, observation_offset=(0, 1e5, 0))
    assert program.to_integers(np.float32([[1, 101_325, 0]])).tolist() == [[1000, 5300, 0]]
    assert largest_error(program, BAROMETER) < 0.02


def test_the_header_states_its_offsets_and_applies_them():
    policy = trained_on(BAROMETER)
    Path("p.h").write_bytes(
        build_header(lowered(policy, BAROMETER), Samples.synthetic(policy), "p").content
    )
    main = """#include <stdio.h>
#include "p.h"
int main(void) {
    const float obs[] = {0.5f, 101361.0f, 1.0f}, offsets[] = P_OBS_OFFSETS, scales[] = P_OBS_SCALES;
    const float action_scales[] = P_ACTION_SCALES;
    float action[2];
    int16_t counts[3], result[2];
    for (int i = 0; i < 3; ++i) counts[i] = (int16_t)((obs[i] - offsets[i]) / scales[i]);
    p_act(obs, action);
    p_act_int(counts, result);
    printf("%f %f", (double)action[0], (double)(action_scales[0] * (float)result[0]));
    return p_self_test();
}
"""
    finished = compile_and_run(main, "gcc", "-std=c99")
    expected = policy.predict([0.5, 101_361, 1])[0][0]
    assert (
        finished.returncode == 0 and abs(expected - policy.predict([0.5, 101_325, 1])[0][0]) > 0.02
    )
    np.testing.assert_allclose(np.array(finished.stdout.split(), float), expected, atol=0.005)
    assert "offset + n * scale" in Path("p.h").read_text().partition("*/")[0]


@pytest.mark.parametrize("actions", [spaces.MultiBinary(3), spaces.Box(-1, 1, (3,))])
def test_zero_weights_give_the_policys_action(actions):
    policy, sensors = linear(0.0, 0.0, 0.0, actions=actions), ([0] * 3, [1] * 3)
    assert not policy.predict([1, 1, 1])[0].any()
    assert largest_error(lowered(policy, sensors), sensors) == 0


class Wide(distill.Task):
    action_space, time_limit, episode_arrays = spaces.Box(-1, 1, (1,)), 5, {"x": 10_000}

    def start(self, ids, rng):
        self.x[ids] = rng.uniform(-1, 1, 10_000)

    def step(self, actions):
        self.paid = -np.square(actions[:, 0] - self.x[:, 0])

    def observe(self):
        return self.x

    def reward(self, actions):
        return self.paid


@pytest.mark.slow
def test_ten_thousand_inputs_calibrate_in_little_memory():
    export = partial(distill.export_policy, linear(1.0, *[0.0] * 9999), "p.h", Wide, integer=True)
    export(episodes=4)  # traced, importing and compiling would take minutes
    tracemalloc.start()
    try:
        result = export(episodes=16)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result["max_error"] < 0.01 and peak < 500e6

"""NaN, infinity and huge numbers in an exported policy's inputs."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from distill.export.building.samples import Samples
from distill.export.building.self_test import examples
from distill.export.c_header import to_c
from distill.export.onnx.runner import OnnxRunner
from distill.export.program import compile_policy
from distill.export.quantise import quantised
from tests.export.test_export import random_policy

UBSAN = ("-O1", "-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all")
FAST_MATH = ("-O2", "-ffast-math")
INVALID = np.float32([np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, 1e30])
MAIN = """#include <stdio.h>
#include "p.h"
int main(void) {
    float obs[P_OBS_SIZE];
    struct { float invalid, action[P_ACTION_SIZE]; } out;
    %(type)s action[P_ACTION_SIZE];
    %(state)s state;
    if (!fread(&state, sizeof state, 1, stdin)) return 1;
    while (fread(obs, sizeof obs, 1, stdin)) {
        %(call)s;
        out.invalid = (float)p_check_obs(obs);
        for (int j = 0; j < P_ACTION_SIZE; ++j) out.action[j] = (float)action[j];
        fwrite(&out, sizeof out, 1, stdout);
        fwrite(&state, sizeof state, 1, stdout);
    }
    return p_self_test();
}
"""


class Exports:
    """One policy as ONNX; and unless it is in int8, as C under UBSan and under -ffast-math."""

    def __init__(self, policy, in_int8):
        samples = Samples.synthetic(policy)
        if in_int8:
            policy = quantised(policy, policy.features(samples.observations, samples.states)[0])
        self.policy, program, space = policy, compile_policy(policy), policy.action_space
        self.onnx, self.action_size = OnnxRunner(program), program.action_size
        self.programs = [] if in_int8 else ["./ubsan", "./fast"]
        if in_int8:
            return
        Path("p.h").write_text(to_c(program, "p", examples(policy, samples)))
        start = "p_act(&state, obs" if policy.state_size else "p_act(obs"
        Path("main.c").write_text(
            MAIN
            % {
                "type": "float" if isinstance(space, spaces.Box) else "int",
                "state": "p_state" if policy.state_size else "float",
                "call": f"action[0] = {start})" if space.shape == () else f"{start}, action)",
            }
        )
        for name, flags in {"ubsan": UBSAN, "fast": FAST_MATH}.items():
            subprocess.run(["gcc", "-std=c99", *flags, "main.c", "-o", name, "-lm"], check=True)

    def episodes(self, observations, first_state=0.0):
        """Each export's actions and states, step by step; and C's counts of invalid elements."""
        seen, size = self.policy.view(observations), self.policy.state_size
        state, steps = np.full((1, size), first_state, np.float32), []
        for observation in seen:
            action, state = self.onnx.act(observation[None], state)
            steps.append((action[0], state[0]))
        played, counts = [tuple(map(np.array, zip(*steps, strict=True)))], []
        given = np.full(size or 1, first_state, np.float32).tobytes() + seen.tobytes()
        for name in self.programs:
            finished = subprocess.run([name], input=given, capture_output=True)
            assert (finished.returncode, finished.stderr) == (0, b"")
            rows = np.frombuffer(finished.stdout, np.float32).reshape(len(seen), -1)
            count, actions, states = np.split(rows, [1, 1 + self.action_size], axis=1)
            played.append((actions, states[:, :size]))
            counts.append(count[:, 0])
        return played, counts

    def assert_safe(self, played):
        space = self.policy.action_space
        for actions, states in played:
            assert np.isfinite(actions).all() and np.isfinite(states).all()
            assert all(space.contains(a.reshape(space.shape).astype(space.dtype)) for a in actions)


@pytest.mark.slow
@pytest.mark.parametrize("in_int8", [False, True])
@pytest.mark.parametrize(
    "case",
    [
        *("relu", "squashed", "integers", "groups", "bits", "time", "frames", "history"),
        *("history of choices", "image among others", "gru", "deep lstm"),
    ],
)
def test_an_invalid_element_acts_as_its_training_mean(case, in_int8):
    exports, rng = Exports(random_policy(case), in_int8), np.random.default_rng(0)
    policy = exports.policy
    observations = rng.normal(size=(40, *policy.observation_space.shape)).astype(np.float32)
    is_invalid = rng.random(observations.shape) < 0.3
    is_invalid[0], is_invalid[30:] = True, False
    # The statistics of stacked frames run oldest first, and a frame begins with the observation.
    newest = np.split(policy.network.normaliser.mean.numpy(), policy.inputs.frames)[-1]
    means = np.zeros(observations.shape[1], np.float32)
    means[slice(None) if policy.columns is None else policy.columns] = newest[: policy.observed]
    expected, state = [], None
    for observation in np.where(is_invalid, means, observations):
        action, state = policy.predict(observation, state)
        expected.append(np.ravel(action))
    observations[is_invalid] = rng.choice(INVALID, is_invalid.sum())

    played, counts = exports.episodes(observations)
    exports.assert_safe(played)
    for actions, states in played:
        assert np.isclose(actions, expected, atol=1e-4).mean() >= (0.95 if in_int8 else 1)
        if policy.state_size:
            np.testing.assert_allclose(states[-1], state[0], atol=0.05 if in_int8 else 1e-4)
    np.testing.assert_equal(counts, [policy.view(is_invalid).sum(1)] * len(exports.programs))
    exports.assert_safe(exports.episodes(observations, first_state=np.nan)[0])


@pytest.mark.slow
@pytest.mark.parametrize("in_int8", [False, True])
@pytest.mark.parametrize("case", ["relu", "history of groups", "gru", "lstm", "image"])
def test_an_overflow_inside_the_network_reaches_neither_action_nor_state(case, in_int8):
    policy = random_policy(case)
    size = policy.network.inputs
    policy.network.normaliser.set(np.zeros(size), np.full(size, 1e-10), limit=np.inf)
    exports = Exports(policy, in_int8)
    shape = (20, *policy.observation_space.shape)
    observations = np.random.default_rng(0).choice(np.float32([-9e29, 9e29]), shape)
    played, counts = exports.episodes(observations)
    exports.assert_safe(played)
    assert not np.any(counts)


def test_without_statistics_an_invalid_element_acts_as_zero():
    policy = random_policy("linear")
    policy.network.normaliser.set(np.zeros(5), np.ones(5), limit=np.inf)
    played, counts = Exports(policy, False).episodes(np.float32([[np.nan, 3e38, -3e38, 0.5, -1]]))
    for actions, _ in played:
        np.testing.assert_allclose(actions[0], policy.predict([0, 0, 0, 0.5, -1])[0], atol=1e-6)
    np.testing.assert_equal(counts, [[3], [3]])

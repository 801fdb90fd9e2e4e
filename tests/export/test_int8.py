"""An int8 export's ranges, and its self-test."""

import re
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import distill
from distill.export.building.samples import Samples
from distill.export.quantise import quantised
from distill.policies.actions import actions_for
from tests.export.helpers import build
from tests.export.test_export import compile_and_run, random_policy

MAIN = '#include "p.h"\nint main(void) { return p_self_test(); }\n'


def falls_after_a_kick(act, step, speed, seed):
    """Of 50 double pendulums, in plain Gymnasium, whose carts gain `speed` at that step."""
    envs = [gymnasium.make("InvertedDoublePendulum-v5").unwrapped for _ in range(50)]
    observations = np.float32([env.reset(seed=seed + i)[0] for i, env in enumerate(envs)])
    fallen = np.zeros(len(envs), bool)
    for now in range(step + 150):
        actions = act(observations)
        for i in np.flatnonzero(~fallen):
            envs[i].data.qvel[0] += speed * (now == step)
            observations[i], _, fallen[i], _, _ = envs[i].step(actions[i])
    return fallen.sum()


@pytest.mark.slow
def test_int8_recovers_from_a_kick_as_float_does():
    name = "pretrained:InvertedDoublePendulum-v5"
    result = distill.export_policy(name, "p.onnx", int8=True, episodes=20, settings={"threads": 1})
    assert result["score"] > 0.99
    session, policy = onnxruntime.InferenceSession("p.onnx"), distill.load_policy(name)
    for kick in ((100, 1.0, 0), (50, -1.0, 100)):
        in_float = falls_after_a_kick(lambda x: policy.predict(x)[0], *kick)
        in_int8 = falls_after_a_kick(lambda x: session.run(None, {"obs": x})[0], *kick)
        assert in_float < 15 and in_int8 <= in_float + 5


def int8_header(policy):
    samples = Samples.synthetic(policy)
    inputs = policy.features(samples.observations, samples.states)[0]
    return build(quantised(policy, inputs), samples, "p")[0].decode()


def wrong_examples(header, *flags):
    Path("p.h").write_text(header)
    return compile_and_run(MAIN, "gcc", "-std=c99", *flags).returncode


@pytest.mark.slow
@pytest.mark.parametrize("case", ["pretrained", "gru", "history", "narrow box"])
def test_the_int8_self_test_notices_scaled_outputs(case):
    if case == "pretrained":
        policy = distill.load_policy("pretrained:InvertedDoublePendulum-v5")
    elif case == "narrow box":
        policy = random_policy("tanh")
        policy.actions = actions_for(spaces.Box(-1e-4, 1e-4, (3,)))
    else:
        policy = random_policy(case)
    header = int8_header(policy)
    assert wrong_examples(header) == 0
    for factor in (0.6, 0.99):
        scaled, count = re.subn(r"float y = ", f"float y = {factor}f * ", header)
        assert count == 1 and wrong_examples(scaled) >= 7


@pytest.mark.slow
@pytest.mark.parametrize("case", ["pretrained", "tanh", "deep lstm", "history of groups"])
def test_the_int8_self_test_passes_where_the_last_bits_differ(case):
    is_pretrained = case == "pretrained"
    policy = distill.load_policy("pretrained:Ant-v5") if is_pretrained else random_policy(case)
    header = int8_header(policy)
    assert wrong_examples(header, "-O3", "-ffast-math", "-march=native") == 0
    for threshold in ("128.499f", "128.501f"):  # 65 times the spacing of floats there
        assert "128.5f" in header and wrong_examples(header.replace("128.5f", threshold)) == 0

"""An int8 export's ranges."""

import gymnasium
import numpy as np
import onnxruntime
import pytest

import distill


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

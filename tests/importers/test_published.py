"""Files that other people published, and small ones with known answers."""

import json

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, MultiDiscrete

import distill
from distill.policies.network_policy import NetworkPolicy
from tests.helpers import Match
from tests.importers.test_libraries import play

GROUPS = Dict(policy=Box(-99, 99, (3,)), perception=Box(-99, 99, (2,)))
ENVIRONMENTS = {
    "rsl-groups/model_1.pt": lambda: Match(GROUPS, Box(-9, 9, (2,))),
    "two-groups.onnx": lambda: Match(Box(-1, 1, (2,)), MultiDiscrete([3, 2])),
}


def test_every_known_answer(shared):
    cases = json.loads((shared / "inputs/expected.json").read_text())
    assert len(cases) >= 10
    for name, case in cases.items():
        policy = distill.load_policy(shared / "inputs" / name, ENVIRONMENTS.get(name))
        actions = play(policy, case["observations"])
        np.testing.assert_allclose(actions, case["actions"], 0, 1e-4, err_msg=name)


def likely_observations(policy, count=32):
    statistics = policy.details()["statistics"] or {"mean": 0, "sigma": 1}
    size = (count, *policy.observation_space.shape)
    return (
        np.random.default_rng(0).normal(statistics["mean"], statistics["sigma"], size).astype("f4")
    )


def in_onnx_runtime(file, observations):
    session = onnxruntime.InferenceSession(file)
    first, *unused = (each.name for each in session.get_inputs())
    feed = {name: np.zeros(1, "f4") for name in unused}
    return np.array([session.run(None, feed | {first: row[None]})[0][0] for row in observations])


def test_isaac_go2s_three_files_agree(shared):
    folder = shared / "teachers/public/isaac-go2"
    files = [*folder.glob("model_*.pt"), *folder.glob("exported/policy.*")]
    assert len(files) == 3
    observations = likely_observations(distill.load_policy(files[0]))
    expected = in_onnx_runtime(folder / "exported/policy.onnx", observations)
    for file in files:
        actions = distill.load_policy(file).predict(observations)[0]
        np.testing.assert_allclose(actions, expected, 0, 1e-4, err_msg=file.name)


@pytest.mark.parametrize(
    "name",
    [
        "teachers/public/mjlab-g1/exported/policy.onnx",
        "teachers/public/godot-jumper/JumperHard.onnx",
        "robots/berkeley-humanoid/policy.onnx",
    ],
)
def test_a_robots_onnx_export_becomes_our_network(shared, name, caplog):
    policy = distill.load_policy(shared / name)
    assert isinstance(policy, NetworkPolicy) and not caplog.records
    observations = likely_observations(policy)
    expected = in_onnx_runtime(shared / name, observations)
    np.testing.assert_allclose(policy.predict(observations)[0], expected, 0, 1e-5)


def test_inspect_shows_the_settings_that_were_read(shared, cli):
    for name, key, value in (
        ("clip", "clip_actions", "1.0"),
        ("groups", "observes", "policy,perception"),
    ):
        assert (
            cli("inspect", shared / f"inputs/rsl-{name}", "--json").json["settings"][key] == value
        )

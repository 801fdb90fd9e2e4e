"""Other libraries' files, against the actions that those libraries gave."""

import json
from pathlib import Path

import numpy as np
import pytest

import distill
from distill.policies.file import read_policy, save_policy

LIBRARIES = Path(__file__).parent / "libraries"
CASES = {
    f"{file.parent.name}/{name}": case
    for file in sorted(LIBRARIES.glob("*/expected.json"))
    for name, case in json.loads(file.read_text()).items()
}


def play(policy, observations):
    """The actions through one episode."""
    state, actions = None, []
    for observation in observations:
        action, state = policy.predict(observation, state)
        actions.append(action)
    return np.array(actions)


@pytest.mark.parametrize("name", CASES)
def test_we_act_as_the_library_does_and_so_does_our_copy(name, caplog):
    case = CASES[name]
    policy = distill.load_policy(LIBRARIES / name, assume=case.get("assume"))
    assert not caplog.records
    save_policy(policy, Path("copy"))
    for each in (policy, read_policy(Path("copy"))):
        np.testing.assert_allclose(play(each, case["observations"]), case["actions"], atol=1e-4)
    state = policy.initial_state(1)
    for observation, sigma in zip(case["observations"], case.get("sigma", ()), strict=False):
        parameters, state = policy.forward(np.float32([observation]), state)
        np.testing.assert_allclose(np.exp(parameters[0, len(sigma) :]), sigma, 1e-3, 1e-5)

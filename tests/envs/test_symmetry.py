import numpy as np
import pytest

import distill
from distill.envs.make import make_envs
from distill.envs.mujoco.symmetry import NoSymmetry, symmetry_of
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.jobs.simulator import teacher_settings
from distill.names import names_of
from tests.constructed import prepared
from tests.envs.robots import JOINTS, robot
from tests.helpers import ROOT

SEEING = str(ROOT / "examples/seeing_quadruped.toml")
LAME = {"action": {"scale": [0.4] + [0.5] * 11}}


def test_mirrored_actions_give_mirrored_observations_in_the_simulator():
    """With half a period of the clock between them."""
    path = robot("speed = 0.2", "speed = 0", '"gravity",', '"gravity", history = 2,')
    envs, rng = make_envs(EnvSource(str(path)), 2), np.random.default_rng(0)
    symmetry = symmetry_of(envs.task.file)
    envs.reset([0, 1])
    envs.task.command[:], envs.task.elapsed[1] = [[0.5, 0.2, 0.3], [0.5, -0.2, -0.3]], 10
    for _ in range(10):
        action = rng.uniform(-0.5, 0.5, (1, 12)).astype(np.float32)
        reached = envs.step(np.vstack([action, symmetry.actions(action)])).reached
    np.testing.assert_allclose(symmetry.observations(reached[:1]), reached[1:], atol=0.02)
    assert np.abs(reached[0] - reached[1]).max() > 0.5


def test_a_height_scan_is_mirrored_row_by_row():
    envs = make_envs(EnvSource(SEEING), 1)
    first = names_of(envs.observation_space).index("height_scan.0")
    sources, signs = symmetry_of(envs.task.file).observations
    assert (signs[first:] == 1).all()
    np.testing.assert_array_equal(
        sources[first:] - first, np.arange(77).reshape(7, 11)[::-1].ravel()
    )


def test_what_has_no_mirror_image_is_named():
    with pytest.raises(NoSymmetry, match=r"the joint \w+ has no mirror image"):
        symmetry_of(EnvSource("quadruped", LAME).task_file)
    path = robot('"joint_positions",', f'"joint_positions", elements = ["{JOINTS[0]}"],')
    with pytest.raises(NoSymmetry, match="no mirror image of joint_positions"):
        symmetry_of(EnvSource(str(path)).task_file)


def test_a_presets_mirror_gives_way_and_the_users_is_refused():
    chosen = {"env": SEEING, "policy.history": 2}
    assert teacher_settings(EnvSource(SEEING), {"env": SEEING}).mirror
    assert not teacher_settings(EnvSource(SEEING), chosen).mirror
    with pytest.raises(InputError, match="mirror cannot apply, since it needs networks"):
        distill.train_teacher(SEEING, settings=chosen | {"mirror": True})


def test_ppo_learns_from_each_step_and_its_image_on_the_asked_ground():
    chosen = {"mirror": True, "rollout.steps": 8, "rollout.envs": 16, "ground.stairs": 0.1}
    with prepared(SEEING, chosen) as ppo:
        update, symmetry = next(iter(ppo.epochs()))[0], ppo.sampler.symmetry
        rises = ppo.setup.envs.envs.task.terrain.size
    assert sorted(update.order) == list(range(256))
    np.testing.assert_array_equal(update.inputs[128:], symmetry.observations(update.inputs[:128]))
    actions, advantages = update.batch["action"], update.batch["advantage"]
    np.testing.assert_array_equal(actions[128:], symmetry.actions(actions[:128]))
    np.testing.assert_array_equal(advantages[128:], advantages[:128])
    assert -0.1 <= rises.min() < 0 < rises.max() <= 0.1 and (rises == 0).any()

"""What a student observes, its noise and delay, and random physics."""

from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import distill
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.policies.sensors import Readings, Sensors
from distill.policies.view import describe_view, parse_view
from distill.storage import load_tree
from tests.helpers import QUICK, QUICK_FLAGS, Counter, needs_mujoco_batch, play_in_gymnasium

FLAT = spaces.Box(-1, 1, (14,))
NESTED = spaces.Dict(
    joints=spaces.Box(-1, 1, (4,)),
    gear=spaces.Discrete(3),
    world=spaces.Dict(goal=spaces.Box(-1, 1, (2,)), wind=spaces.Box(-1, 1)),
)


@pytest.mark.parametrize(
    ("space", "text", "indices", "words"),
    [
        (FLAT, "0:3, 12", (0, 1, 2, 12), "0:3,12"),
        (FLAT, "12:,:2", (12, 13, 0, 1), "12:14,0:2"),
        (FLAT, "-1,3,4", (13, 3, 4), "13,3:5"),
        (NESTED, "joints,gear", (3, 4, 5, 6, 0, 1, 2), "joints,gear"),
        (NESTED, "joints[1:3],world.wind", (4, 5, 9), "joints[1:3],world.wind"),
        (NESTED, "world,0", (7, 8, 9, 0), "world.goal,world.wind,gear[0]"),
    ],
)
def test_a_view_is_indices_ranges_and_keys(space, text, indices, words):
    assert parse_view(text, space) == indices == parse_view(words, space)
    assert ",".join(describe_view(indices, space)) == words


@pytest.mark.parametrize(
    ("space", "text", "words"),
    [
        (FLAT, "0:8,14", "14 is out of range.*0 to 13"),
        (FLAT, "0:15", "0:15 is out of range"),
        (FLAT, "-15", "out of range"),
        (FLAT, "5:5", "5:5 is empty"),
        (FLAT, "0:4,3", "element 3 twice"),
        (FLAT, "0-8", "0-8 is not an index"),
        (FLAT, "0:8:2", "'0:8:2'"),
        (FLAT, ",", "names nothing"),
        (NESTED, "joint", "Did you mean joints"),
        (NESTED, "joints[4]", "joints has 4 elements"),
    ],
)
def test_a_bad_view_names_its_fault(space, text, words):
    with pytest.raises(distill.InputError, match=words):
        parse_view(text, space)


def test_bad_sensors_are_refused_before_a_run_is_made(cli, tmp_path):
    for command in ("student", "shrink"):
        cli(command, "--observe", "0:11", *QUICK_FLAGS).refused("0:11", "10 elements")
    cli("student", "--observe", "0:3", "--set", "sensors.noise=0.1,0.2").refused("2 numbers", "3")
    cli("student", "--env", "CartPole-v1", "--set", "randomize.mass=0.1").refused("no MuJoCo")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_predict_takes_the_whole_observation_and_an_export_only_the_view(cli):
    run = distill.train_student(observe=[8, "0:2"], steps=512, settings=QUICK)
    policy, observations = distill.load_policy(run), np.random.default_rng(0).normal(size=(5, 10))
    actions = policy.predict(observations)[0]
    observations[:, 2:8] = 99
    np.testing.assert_array_equal(policy.predict(observations)[0], actions)
    assert run.summary["parameters"] == 4 * 32 + 33 * 32 + 33 * 2
    assert cli("inspect", run.path, "--json").json["observes"] == "8,0:2"
    result = cli(
        "export", run.path, "--out", "p.onnx", "--episodes", 2, "--min-score=-inf", "--json"
    ).json
    assert (result["inputs"], result["observes"]) == (3, ["8", "0:2"])
    session = onnxruntime.InferenceSession("p.onnx")
    assert session.get_modelmeta().custom_metadata_map["distill.observes"] == "8,0:2"
    given = {"obs": observations[:, [8, 0, 1]].astype(np.float32)}
    np.testing.assert_allclose(session.run(None, given)[0], actions, atol=1e-5)
    assert (
        "8,0:2" in cli("export", run.path, "--out", "p.h", "--episodes", 2, "--min-score=-inf").out
    )
    assert " *   8\n *   0:2\n" in Path("p.h").read_text()


def test_a_late_reading_never_comes_from_another_episode():
    sense = Readings(Sensors(delay=2), np.random.default_rng(0))
    starts = [[1, 1], [0, 0], [0, 0], [0, 1], [0, 0], [0, 0], [0, 0]]
    read = [sense(np.full((2, 1), t, np.float32), np.bool_(s))[:, 0] for t, s in enumerate(starts)]
    assert np.transpose(read).tolist() == [[0, 0, 0, 1, 2, 3, 4], [0, 0, 0, 3, 3, 3, 4]]


def test_the_student_alone_gets_noise_and_delay():
    seen = []

    def teacher(observation):
        seen.append(observation[0])
        return [observation[0] / 10]

    settings = QUICK | {"sensors.noise": 0.25, "sensors.delay": 1}
    run = distill.train_student(teacher, lambda: Counter(9), steps=1024, settings=settings)
    assert set(seen) == set(range(9))
    saved = load_tree(run.path / "checkpoint.safetensors", "checkpoint")
    inputs, labels = saved["loop"]["parts"]["buffer"]["columns"]
    noise = inputs[:, 0] - np.maximum(10 * labels[:, 0] - 1, 0)
    assert abs(noise.mean()) < 0.03 and noise.std() == pytest.approx(0.25, abs=0.02)


@pytest.mark.slow
def test_evaluation_applies_the_sensors_in_the_file_and_predict_does_not(cli):
    settings = QUICK | {"sensors.noise": 0.5, "sensors.delay": 2, "optim.epochs": 50}
    run = distill.train_student(env="Pendulum-v1", steps=1024, settings=settings)
    assert distill.evaluate(run, episodes=4).return_mean == run.summary["return_mean"]
    exact = distill.evaluate(run, episodes=4, settings={"sensors.noise": 0, "sensors.delay": 0})
    plain = play_in_gymnasium(distill.load_policy(run), gymnasium.make("Pendulum-v1"), range(4))
    np.testing.assert_allclose(exact.returns, plain, rtol=0.01)
    assert exact.return_mean != run.summary["return_mean"]
    exported = distill.export_policy(run, "p.onnx", episodes=4, min_score=-np.inf)
    assert exported["return_mean"] == pytest.approx(run.summary["return_mean"], rel=0.01)


@needs_mujoco_batch
def test_random_physics_change_each_episode_and_are_the_same_on_both_back_ends():
    source = EnvSource.of("Hopper-v5", {"randomize.mass": 0.3, "randomize.friction": 0.5})
    batched, serial = (make_envs(source, 3, backend=name) for name in ("auto", "serial"))
    assert batched.backend == "batched MuJoCo"
    usual, first = gymnasium.make("Hopper-v5"), batched.reset([5, 6, 7])
    np.testing.assert_allclose(first[0], usual.reset(seed=5)[0], atol=1e-6)
    np.testing.assert_array_equal(first, serial.reset([5, 6, 7]))
    factors, rng = set(), np.random.default_rng(0)
    for _ in range(120):
        actions = rng.uniform(-1, 1, (3, 3)).astype(np.float32)
        ours, theirs = batched.step(actions), serial.step(actions)
        np.testing.assert_allclose(ours.observations, theirs.observations, atol=1e-5)
        model, plain = serial.vector.envs[0].unwrapped.model, usual.unwrapped.model
        factors.add((*model.body_mass[1:] / plain.body_mass[1:], model.geom_friction[0, 0]))
    masses, friction = np.array(list(factors))[:, :-1], np.array(list(factors))[:, -1]
    assert (
        len(factors) >= 3 and 0.1 < abs(masses - 1).max() <= 0.3 and abs(friction - 1).max() <= 0.5
    )

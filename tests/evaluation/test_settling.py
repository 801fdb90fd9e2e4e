"""What a file leaves open is settled by playing the alternatives, or else nothing is written."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict

import distill
from distill.names import names_of
from tests.envs.robots import JOINTS, robot
from tests.evaluation.readings import without_its_activation
from tests.helpers import QUICK, QUICK_FLAGS

HOPPER, QUADRUPED = "pretrained:Hopper-v5", "pretrained:quadruped"
SHORT = ("episode_seconds = 10", "episode_seconds = 4")
SPEED = '    { term = "linear_velocity", noise = 0.05 },\n'
TURNING = '    { term = "angular_velocity", noise = 0.1 },\n'


def likely_observations(policy, count=32):
    statistics = policy.details()["statistics"]
    size = (count, *policy.observation_space.shape)
    return np.float32(
        np.random.default_rng(0).normal(statistics["mean"], statistics["sigma"], size)
    )


@pytest.mark.slow
def test_hopper_without_its_yaml_exports_as_the_tanh_network_that_it_is(cli):
    flags = ["--env", "Hopper-v5", "--episodes", 8, "--out", "p.onnx", "--json"]
    finished = cli("export", without_its_activation(HOPPER), *flags)
    assert finished.json["early_ends"] == 0 and finished.json["return_mean"] > 3400
    assert "Taking --assume activation=tanh" in finished.err and not finished.json["guesses"]
    original = distill.load_policy(HOPPER)
    observations = likely_observations(original)
    exported = distill.load_policy("p.onnx").predict(observations)[0]
    np.testing.assert_allclose(exported, original.predict(observations)[0], atol=1e-4)


def test_without_an_environment_nothing_is_written_and_the_flag_is_printed(cli):
    command = ["export", without_its_activation(HOPPER), "--out", "p.h"]
    cli(*command).refused("--env", "--assume activation=elu", "tanh")
    assert not Path("p.h").exists()
    assert cli(*command, "--assume", "activation=tanh").status == 0
    assert "p_tanh(x)" in Path("p.h").read_text()
    inspected = cli("inspect", "model_1.pt")  # which writes nothing
    assert inspected.status == 0 and "--assume activation=elu" in inspected.err


@pytest.mark.slow
def test_a_run_records_what_playing_found():
    teacher = without_its_activation("pretrained:Pendulum-v1")
    run = distill.train_student(teacher, "Pendulum-v1", steps=256, settings=QUICK)
    assert run.settings.assume == {"activation": "tanh"}
    assert not distill.load_policy(run.path / "teacher.safetensors").assumptions.guesses


def test_copied_weights_are_not_exported_without_their_statistics(shared, cli):
    folder = shared / "inputs/sb3-copied-weights"
    shutil.copyfile(folder / "model.zip", "model.zip")
    cli("export", "model.zip", "--out", "p.onnx").refused(
        "--normalizer", "--assume statistics=none"
    )
    assert not Path("p.onnx").exists()
    cli("export", "model.zip", "--normalizer", folder / "vecnormalize.pkl", "--out", "p.onnx")
    action = distill.load_policy("p.onnx").predict([1.0, 2.0, -1.0, 4.0])[0]
    np.testing.assert_allclose(action, [0.444592, 0.071586], atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", ["policy.pt", "policy.onnx"])
def test_an_exported_actor_gets_the_clip_of_its_run(shared, name):
    expected = json.loads((shared / "inputs/expected.json").read_text())["rsl-clip/model_1.pt"]
    shutil.copytree(shared / "inputs/rsl-clip/params", "params", copy_function=shutil.copyfile)
    network = distill.load_policy(shared / "inputs/rsl-clip/model_1.pt").network
    assert not network.normaliser.is_set
    layers = [each for linear in network.linears for each in (linear, torch.nn.ReLU())]
    actor, path = torch.nn.Sequential(*layers[:-1]), Path("exported", name)
    observations = torch.tensor(expected["observations"])
    assert actor(observations).abs().max() > 6
    path.parent.mkdir()
    if path.suffix == ".pt":
        torch.jit.trace(actor, observations).save(path)
    else:
        torch.onnx.export(actor, (observations[:1],), path, dynamo=False)
    actions = distill.load_policy(path).predict(observations.numpy())[0]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        (SPEED + TURNING, TURNING + SPEED),
        ("scale = 0.5", f"scale = 0.5\njoints = {JOINTS[::-1]}"),
    ],
    ids=["terms", "joints"],
)
def test_the_same_names_in_another_order_are_permuted(change, caplog):
    own = distill.evaluate(QUADRUPED, robot(*SHORT), episodes=8)
    caplog.clear()
    permuted = distill.evaluate(QUADRUPED, robot(*SHORT, *change), episodes=8)
    assert permuted.early_ends == 0
    assert permuted.return_mean == pytest.approx(own.return_mean, rel=0.03)
    assert "--assume" not in caplog.text


@pytest.mark.slow
def test_a_header_lists_the_joints_of_the_environment_that_its_student_learnt_in():
    task = robot(*SHORT, xml=("left", "LEFT", "right", "left", "LEFT", "right"))
    run = distill.train_student(QUADRUPED, task, steps=256, settings=QUICK)
    names = names_of(distill.load_policy(run).action_space)
    assert names[0] == "front_right_abduction"
    distill.export_policy(run, "p.h", episodes=2, min_score=-np.inf)
    rows = Path("p.h").read_text().partition("scale        joint\n")[2].splitlines()
    assert [row.split()[-1] for row in rows[: len(names)]] == list(names)
    assert run.summary["teacher_early_ends"] == 0


class Aim(gymnasium.Env):
    """One step, which pays for an action near the observation `target`."""

    observation_space = Dict(noise=Box(-1, 1, (1,)), target=Box(-1, 1, (1,)))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        noise, self.target = np.float32(self.np_random.uniform(-1, 1, (2, 1)))
        self.seen = {"noise": noise, "target": self.target}
        return self.seen, {}

    def step(self, action):
        return self.seen, -abs(float(action[0] - self.target[0])), True, False, {}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_order_of_a_dicts_keys_is_found_by_playing():
    first_input = torch.nn.Linear(2, 1).requires_grad_(False)
    first_input.weight[:], first_input.bias[:] = torch.tensor([1.0, 0.0]), 0.0
    torch.jit.trace(torch.nn.Sequential(first_input), torch.zeros(1, 2)).save("policy.pt")
    policy = distill.load_policy("policy.pt", Aim)
    assert policy.assumptions.settled == {"observes": "target,noise"}
    assert policy.predict({"noise": [0.25], "target": [-0.5]})[0] == [-0.5]


def test_a_function_that_keeps_a_memory_is_refused(cli):
    Path("pi.py").write_text(
        "total = 0.0\n\n"
        "def control(x):\n"
        "    global total\n"
        "    total += 0.01 * x[1]\n"
        "    return [0.05 * x[0] + 6 * x[1] + 0.1 * x[2] + 0.9 * x[3] + total]\n"
    )
    flags = ["--teacher", "pi.py:control", "--env", "InvertedPendulum-v5", *QUICK_FLAGS]
    cli("student", *flags).refused("memory", "`predict`", "--assume memory=none")
    assert not Path("runs").exists()


def test_a_teacher_that_takes_action_masks_is_given_them(shared):
    class Maskable:
        def predict(self, observation, state, episode_start, deterministic, action_masks=None):
            allowed = 1 if action_masks is None else action_masks
            return (observation[:, :5] * allowed).argmax(1), None

    played = distill.evaluate(Maskable(), f"{shared}/inputs/cases/shelf.py:Shelf")
    assert played.return_mean == pytest.approx(20 * 2 / 3, abs=0.5)  # the larger of two prices


def test_a_discrete_teacher_with_no_distribution_is_not_said_to_lack_sigma(cli):
    Path("lean.py").write_text("def control(x):\n    return int(x[2] + x[3] > 0)\n")
    flags = ["--teacher", "lean.py:control", "--env", "CartPole-v1", "--steps", 256, *QUICK_FLAGS]
    notes = cli("student", *flags).out
    assert "it teaches the action that it takes" in notes and "no σ" not in notes


class WideAim(Aim):
    """The action that pays most is twice the target."""

    action_space = Box(-2, 2, (1,))

    def step(self, action):
        return super().step(action / 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_that_ends_in_tanh_is_rescaled_if_that_plays_better():
    target = torch.nn.Linear(2, 1).requires_grad_(False)
    target.weight[:], target.bias[:] = torch.tensor([0.0, 1.2]), 0.0
    actor = torch.nn.Sequential(target, torch.nn.Tanh())
    torch.jit.trace(actor, torch.zeros(1, 2)).save("policy.pt")
    policy = distill.load_policy("policy.pt", WideAim, assume={"observes": "noise,target"})
    action = policy.predict({"noise": [0.25], "target": [0.5]})[0]
    assert action == pytest.approx([2 * np.tanh(0.6)], abs=1e-5)

"""A student's file in the place of its teacher's, with no flags and no change to the program."""

import shutil
import warnings
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import distill
from benchmarks.check.robots import ROBOTS
from benchmarks.shipping.episodes import plain_return
from benchmarks.shipping.makers import RlSar, Unitree, makers_program, network_in
from distill.checking.description import Description
from distill.envs.source import EnvSource
from distill.export.program import compile_policy
from distill.export.torchscript.runner import TorchScriptRunner
from distill.importers.robot_configs.differences import differences
from distill.importers.robot_configs.find import find_config
from tests.envs.robots import robot
from tests.envs.test_robot import CASES as ROBOT_CASES
from tests.envs.test_robot import SHORT
from tests.export import test_controller
from tests.export.test_export import CASES, random_policy
from tests.export.test_onnx_names import SETTINGS, UNGATED, student
from tests.importers.graphs import export
from tests.released.make import HERE

FROM_SEED_0 = {"eval.seed": 0}


def declared(file):
    session = onnxruntime.InferenceSession(file)
    sides = session.get_inputs(), session.get_outputs()
    return [[(each.name, each.shape, each.type) for each in side] for side in sides]


def metadata(file):
    return {each.key: each.value for each in onnx.load(file).metadata_props}


def load_script(file):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.load(file)


def published(shared, name, seconds):
    policy, scene = shared / ROBOTS[name].policy, shared / ROBOTS[name].model
    keys = {"episode_seconds": seconds, "command": {"x": [0.3, 0.8], "y": [-0.3, 0.3], "yaw": 0}}
    Path("r.toml").write_text(
        Description.from_makers_files(policy, scene, Path("r.toml"), {}, keys).text
    )
    return policy, mujoco.MjModel.from_xml_path(str(scene))


def assert_walks(result, maker, teacher, model):
    network, file, returns = network_in(Path(result["file"])), EnvSource("r.toml").task_file, []
    for seed in range(result["episodes"]):
        returns.append(
            plain_return(file, model, makers_program(maker(teacher), network, model), seed)
        )
    assert np.mean(returns) >= 0.97 * result["return_mean"] and not result["early_ends"]
    assert result["names_note"] is None and not result["config_changes"]


@pytest.mark.slow
def test_go2s_student_walks_in_rl_sars_program(shared):
    teacher, model = published(shared, "go2", 4)
    options = {"robust": False, "hidden": "32,32", "settings": {"eval.episodes": 4}}
    run = distill.train_student(teacher, "r.toml", steps=30_000, **options)
    for file in ("policy.pt", "policy.onnx"):
        assert_walks(
            distill.export_policy(run, file, episodes=4, min_score=0.7, settings=FROM_SEED_0),
            RlSar,
            teacher,
            model,
        )


@pytest.mark.slow
def test_g1_walks_in_unitrees_program_and_a_student_of_less_says_what_to_change(shared):
    teacher, model = published(shared, "g1", 3)
    result = distill.export_policy(
        teacher, "policy.onnx", "r.toml", episodes=3, settings=FROM_SEED_0
    )
    assert_walks(result, Unitree, teacher, model)
    settings = SETTINGS | {"env_kwargs.episode_seconds": 0.2}
    options = {"steps": 64, "robust": False, "hidden": 4, "settings": settings}
    observe = "gravity.t,command,joint_positions.t"
    run = distill.train_student(teacher, "r.toml", observe=observe, **options)
    advice = " ".join(distill.export_policy(run, "less.onnx", **UNGATED)["config_changes"])
    assert "In deploy.yaml: remove the term base_ang_vel; remove the term joint_vel_rel" in advice
    assert "give projected_gravity, joint_pos_rel a history of length 1" in advice
    result = distill.export_policy(run, "full.onnx", full_input=True, **UNGATED)
    assert declared("full.onnx") == declared(teacher) and not result["config_changes"]
    policy, observation = distill.load_policy(run), np.random.default_rng(0).normal(size=480)
    due = policy.predict(observation)[0]
    unseen = np.setdiff1d(np.arange(480), policy.columns)
    np.testing.assert_allclose(
        network_in(Path("less.onnx"))(np.delete(observation, unseen)), due, 0, 1e-5
    )
    observation[unseen] = np.nan
    np.testing.assert_allclose(network_in(Path("full.onnx"))(observation), due, 0, 1e-5)


class Talkative(nn.Module):
    """With a value, as ML-Agents' and skrl's files have, and a motion, as BeyondMimic's do."""

    def __init__(self):
        super().__init__()
        self.actor, self.critic = nn.Linear(3, 1), nn.Linear(3, 1)
        self.register_buffer("motion", torch.arange(10.0).reshape(5, 2))
        self.example = torch.zeros(1, 3), torch.zeros(1, 1)

    def forward(self, x, step):
        return self.critic(x), self.actor(x), self.motion[step[0].long()]


@pytest.mark.slow
def test_other_outputs_are_kept_or_named_and_the_metadata_stays():
    export(Talkative(), "t.onnx", "x,time_step", ["value", "actions", "pose"], opset_version=11)
    model = onnx.load("t.onnx")
    onnx.helper.set_model_props(model, {"owner": "a, b", "source": "theirs"})
    onnx.save(model, "t.onnx")
    run = student("t.onnx")
    result = distill.export_policy(run, "s.onnx", **UNGATED)
    (inputs, outputs), theirs = declared("s.onnx"), declared("t.onnx")
    assert (inputs, outputs) == (theirs[0], theirs[1][1:]) and result["opset"] == 11
    assert result["lost_outputs"] == ["value"] and "value" in result["names_note"]
    feed = {"x": np.ones((1, 3), "f4"), "time_step": np.float32([[3]])}
    assert onnxruntime.InferenceSession("s.onnx").run(["pose"], feed)[0].tolist() == [[6, 7]]
    foreign = {key: text for key, text in metadata("s.onnx").items() if "distill." not in key}
    assert foreign == metadata("t.onnx") and distill.load_policy("s.onnx").env == "Pendulum-v1"
    result = distill.export_policy(run, "s.onnx", batch="any", opset=13, **UNGATED)
    assert (
        result["lost_outputs"] == ["value", "pose"] and "newer than the 11" in result["names_note"]
    )
    assert declared("s.onnx")[0][0][1] == ["batch", 3]


def four_choices():
    return gymnasium.wrappers.DiscretizeAction(gymnasium.make("Pendulum-v1"), 4)


class Plain(nn.Sequential):
    example = (torch.zeros(1, 3),)


@pytest.mark.slow
def test_a_teacher_that_gives_scores_or_normalised_actions_is_replaced_in_kind():
    x = np.float32([[0.6, 0.8, -1]])
    export(Plain(nn.Linear(3, 4), nn.Softmax(-1)), "t.onnx")
    run = student("t.onnx", four_choices)
    distill.export_policy(run, "s.onnx", four_choices, **UNGATED)
    chances = network_in(Path("s.onnx"))(x)
    assert chances.sum() == pytest.approx(1) and declared("s.onnx") == declared("t.onnx")
    assert chances.argmax() == distill.load_policy(run).predict(x[0])[0]
    export(Plain(nn.Linear(3, 4), nn.LogSoftmax(-1)), "t.onnx")
    distill.export_policy(student("t.onnx", four_choices), "s.onnx", four_choices, **UNGATED)
    assert np.exp(network_in(Path("s.onnx"))(x)).sum() == pytest.approx(1)
    export(Plain(nn.Linear(3, 1), nn.Tanh()), "t.onnx")
    options = {"steps": 256, "assume": {"actions": "normalized"}, "settings": SETTINGS}
    run = distill.train_student("t.onnx", "Pendulum-v1", **options)
    due = distill.load_policy(run).predict(x[0])[0]
    assert distill.export_policy(run, "s.onnx", **UNGATED)["names_note"] is None
    assert 2 * network_in(Path("s.onnx"))(x) == pytest.approx(due, abs=1e-6)
    assert distill.load_policy("s.onnx", "Pendulum-v1").predict(x[0])[0] == pytest.approx(
        due, abs=1e-6
    )
    assert "−1 to 1" in distill.export_policy(run, "s.h", **UNGATED)["names_note"]


@pytest.mark.parametrize("name", ["as it is", "every option of a term", "whole frames from zeros"])
def test_a_robots_file_has_a_batch_of_1_and_mjlabs_metadata(name):
    keys, xml = ROBOT_CASES[name]
    clipped = '"command" }', '"command", scale = [2, 2, 1], clip = [4, 4, 2] }'
    path = robot(*keys, *clipped, xml=xml)
    file = test_controller.written(test_controller.random_policy(path), "p.onnx")
    keys = metadata(file)
    assert declared(file)[0][0][1][0] == 1 and keys["joint_stiffness"] == ",".join(["35"] * 12)
    assert ("observation_names" in keys) == (name == "as it is")
    if name == "as it is":
        assert keys["observation_names"] == (
            "base_lin_vel,base_ang_vel,projected_gravity,command,joint_pos,joint_vel,actions,clock"
        )
        assert keys["observation_terms_clip"].split(",")[2:4] == ["-inf;inf", "-2;2"]
        assert differences(find_config(file), EnvSource(str(path)).task_file) == []


@pytest.mark.slow
def test_mjlabs_metadata_follows_a_student_that_takes_less():
    task = robot(*SHORT)
    model = onnx.load(test_controller.written(test_controller.random_policy(task), "t.onnx"))
    theirs = {key: text for key, text in metadata("t.onnx").items() if "distill." not in key}
    theirs["observation_names"] = theirs["observation_names"].replace("clock", "phase")
    onnx.helper.set_model_props(model, theirs)
    model.producer_name = "pytorch"
    onnx.save(model, "t.onnx")
    options = {"steps": 64, "robust": False, "assume": {"actions": "raw"}, "settings": SETTINGS}
    run = distill.train_student("t.onnx", task, without="linear_velocity", **options)
    distill.export_policy(run, "s.onnx", full_input=True, **UNGATED)
    assert metadata("s.onnx").items() >= theirs.items()
    advice = distill.export_policy(run, "s.onnx", **UNGATED)["config_changes"]
    ours = metadata("s.onnx")
    assert ours["observation_names"] == theirs["observation_names"].removeprefix("base_lin_vel,")
    assert ours["observation_terms_scale"] == "1,1,1,1,1,1,1" and "base_lin_vel" in advice[1]


@pytest.mark.parametrize("case", CASES)
def test_torchscript_follows_predict_and_keeps_its_own_memory(case):
    policy = random_policy(case)
    Path("p.pt").write_bytes(TorchScriptRunner(compile_policy(policy)).model)
    module, rng = load_script("p.pt"), np.random.default_rng(0)
    for reset in (module.reset, module.reset_memory):
        state = None
        for observation in rng.normal(size=(3, 1, *policy.observation_space.shape)).astype("f4"):
            due, state = policy.predict(observation, state)
            given = module(torch.tensor(policy.view(observation)))
            np.testing.assert_allclose(given.numpy().reshape(due.shape), due, 0, 1e-5)
        reset()
    assert dict(module.named_buffers())["memory"].shape == (1, policy.state_size)


@pytest.mark.slow
def test_torchscript_reads_back_replaces_only_its_like_and_names_no_folder(cli):
    run = student(policy_memory="gru")
    for _ in range(2):
        assert distill.export_policy(run, "p.pt", **UNGATED)["format"] == "torchscript"
    returns = [distill.evaluate(each, episodes=2).return_mean for each in (run, "p.pt")]
    assert returns[0] == returns[1] and str(Path.cwd()).encode() not in Path("p.pt").read_bytes()
    torch.save({}, "mine.pt")
    cli("export", run.path, "--out", "mine.pt").refused("--overwrite")


def test_an_export_of_the_last_release_loads():
    shutil.copytree(HERE / "v2-export", ".", dirs_exist_ok=True)
    assert "env" in metadata("student.onnx")
    stored, observation = distill.load_policy("student.onnx"), np.float32([0.1, 0.8, -0.1, 1])
    due = distill.load_policy(HERE / "v2/lstm").predict(observation)
    action, state = stored.predict(observation)
    assert stored.env == "CartPole-v1" and action == due[0] and not stored.metadata
    np.testing.assert_allclose(state, due[1], 0, 1e-6)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--out p.onnx --batch 2", "'1', 'any'"),
        ("--out p.onnx --opset 8", "from 9 to"),
        ("--out p.onnx --opset 9 --int8", "at least 10"),
        ("--out p.pt --batch 1", "for ONNX"),
        ("--out p.pt --integer", "C header"),
    ],
)
def test_bad_flags_are_refused(cli, flags, words):
    cli("export", "pretrained:Pendulum-v1", *flags.split()).refused(words)


class Ending(nn.Module):
    def __init__(self, kind: str):
        super().__init__()
        self.layer, self.kind = nn.Linear(3, 4), kind

    def forward(self, x):
        y = self.layer(x)
        if self.kind == "choice":
            return y.argmax(-1, keepdim=True)
        return y.log_softmax(-1) if self.kind == "logarithms" else y


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["choice", "logarithms", "scores"])
def test_torchscript_gives_what_its_teacher_does_and_so_does_its_own_student(kind):
    x, teacher = torch.tensor([[0.6, 0.8, -1]], dtype=torch.float64), Ending(kind).double()
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(teacher, x).save("0.pt")
    for number, settings in enumerate([{}, {"policy_memory": "gru", "sensors_observe": "0,2"}]):
        run = student(f"{number}.pt", four_choices, **settings)
        result = distill.export_policy(
            run, f"{number + 1}.pt", four_choices, full_input=True, **UNGATED
        )
        given, due = load_script(result["file"])(x), teacher(x)
        assert (given.shape, given.dtype) == (due.shape, due.dtype)
        assert kind != "logarithms" or float(given.exp().sum()) == pytest.approx(1)
        assert ("Call its reset()" in (result["names_note"] or "")) == bool(settings)
    assert distill.export_policy(run, "less.pt", four_choices, **UNGATED)["config_changes"]

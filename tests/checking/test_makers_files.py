"""From rl_sar's, Unitree's and mjlab's files to a task file."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import distill
from distill.checking.description import Description
from distill.commands.inspect import inspect
from tests.checking.quadruped import METADATA, write_deploy, write_onnx, write_rl_sar
from tests.envs.robots import JOINTS, replace_in, robot

MODEL = Path("quadruped.xml")
FEWER_JOINTS = {"joint_ids_map": list(range(6)), "actions": {"JointPositionAction": {}}}
FEWER_JOINTS |= dict.fromkeys(("stiffness", "damping", "default_joint_pos"), [0] * 6)
SWAPPED = [JOINTS[1], JOINTS[0], *JOINTS[2:]]


def drafted(policy, given=None, **terms):
    made = Description.from_makers_files(policy, MODEL, Path("made.toml"), terms, given or {})
    Path("made.toml").write_text(made.text)
    return tomllib.loads(made.text)


def test_unitrees_gains_are_in_the_sdks_order_and_all_else_in_the_policys():
    task = drafted(write_deploy())
    assert task["action"]["joints"] == SWAPPED and task["action"]["kp"][:3] == [40, 30, 35]
    assert task["start"]["angles"][:2] == [0.8, 0] and "history" not in task
    lines = Path("made.toml").read_text().splitlines()
    assert "control_hz = 50 # deploy.yaml: 1 / step_dt" in lines
    assert "episode_seconds = 10 # chosen by distill" in lines


def test_unitrees_clips_clock_and_whole_frames():
    term = {"params": {}, "clip": [-5, 5], "scale": [0.2, 0.2, -2]}
    terms = {"use_gym_history": True, "base_ang_vel": term, "scale_first": True}
    terms |= {"projected_gravity": term, "gait_phase": {"params": {"period": 0.4}}}
    action = {"scale": [0.5] * 12, "offset": [0.1] * 12, "clip": [[-2, 3]] * 12}
    task = drafted(write_deploy(observations=terms, actions={"JointPositionAction": action}))
    assert [each.get("clip") for each in task["observation"]] == [[1, 1, 10], 5, None]
    assert task["observation"][2] == {"term": "clock", "hz": 2.5, "stopped": 0, "stops_below": 0.1}
    by_depth = [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]  # as Isaac Lab, whose clock never stops
    of_isaac_lab = write_deploy(observations=terms, joint_ids_map=by_depth)
    assert drafted(of_isaac_lab)["observation"][2] == {"term": "clock", "hz": 2.5}
    assert task["history"] == {"whole_frames": True}
    assert [task["action"][key] for key in ("offset", "target_lower", "target_upper")] == [
        0.1,
        -2,
        3,
    ]


def test_rl_sars_wheels_ages_and_base_file():
    task = drafted(write_rl_sar())
    assert task["action"]["joints"] == SWAPPED and task["action"]["velocity_joints"] == JOINTS[:1]
    assert task["action"]["torque_limit"][:3] == [8, 7, 9] and task["control_hz"] == 50
    names = [each["name"] for each in inspect("made.toml")["observation"]]
    assert names[2:4] == ["command.t-2.yaw", "command.t.x"] and task["history"]["starts_as_zeros"]


@pytest.mark.parametrize("inner", ["2.000;2.000;0.250", "[2.0, 2.0, 0.25]"])
def test_mjlabs_metadata_with_a_term_that_the_user_supplies(inner):
    more = {
        "observation_terms_scale": f"1.000,0.200,1.000,{inner},1.000,0.050,1.000,1.000",
        "observation_terms_clip": "-inf;inf,-5.000;5.000" + ",-inf;inf" * 6,
        "observation_terms_history_length": "0.000,3.000" + ",0.000" * 6,
    }
    Path("mine.py").write_text("def phase(robot):\n    return robot.height")
    task = drafted(write_onnx(**METADATA, **more), {"control_hz": 60}, phase="mine.py:phase")
    assert task["observation"][1] == {
        "term": "angular_velocity",
        "scale": 0.2,
        "clip": 1,
        "history": 3,
    }
    assert task["observation"][3]["scale"] == [2, 2, 0.25]
    assert task["observation"][7] == {"term": "mine.py:phase"}
    assert task["timestep"] == pytest.approx(1 / 240) and inspect("made.toml")["physics_steps"] == 4


def test_a_model_with_no_armature_gets_some_only_if_it_needs_it():
    policy = write_deploy()
    replace_in(MODEL, 'armature="0.01"', "")
    assert "armature" not in drafted(policy, {"action.kd": 0.1})["action"]
    assert drafted(policy, {"action.kd": 5})["action"]["armature"] == 0.01


@pytest.mark.parametrize(
    ("write", "changes", "words"),
    [
        (write_deploy, {"stiffness": [1, 2]}, ["deploy.yaml", "stiffness has 2"]),
        (write_deploy, {"step_dt": "soon"}, ["deploy.yaml", "step_dt"]),
        (write_deploy, {"observations": {"height_scan": {"params": {}}}}, ["height_scan", "--set"]),
        (write_deploy, {"actions": {"JointEffortAction": {}}}, ["JointEffortAction", "--env"]),
        (write_deploy, {"observations": {"last_action": {"clip": [0, 1]}}}, ["symmetric"]),
        (write_rl_sar, {"joint_mapping": [0] * 12}, ["twice"]),
        (write_deploy, FEWER_JOINTS, ["for 6 motors", "has 12", "Check --model"]),
        (write_rl_sar, {"rl_kd": [1]}, ["config.yaml", "rl_kd has 1"]),
        (write_rl_sar, {"observations": ["RoboMimic/phase"]}, ["RoboMimic/phase"]),
        (write_onnx, METADATA | {"command_names": "motion"}, ["2 terms", "command, phase"]),
        (write_onnx, METADATA | {"action_scale": "half"}, ["action_scale", "'half'"]),
        (write_onnx, {}, ["nothing beside", "--env"]),
    ],
)
def test_what_cannot_be_read_is_refused_and_nothing_is_written(cli, write, changes, words):
    cli("check", write(**changes), "--model", MODEL, "--out", "made.toml").refused(*words)
    assert not Path("made.toml").exists()


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    "text",
    ["step_dt: !!python/object/apply:os.mkdir [ran]", BOMB, "[" * 5000, "", "- 1", "a: b: c", "\0"],
    ids=["code", "aliases", "nesting", "empty", "a list", "malformed", "binary"],
)
@pytest.mark.parametrize(
    ("write", "file"), [(write_deploy, "params/deploy.yaml"), (write_rl_sar, "dog/base.yaml")]
)
def test_hostile_yaml_is_refused_and_runs_nothing(cli, write, file, text):
    policy = write()
    Path(file).write_text(text)
    cli("check", policy, "--model", MODEL).refused(Path(file).name)
    assert not Path("ran").exists()


def test_a_name_in_a_config_cannot_add_a_line_to_the_task_file():
    name = 'x\nreward = {"evil.py:f" = 1} #'
    policy = write_deploy(observations={name: {"params": {}}})
    assert "reward" not in drafted(policy, **{name: "gravity"})


def test_yaml_as_windows_saves_it_gives_the_same_task():
    clean, path = drafted(policy := write_deploy()), Path("params/deploy.yaml")
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert drafted(policy) == clean


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("history.whole_frames", True, "history.whole_frames"),
        ("history.starts_as_zeros", False, "history.starts_as_zeros"),
        ("action.limit", 1, "action.lower"),
        ("action.torque_limit", 5, "action.torque_limit"),
        ("action.offset", 0, "action.offset"),
        ("control_hz", 100, "control_hz"),
    ],
)
def test_a_config_beside_the_policy_mends_what_differs_and_nothing_else(key, value, named):
    policy = write_rl_sar(clip_actions_lower=[-np.inf] * 12, clip_actions_upper=[100] * 12)
    drafted(policy, {"action.filter": 0.2})
    replace_in("made.toml", '"command"', '"command", noise = 0.1')
    right = Description.from_task_file("made.toml", {}, policy)
    wrong = Description.from_task_file("made.toml", {key: value}, policy)
    assert right.disagreement is None and f"- {named} has" in wrong.disagreement
    assert wrong.makers.keys == right.file.keys


def test_every_command_says_how_the_metadata_disagrees(cli, caplog):
    policy, brief = (
        write_onnx(**METADATA, observation_terms_scale=",".join("1" * 8)),
        {"eval.check_teacher": False},
    )
    distill.load_policy(policy, "robot.toml")
    assert not caplog.records
    order = f"joints = {JOINTS[::-1]}\nkp = 20\nkd = 0.8"
    robot("limit = 1.5", order, '"joint_velocities"', '"joint_velocities", scale = 0.05')
    expected = [
        "observation[5].scale has 0.05, against 1",
        "action.joints has rear_right_knee in place 0, against front_left_abduction",
        "action.kp has 20 for rear_right_knee, against 35, and 11 more differ",
    ]
    distill.evaluate(policy, "robot.toml", episodes=1, settings=brief)
    assert all(line in caplog.text for line in expected)
    for words in (
        ["inspect"],
        ["export", "--out", "p.h", "--episodes", 2],
        ["student", "--teacher"],
    ):
        assert expected[2] in cli(*words, policy, "--env", "robot.toml").err

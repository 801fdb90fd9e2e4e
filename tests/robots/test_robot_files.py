"""What users get wrong in a task file, and what distill then says; and the elements' names."""

import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import distill
from tests.envs.robots import JOINTS, replace_in, robot
from tests.helpers import BRIEF, QUICK, spawn

TEACHER = "pretrained:quadruped"
EQUALITY = '<equality><joint joint1="front_left_hip" joint2="rear_left_hip"/></equality>'
SHORT = ("episode_seconds = 10", "episode_seconds = 0.5")


def solid_mesh(file):
    geom = '<freejoint/><geom type="mesh" mesh="m"/>'
    return "<asset>", f'<asset><mesh name="m" file="{file}"/>', "<freejoint/>", geom


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"quadruped.xml"', '"quadrupd.xml"', ["model:", "Did you mean quadruped.xml"]),
        ('"quadruped.xml"', '"<mujoco/>"', ["model:", "does not exist"]),
        ("control_hz = 50", "control_hz = 60", ["control_hz is 60", "control_hz = 66.6667"]),
        ("[fall]", "[reward]\nfalling = 2\n[fall]", ["is a penalty", "falling = -2"]),
        ("control_hz = 50", "", ["missing required field `control_hz`"]),
        ("control_hz", "controlhz", ["controlhz", "Did you mean control_hz"]),
        ("control_hz = 50", "control_hz = nan", ["Expected `float`", "$.control_hz"]),
        (
            "scale = 0.5",
            'scale = "half"',
            ["action.scale", "Expected `float | array`, got `str`"],
        ),
        ("[fall]", "[fall]\ntimestep = 0.002", ["fall.timestep", "before the first [table]"]),
        ("control_hz = 50", "control_hz = 50\nkp = 3", ["kp", "belongs in [action]"]),
        ('"gravity"', '"gravty"', ["observation[2].term", "Did you mean gravity"]),
        ('"gravity"', '"gravity", scal = 2', ["observation[2].scal", "Did you mean scale"]),
        ('"gravity"', '"gravity", scale = [1, 2]', ["observation[2].scale has 2", "3 elements"]),
        ('"gravity"', '"gravity", history = 0', ["observation[2].history"]),
        ('"gravity"', '"gravity", hz = 1', ["for the term clock"]),
        ('"gravity"', '"clock"', ["observation[2].hz is missing"]),
        ('"gravity"', '"clock", hz = 1, waves = ["tan"]', ["observation[2].waves", "'tan'"]),
        ('"gravity"', '"sensor", name = "gyr"', ["observation[2].name", "Did you mean gyro"]),
        ('"gravity"', '"gyro"', ['term = "sensor", name = "gyro"']),
        ('"gravity"', '"gone.py:f"', ["observation[2].term", "gone.py does not exist"]),
        ('"standing"', '"stand"', ["start.keyframe", "Did you mean standing"]),
        ('keyframe = "standing"', "angles = [0, 1]", ["start.angles has 2", "12 joints"]),
        (
            'keyframe = "standing"',
            f"angles = {[0, 45, -90] * 4}",
            ["front_left_knee -90", "radians"],
        ),
        ('"gravity"', '"gravity", elements = ["w"]', ["observation[2].elements", "x, y, z"]),
        ('"gravity"', '"gravity", history = [1, 1]', ["observation[2].history", "twice"]),
        ('"gravity"', '"constant"', ["observation[2].values is missing"]),
        ('"cos"]', '"cos"], stopped = [0]', ["stopped has 1", "2 waves"]),
        ('"cos"]', '"cos"], stops_below = 0.1', ["stopped is missing"]),
        ("limit = 1.5", "limit = 1.5\nlower = 2", ["action.lower is above", "front_left_abd"]),
        ("limit = 1.5", "filter = 0.5\nfilter_hz = 150", ["filter_hz is 150", "200"]),
        ("limit = 1.5", f"velocity_joints = {JOINTS[:1]}", ["whose kp is not 0"]),
        ('"gravity"', '"sensor"', ["observation[2].name is missing"]),
        ('"gravity"', '"mine.py"', ["mine.py:function"]),
        ("[fall]", "[reward]\nmine.py = 1\n[fall]", ["reward.mine", "in quotes"]),
        ("speed = 0.2", "angles = 0", ["Keep one"]),
        ("scale = 0.5", 'joints = ["rear_left_kne"]', ["action.joints", "mean rear_left_knee"]),
        ("scale = 0.5", f"joints = {JOINTS[:1] * 2}", ["twice"]),
        ("scale = 0.5", "kp = [1, 2, 3]\nkd = 1", ["action.kp has 3", "12 joints"]),
        ("scale = 0.5", "kp = 30", ["action.kd"]),
        ("[-0.4, 0.4]", "[0.4, -0.4]", ["command.y", "lower end first"]),
        ("[-0.4, 0.4]", "[1, 2, 3]", ["command.y"]),
        ("height = 0.15", "height = 0.5", ["fall.height", "0.302"]),
        ("[fall]", "[reward]\nactionrate = -1\n[fall]", ["reward", "Did you mean action_rate"]),
        (
            "control_hz = 50",
            'control_hz = 50\nfeet = ["rear_shin"]',
            ["feet", "Did you mean rear_"],
        ),
    ],
)
def test_a_wrong_key_is_refused_with_the_nearest_right_one(cli, old, new, words):
    site = ("<freejoint/>", '<freejoint/><site name="imu"/>')
    robot(
        old,
        new,
        xml=(*site, "<keyframe>", '<sensor><gyro name="gyro" site="imu"/></sensor><keyframe>'),
    )
    cli("inspect", "robot.toml").refused("robot.toml", *words)


@pytest.mark.parametrize(
    ("xml", "words"),
    [
        (solid_mesh("trunc.stl"), ["model:", "trunc.stl", "mean trunk.stl"]),
        (solid_mesh("other/hip.stl"), ["There is one at", "meshes"]),
        (("<worldbody>", "<worldbody"), ["MuJoCo cannot load"]),
        (("<position joint", "<motor joint"), ["action.kp and action.kd are missing"]),
        (
            ("<freejoint/>", '<joint type="slide"/>', "0 0 0.302 1 0 0 0", "0"),
            ["no free joint", "MujocoTask"],
        ),
    ],
)
def test_a_wrong_model_is_refused(cli, xml, words):
    Path("meshes").mkdir()
    Path("meshes/trunk.stl").touch()
    Path("meshes/hip.stl").touch()
    cli("train-teacher", "--env", robot(xml=xml)).refused(*words)
    assert not Path("teachers").exists()


def test_a_file_as_windows_saves_it_is_the_same_task(cli):
    clean = cli("inspect", path := robot(), "--json").json
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(robot().read_text().replace("\n", "\r\n").encode(encoding))
        assert cli("inspect", path, "--json").json == clean


def test_inspect_gives_each_element_and_joint(cli, shared):
    facts = cli("inspect", path := shared / "robots/unitree-g1/task.toml", "--json").json
    assert (facts["control_hz"], facts["physics_steps"], len(facts["observation"])) == (50, 10, 47)
    assert facts["observation"][8] == {
        "name": "command.yaw",
        "scale": 0.25,
        "clip": None,
        "noise": 0,
    }
    knee = {"name": "left_knee_joint", "default_angle": 0.3, "scale": 0.25, "limit": None}
    assert facts["joints"][3] == knee | {"kp": 150, "kd": 4, "max_torque": 139}
    assert "joint_velocities.right_knee_joint" in cli("inspect", path).out


@pytest.mark.slow
def test_names_pick_what_a_student_sees_and_reach_its_exports_and_report(cli):
    path = robot(*SHORT, '"command"', '"command", history = 2')
    observe = (
        "gravity,command.t,command.t-1.yaw,joint_positions.rear_left_knee,angular_velocity[0:2]"
    )
    options = {"steps": 256, "settings": QUICK}
    run = distill.train_student(lambda x: x[15:27] * 0.1, path, observe=observe, **options)
    student = distill.load_policy(run)
    assert student.view(np.arange(53)).tolist() == [6, 7, 8, 12, 13, 14, 11, 23, 3, 4]
    result = distill.export_policy(run, "walk.h", episodes=2, min_score=-np.inf)
    assert result["observes"] == [
        *observe.split(",")[:-1],
        "angular_velocity.x",
        "angular_velocity.y",
    ]
    header = Path("walk.h").read_text()
    assert re.search(r" 6 .* command.t-1.yaw\n", header) and re.search(
        " 11 .* rear_right_knee", header
    )
    distill.export_policy(run, "walk.onnx", episodes=2, min_score=-np.inf)
    metadata = {each.key: each.value for each in onnx.load("walk.onnx").metadata_props}
    assert metadata["distill.observation_names"].split(",")[5:7] == [
        "command.t.yaw",
        "command.t-1.yaw",
    ]
    played = [distill.evaluate(each, episodes=2).return_mean for each in (run, "walk.onnx")]
    assert played[0] == pytest.approx(played[1], 1e-3)
    distill.report(
        run,
        episodes=2,
        teacher=lambda x: x[15:27] * 0.1,
        settings=BRIEF | {"report.trial_steps": 1},
    )
    page = (run.path / "report.html").read_text()
    assert "<td>front_left_hip</td>" in page and "command.t-1.yaw" in page
    cli("student", "--teacher", TEACHER, "--observe", "gravity.w").refused("Did you mean gravity")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('{ term = "command" },', "", ["Box(47)", "gravity 3, joint_positions 12", "missing term"]),
        ('"command" }', '"command" }, { term = "gravity" }', ["not take, such as linear"]),
        ("scale = 0.5", f"joints = {JOINTS[:6]}", ["joint_positions 6"]),
    ],
)
def test_a_wrong_size_is_refused_with_each_terms_width(cli, old, new, words):
    cli("student", "--teacher", TEACHER, "--env", robot(old, new)).refused(*words)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"gravity"', '"gravity", scale = -1', "inputs (gravity.z) lie far outside"),
        ('"gravity"', '"gravity", scale = 9.81', "gravity"),
        ('"joint_positions"', '"joint_positions", scale = 57.3', "inputs (joint_positions)"),
        ("scale = 0.5", "scale = 2.5", "distill check go1/policy.onnx --env"),
        ("scale = 0.5", "scale = 0.5\nkp = 3\nkd = 0.1", "distill check go1/policy.onnx --env"),
        ('"joint_velocities"', '"joint_velocities", scale = 0.05', "input joint_velocities varies"),
        ('"command"', '"command", scale = [2, 2, 0.25]', "follows its command badly"),
    ],
)
def test_the_check_names_the_likely_cause(shared, caplog, old, new, words):
    shutil.copytree(shared / "robots/go1", "go1", copy_function=shutil.copyfile)
    replace_in("go1/task.toml", old, new)
    distill.evaluate("go1/policy.onnx", "go1/task.toml", episodes=4)
    assert words in caplog.text


def test_a_policy_that_knows_its_task_blames_the_change(caplog):
    distill.evaluate(TEACHER, episodes=2, settings={"env_kwargs": {"action": {"kp": 3, "kd": 0.1}}})
    (record,) = caplog.records
    assert "falls in 2 of 2 episodes. Likely: the change of action.kp, action.kd" in record.message


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("robot.toml", "scale = 0.5", "scale = 0.4", "action.scale"),
        ("robot.toml", '"gravity"', '"gravity", scale = 2', "observation[2]"),
        ("quadruped.xml", 'kp="35"', 'kp="30"', "the model's actuators"),
        ("quadruped.xml", 'mass="5"', 'mass="6"', "the model's bodies"),
        ("quadruped.xml", "<keyframe>", f"{EQUALITY}<keyframe>", "the model's equalities"),
        ("quadruped.xml", '"6"/>', '"6"><flag gravity="disable"/></option>', "the model's options"),
        ("quadruped.xml", "<subtreecom", "<subtreelinvel", "the model's sensors"),
        ("quadruped.xml", "0.9 0.55 0.15", "0 0 1", None),
        ("robot.toml", "limit = 1.5", "limit = 1.50  # wide", None),
    ],
)
def test_a_run_notices_that_its_task_has_changed(cli, caplog, file, old, new, words):
    path = robot(
        *SHORT, xml=("<keyframe>", '<sensor><subtreecom body="trunk"/></sensor><keyframe>')
    )
    run = distill.train_teacher(path, steps=256, hidden=4, settings=QUICK)
    replace_in(file, old, new)
    distill.evaluate(run, episodes=1)
    assert words in caplog.text if words else not caplog.records
    resumed = cli("resume", run.path, "--steps", 512, "--json")
    assert resumed.refused("has changed", words) is None if words else resumed.json["steps"] == 512


def test_a_task_that_has_moved_is_named_again(cli):
    run = distill.train_teacher(robot(*SHORT), steps=256, hidden=4, settings=QUICK)
    Path("robot.toml").rename("moved.toml")
    cli("evaluate", run.path).refused("is gone", "--env")
    cli("resume", run.path, "--steps", 512).refused("is gone", "--env")
    assert (
        cli("resume", run.path, "--steps", 512, "--env", "moved.toml", "--json").json["steps"]
        == 512
    )


def test_a_task_with_code_is_used_only_when_the_user_names_it(cli):
    code = "open('imported', 'w').close()\ndef high(robot):\n    return robot.height\n"
    Path("mine.py").write_text(code)
    path = robot(*SHORT, "[fall]", '[reward]\n"mine.py:high" = 1\n[fall]')
    run = distill.train_teacher(path, steps=256, hidden=4, settings=QUICK)
    Path("imported").unlink()
    Path("mine.py").write_text(f"{code}\n")  # so that it would be imported anew
    for command in (["evaluate"], ["export", "--out", "a.h"], ["student", "--teacher"]):
        cli(*command, run.path).refused("only if you name it", f"--env {path.resolve()}")
    assert cli("inspect", run.path).status == 0 and not Path("imported").exists()
    assert cli("evaluate", run.path, "--env", path, "--episodes", 1).status == 0
    with pytest.raises(distill.InputError, match="env_kwargs names the code"):
        distill.gymnasium_env("quadruped", reward={"mine.py:high": 1})


@pytest.mark.slow
def test_the_pretrained_teacher_walks_and_is_distilled(caplog):
    settings = {"eval.episodes": 10}
    summary = distill.train_student(TEACHER, steps="60k", robust=False, settings=settings).summary
    assert summary["teacher_return_mean"] > 700 and not summary["teacher_early_ends"]
    assert summary["score"] > 0.9 and not caplog.records


def test_a_model_in_latin_1_loads_unless_its_names_need_that(cli):
    robot(*SHORT, xml=("<default>", "<!-- für Läufer --><default>"))
    model = Path("quadruped.xml")
    text = model.read_text()
    model.write_text(text, "latin-1")
    assert cli("inspect", "robot.toml").status == 0
    model.write_text(text.replace("front_left_hip", "hüfte"), "latin-1")
    cli("inspect", "robot.toml").refused("quadruped.xml", "Save it as UTF-8")


UNSTABLE = ("implicitfast", "Euler", 'kp="35" kv="0.8" forcerange="-24 24"', 'kp="3e6" kv="8e3"')


@pytest.mark.slow
def test_a_model_that_diverges_stops_training_in_a_few_lines():
    robot(xml=UNSTABLE)
    process = spawn("train-teacher", "--env", "robot.toml", "--steps", "8k", "--threads", 1)
    out, err = process.communicate()
    assert process.returncode == 1 and len((out + err).splitlines()) < 12
    final = err.partition("error: ")[2]
    assert "robot.toml diverge" in final and "timestep" in final
    assert not Path("MUJOCO_LOG.TXT").exists()


def test_the_refusal_of_a_teacher_names_a_model_that_diverges(cli):
    robot(xml=UNSTABLE)
    result = cli("student", "--teacher", TEACHER, "--env", "robot.toml", "--steps", "1k")
    assert result.status and "diverged" in result.err.partition("error: ")[2]

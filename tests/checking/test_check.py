"""`check` on the bundled robot: its table, its verdict and its mends."""

import json
import tomllib
from pathlib import Path

import mujoco
import numpy as np
import pytest
from msgspec.structs import replace

import distill
from benchmarks.check.mistakes import G1
from distill.checking.description import Description
from distill.checking.findings import dead_zones
from distill.checking.joint_orders import usual_orders
from distill.checking.mistakes import KINDS, Mend
from distill.evaluation.command_table import (
    Response,
    Schedule,
    SteadyCommand,
    mixed_commands,
    on_flat_ground,
    play_commands,
    steady_commands,
)
from distill.evaluation.following import Following
from distill.robots.task_file import RobotFile
from distill.training.engine import open_engine
from tests.checking.quadruped import Nameless, write_deploy, write_onnx
from tests.envs.plain_robot import PlainRobot
from tests.envs.robots import JOINTS, robot

MOTORS = ("<position joint", "<motor joint", '<position kp="35" kv="0.8" forcerange="-24 24"/>', "")
NAMELESS = "tests.checking.quadruped:Nameless"


def file_of(path, **overrides):
    return RobotFile.read(str(path), overrides, {})


@pytest.fixture(autouse=True)
def short_table(monkeypatch):
    monkeypatch.setattr("distill.checking.examination.Schedule", lambda: Schedule(1, seconds=3))


@pytest.fixture
def few_kinds(monkeypatch):
    """Keeps only the named kinds of mistake, to save time."""

    def keep(*kinds):
        monkeypatch.setattr("distill.checking.verdict.KINDS", {kind: KINDS[kind] for kind in kinds})

    return keep


def test_commands_go_from_slow_to_fastest_within_the_ranges():
    file = file_of("quadruped", command={"x": [0.4, 1], "y": 0, "yaw": [-2, 0]})
    rows = [(each.velocity, each.is_fastest) for each in steady_commands(file)]
    assert rows == [
        ((0, 0, 0), False),
        *(((x, 0, 0), x == 1) for x in (0.4, 0.5, 1)),
        *(((0.4, 0, yaw), yaw == -2) for yaw in (-0.5, -1, -2)),
    ]


def test_speed_and_torque_are_those_of_a_plain_loop(monkeypatch):
    path = robot("limit = 1.5", "limit = 1.5\nkp = 35\nkd = 0.8\ntorque_limit = 9", xml=MOTORS)
    plain, policy, torques = PlainRobot(path, 5), distill.load_policy("pretrained:quadruped"), []
    plain.draw_command = lambda: setattr(plain, "command", np.array([0.6, 0, 0]))
    step = mujoco.mj_step
    observation, speeds = plain.reset(), []
    with monkeypatch.context() as patch:
        patch.setattr(mujoco, "mj_step", lambda m, d: (step(m, d), torques.append(d.ctrl.copy())))
        for _ in range(25):
            observation, *_ = plain.step(policy.predict(observation)[0])
            speeds.append(observation[0])
    with open_engine(1) as engine:
        command, schedule = SteadyCommand((0.6, 0, 0), 0), Schedule(1, 0.5, settling_seconds=0.21)
        (row,) = play_commands(file_of(path), policy, engine, [command], 5, schedule)
    assert row.reached == pytest.approx(np.mean(speeds[10:]), 1e-3) and row.torques.peak == 9
    at_limit = (np.abs(torques).max(1) > 8.991).mean()
    assert 0 < row.torques.share_at_limit == pytest.approx(at_limit) and at_limit < 1


@pytest.mark.parametrize(
    ("gains", "falls", "words"),
    [
        ((0.8, 0.35, 1.7), 0, None),
        ((0.5, 1, 1), 0, "reaches 50% of its x command"),
        ((1, -1, 1), 0, "reaches -100% of its y command"),
        ((1, 1, 0.3), 0, "misses its yaw command by 0.56 rad/s"),
        ((1, 1, 1), 1, None),
        ((1, 1, 1), 2, "falls in 2 of 16"),
    ],
)
def test_the_verdict_on_constructed_responses(gains, falls, words):
    commands = mixed_commands(
        file_of("quadruped", command={"yaw": [-1, 1] if gains[2] < 1.5 else [-0.5, 0.5]})
    )
    responses = [
        Response(each, 2, int(i < falls), 1.0, np.multiply(each.velocity, gains), None)
        for i, each in enumerate(commands)
    ]
    faults = Following(responses).faults
    assert words in faults[0] if words else not faults


def test_a_dead_zone_is_the_commands_of_which_it_reaches_under_a_quarter():
    reached = {0.3: 0.001, 0.6: 0.16, -0.15: 0.05}
    table = [
        Response(SteadyCommand((asked, 0, 0), 0), 3, 0, 1.0, np.array([speed, 0, 0]), None)
        for asked, speed in reached.items()
    ]
    assert dead_zones(table) == ["dead zone: from standing, it ignores x -0.15, +0.3 m/s."]


def test_the_usual_orders_have_isaac_labs_and_the_other_side_first(shared):
    orders = usual_orders(file_of("quadruped"))
    assert tuple(JOINTS[i] for i in (3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8)) in orders
    assert tuple(JOINTS[i] for i in (0, 1, 2, 6, 7, 8, 3, 4, 5, 9, 10, 11)) in orders
    g1 = {"model": str(shared / "published/g1/scene.xml"), "action": {"kp": 1, "kd": 1}}
    file = file_of(robot('keyframe = "standing"', ""), **g1)
    assert "Isaac Lab" in usual_orders(file)[tuple(file.joints.names[i] for i in G1)]


@pytest.mark.slow
def test_a_description_that_works_is_left_alone_and_obstacles_do_not_count(cli):
    wall = ("<worldbody>", '<worldbody><geom type="box" size=".1 9 1" pos="0.6 0 0" contype="1"/>')
    path = robot("scale = 0.5", f"scale = {[0.5] * 11 + [0.45]}", xml=wall)
    finished = cli("check", NAMELESS, "--env", path, "--out", "mended.toml", "--json")
    assert finished.json["works"] and finished.json["mends"] == []
    assert not Path("mended.toml").exists() and "The policy works as described" in finished.err
    for row in finished.json["commands"]:
        assert row["reached"] == pytest.approx(row["asked"], abs=0.12) and not row["falls"]


@pytest.mark.slow
def test_a_mistake_is_refused_elsewhere_found_and_mended_in_a_copy(cli):
    right = tomllib.loads(robot().read_text())
    path = robot('"command" }', '"command", scale = 0.5 }')
    before = path.read_text()
    refusal = cli("student", "--teacher", NAMELESS, "--env", path)
    refusal.refused("of its x command", f"distill check {NAMELESS} --env")
    assert "what disturbances it copes with" not in refusal.err  # which takes minutes
    finished = cli("check", NAMELESS, "--env", path, "--out", "new/mended.toml", "--json")
    result, text = json.loads(finished.out), Path("new/mended.toml").read_text()
    assert finished.status == 1 and not result["works"] and path.read_text() == before
    assert [(each["key"], each["now"]) for each in result["mends"]] == [
        ("observation[3]", {"term": "command"})
    ]
    assert tomllib.loads(text)["observation"] == right["observation"]
    assert "# the pace of its trot" in text and text.startswith("# Mended by")
    assert distill.evaluate(Nameless(), "new/mended.toml", episodes=2).return_mean > 700


class Sluggish(Nameless):
    """It takes slow commands for none."""

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        observation = observation.copy()
        observation[np.abs(observation[:, 9]) < 0.3, 9:12] = 0
        return super().predict(observation)


@pytest.mark.slow
def test_commands_that_all_lie_in_a_dead_zone_fail_and_get_no_mend():
    result = distill.check(Sluggish(), robot("[-0.6, 1.2]", "[-0.2, 0.2]"))
    assert "lie in its dead zone" in result["faults"][1] and not result["works"]
    assert not result["mends"] and not result["ruled_out"]


@pytest.mark.slow
def test_commands_beyond_its_training_are_named(few_kinds):
    few_kinds()
    result = distill.check(Nameless(), robot("[-0.6, 1.2]", "[-4, 4]"))
    assert "beyond its training" in result["faults"][1]


def test_flat_ground_is_the_floor_and_no_obstacle_and_a_fall_is_measured_from_it():
    platform = '<geom type="box" size="1 1 .25" pos="0 0 .25" contype="1" friction="0.1"/>'
    wall = '<geom type="box" size=".1 99 1" pos="3 0 1" contype="1" friction="0.1"/>'
    floor = ('type="plane" size="0 0 0.1"', 'type="box" size="9 9 1" pos="0 0 -1"')
    xml = (*floor, "<worldbody>", f"<worldbody>{platform}{wall}", "0 0 0.302 1", "0 0 0.802 1")
    flat = on_flat_ground(file_of(robot("height = 0.15", "height = 0.65", xml=xml)))
    (plane,) = np.flatnonzero(flat.model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)
    assert (flat.model.geom_pos[plane, 2], flat.model.geom_friction[plane, 0]) == (0, 0.8)
    assert flat.keys.fall.height == pytest.approx(0.15, abs=0.002)


def test_the_advised_command_checks_the_task_that_failed(caplog):
    settings = {"env_kwargs.action.scale": 0.05}
    distill.evaluate(NAMELESS, robot(), episodes=1, settings=settings)
    assert "--set env_kwargs.action.scale=0.05" in caplog.text


@pytest.mark.slow
def test_angles_beyond_the_joints_ranges_are_put_in_order(few_kinds):
    few_kinds("the default pose")
    by_depth = [0] * 4 + [0.8] * 4 + [-1.6] * 4
    result = distill.check(Nameless(), robot('keyframe = "standing"', f"angles = {by_depth}"))
    assert "start.angles gives" in result["faults"][0]
    assert result["mends"][0]["now"] in ([0, 0.8, -1.6] * 4, "standing")


@pytest.mark.slow
def test_with_no_mend_it_says_what_it_ruled_out_and_what_has_no_effect(cli, few_kinds):
    few_kinds("the control rate")
    path = robot("scale = 0.5", f"scale = {[0.5, 0, 0] * 4}")
    finished = cli("check", NAMELESS, "--env", path, "--out", "mended.toml")
    said = " ".join(finished.out.split())
    assert finished.status == 1 and not Path("mended.toml").exists()
    assert "Ruled out, with the variants played: the control rate (8)" in said
    assert f"the action of {JOINTS[1]}, {JOINTS[2]}, {JOINTS[4]}" in said


@pytest.mark.slow
def test_a_made_file_that_fails_is_written_with_that_on_its_first_line(cli, few_kinds):
    few_kinds()
    words = ["check", write_deploy(), "--model", "quadruped.xml", "--out", "made.toml"]
    assert cli(*words).status == 1
    assert Path("made.toml").read_text().startswith("# The policy does not work")
    Path("made.toml").write_text(Path("made.toml").read_text() + "# my own edit\n")
    cli(*words).refused("made.toml already exists", "--overwrite")
    cli("check", NAMELESS, "--env", "made.toml", "--out", "made.toml", "--overwrite").refused(
        "input"
    )


def test_a_policy_that_takes_more_frames_has_each_layout_tried():
    result = distill.check(write_onnx(inputs=150), "robot.toml")
    assert result["faults"] == ["it takes 3 frames of the observation."]
    assert result["ruled_out"] == {"the layout of the history": 5}


@pytest.mark.parametrize(
    "text",
    [
        'observation = [{ term = "gravity" }, { term = "mine.py:f" }]\naction = { scale = 0.5 }',
        'action.scale = 0.5\n[[observation]]\nterm = "gravity"\n'
        '[[observation]]\nterm = "mine.py:f"',
    ],
    ids=["inline", "dotted keys and tables"],
)
def test_a_mend_is_written_into_any_style_of_toml_and_for_any_folder(text):
    robot().write_text(f'model = "quadruped.xml"\ncontrol_hz = 50\nepisode_seconds = 1\n{text}\n')
    description = Description.from_task_file("robot.toml", {"command.x": 1}, None)
    keys = description.file.keys
    action, start = replace(keys.action, limit=1.0), replace(keys.start, on_ground=True)
    mended = replace(
        keys, observation=keys.observation[::-1], action=action, start=start, timestep=0.002
    )
    Path("new").mkdir()
    Path("new/m.toml").write_text(description.text_of(Mend("why", mended), Path("new")))
    terms = [replace(mended.observation[0], term="../mine.py:f"), mended.observation[1]]
    assert file_of("new/m.toml").keys == replace(
        mended, model="../quadruped.xml", observation=terms
    )


def test_what_is_no_robot_is_refused(cli):
    cli("check", "pretrained:Reacher-v5").refused("Reacher-v5 is not one", "distill evaluate")
    cli("check", write_onnx()).refused("--env", "--model")
    cli("check", "policy.onnx", "--env", "quadruped.xml").refused("--model")
    cli("check", "policy.onnx", "--env", "robot.toml", "--model", "quadruped.xml").refused("one of")
    cli("check", "pretrained:quadruped", "--set", "sensors.delay=1").refused("does not apply")


@pytest.mark.slow
def test_the_film_has_each_command(monkeypatch):
    imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
    monkeypatch.setattr("distill.checking.film._SECONDS", 0.06)
    path = robot("[-0.4, 0.4]", "0", "[-1.0, 1.0]", "0")
    try:
        distill.check("pretrained:quadruped", path, video="walk.mp4")
    except distill.InputError as error:
        assert "libosmesa6" in str(error)
        pytest.skip("no way to draw")
    assert imageio_ffmpeg.count_frames_and_secs("walk.mp4")[0] == 3

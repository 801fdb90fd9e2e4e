"""Task files, against plain MuJoCo and worked values."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

import distill
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.robots.rewards import TERMS
from distill.settings.schema import ShapingSettings
from tests.envs.plain_robot import PlainRobot
from tests.envs.robots import JOINTS, robot
from tests.helpers import QUICK, assert_same_run, crash_at

PUBLISHED = {
    "go1": ("policy.onnx", 711),
    "berkeley-humanoid": ("policy.onnx", 592),
    "unitree-g1": ("motion.pt", 705),
}
SHORT = ("episode_seconds = 10", "episode_seconds = 0.8", "seconds = 5", "seconds = 0.3")


def assert_plain(path, act, steps):
    """Step for step. The plain loop takes over our state each time, or rounding would grow."""
    envs, plain = make_envs(EnvSource(str(path)), 3, threads=2), PlainRobot(path, 7)
    observations, ends = envs.reset([0, 7, 1]), 0
    np.testing.assert_allclose(observations[1], plain.reset(), atol=1e-6)
    for _ in range(steps):
        step = envs.step(actions := act(observations))
        expected, reward, *flags = plain.step(actions[1])
        np.testing.assert_allclose(step.reached[1], expected, 1e-5, 1e-6)
        assert step.rewards[1] == pytest.approx(reward, abs=1e-7)
        assert [step.terminated[1], step.truncated[1]] == flags
        observations, ends = step.observations, ends + any(flags)
        if any(flags):
            np.testing.assert_allclose(observations[1], plain.reset(), atol=1e-6)
        for name in ("qpos", "qvel", "qacc_warmstart"):
            getattr(plain.data, name)[:] = envs.task.sim.bind(name)[1]
    assert ends


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_robot_is_plain_mujoco_and_its_teacher_walks(name, shared, caplog):
    task, (file, expected) = shared / "robots" / name / "task.toml", PUBLISHED[name]
    teacher, state, rng = (
        distill.load_policy(task.parent / file, task),
        None,
        np.random.default_rng(0),
    )

    def act(observations):
        nonlocal state
        actions, state = teacher.predict(observations, state)
        return actions

    assert_plain(task, act, 520)
    assert_plain(task, lambda _: rng.uniform(-1, 1, (3, 12)).astype("f4"), 520)
    result = distill.evaluate(task.parent / file, task, episodes=40)
    assert result.return_mean == pytest.approx(expected, 0.03) and not result.early_ends
    assert not caplog.records


GAINS = f"kp = {list(range(20, 32))}\nkd = {[0.3, 0.5] * 6}\njoints = {JOINTS[::-1]}"
MOTORS = (
    "<position joint",
    '<motor gear="-2" ctrlrange="-3 4" joint',
    '<position kp="35" kv="0.8" forcerange="-24 24"/>',
    "",
)
CLOCK = '{ term = "clock", hz = 2, waves = ["-cos", "sin", "-sin"] }'
EULER = ('integrator="implicitfast"', "")
STACKED = [
    text
    for term in ("angular_velocity", "gravity", "joint_positions", "joint_velocities")
    for text in (f'"{term}"', f'"{term}", history = 3')
]
MORE_TERMS = """{ term = "constant", values = [2, 0.5], scale = 3 }, { term = "euler_angles" },
    { term = "euler_angles", name = "lean", elements = ["pitch", "roll"] }"""
CLIPS = f"""lower = {[-0.2, -1, 0.1] * 4}\nupper = 0.7\noffset = {[0.1, 0.7, -1.5] * 4}
target_lower = -1.4\ntarget_upper = 0.9"""
WHEELS = f"kp = {[0, 25, 25] * 4}\nkd = 0.5\ntorque_limit = 5\narmature = 0.03"
CASES = {
    "as it is": ((), ()),
    "every option of a term": (
        (
            *('"gravity"', '"gravity", history = 3, scale = [1, -2, 3], clip = [9, 0.1, 2.9]'),
            *(
                '"last_action" }',
                '"last_action", history = 2 }, ' + CLOCK,
            ),
            *('"command" }', '"command" }, { term = "sensor", name = "turn", history = 5 }'),
        ),
        (
            "<keyframe>",
            '<sensor><framequat name="turn" objtype="body" objname="trunk"/></sensor><keyframe>',
        ),
    ),
    "geared motors": (("scale = 0.5", f"scale = {[0.2, 0.4, -0.6] * 4}\n{GAINS}"), MOTORS + EULER),
    "an implicit integrator": (("scale = 0.5", f"scale = 0.5\n{GAINS}"), MOTORS),
    "whole frames, newest first, with terms outside": (
        (*STACKED, "[start]", "[history]\nwhole_frames = true\nnewest_first = true\n[start]"),
        (),
    ),
    "whole frames from zeros": (
        (*STACKED, "[start]", "[history]\nwhole_frames = true\nstarts_as_zeros = true\n[start]"),
        (),
    ),
    "some ages": (('"gravity"', '"gravity", history = [0, 4, 2]'), ()),
    "constants and Euler angles": (('{ term = "command" }', MORE_TERMS), ()),
    "a clock that stops": (
        ('"cos"]', '"cos"], stopped = [0, -1]', "[command]", "[command]\nstanding = 0.5"),
        (),
    ),
    "a clock that stops for slow commands": (
        ('"cos"]', '"cos"], stopped = [0, 0], stops_below = 0.8'),
        (),
    ),
    "clips and an offset": (("limit = 1.5", CLIPS), ()),
    "a rate limit and a filter": (("limit = 1.5", "rate_limit = 9\nfilter = 0.3"), ()),
    "a fast filter": (("limit = 1.5", "filter = 0.8\nfilter_hz = 200"), ()),
    "wheels, torque limits and armature": (("limit = 1.5", WHEELS), MOTORS + EULER),
    "the same, with an implicit integrator": (("limit = 1.5", WHEELS), MOTORS),
    "angles": (('keyframe = "standing"', f"angles = {[0, 0.5, -1] * 4}"), ()),
}


@pytest.mark.parametrize("name", CASES)
def test_the_bundled_robot_is_plain_mujoco(name):
    keys, xml = CASES[name]
    rng = np.random.default_rng(0)
    assert_plain(
        robot(*SHORT, *keys, xml=xml), lambda _: rng.uniform(-1.5, 1.5, (3, 12)).astype("f4"), 90
    )


def test_gains_replace_those_of_position_actuators_and_other_joints_hold_still():
    path = robot(
        "scale = 0.5", f"scale = 0.5\njoints = {JOINTS[1:2]}\nkp = 7\nkd = 0.25", xml=EULER
    )
    (envs := make_envs(EnvSource(str(path)), 1)).reset([0])
    envs.step(np.ones((1, 1), np.float32))
    (sim := envs.task.sim).forward(stage=mujoco.mjtStage.mjSTAGE_ACC)
    torques = sim.qfrc_actuator[0, 7:9]
    errors, rates = np.array([0.8 + 0.5, -1.6]) - sim.qpos[0, 8:10], sim.qvel[0, 7:9]
    np.testing.assert_allclose(torques, [7, 35] * errors - [0.25, 0.8] * rates)


def test_filtered_actuators_and_mocap_bodies_start_as_the_keyframe_has_them():
    mocap = (
        "<worldbody>",
        '<worldbody><body mocap="true"/>',
        '"standing"',
        '"standing" mpos="1 2 3"',
    )
    env = distill.gymnasium_env(robot(xml=('kv="0.8"', 'kv="0.8" timeconst="0.1"', *mocap)))
    env.reset(seed=0)
    np.testing.assert_allclose(env.envs.task.sim.act[0], [0, 0.8, -1.6] * 4)
    np.testing.assert_allclose(env.envs.task.sim.mocap_pos[0], [[1, 2, 3]])


def reward_of(name, steps, **keys):
    """One term's values, with the state that each step left, while the legs trot."""
    source = EnvSource("quadruped", {"reward": {"tracking": 0, name: -1}, "command.x": 1} | keys)
    (envs := make_envs(source, 1)).reset([0])
    for number in range(steps):
        lift = np.float32([1, 0, 0, 1] if number // 7 % 2 else [0, 1, 1, 0])
        actions = np.outer(lift, np.float32([0, 0.4, -0.8])).reshape(1, 12)
        yield -envs.step(actions).rewards[0], envs.task, actions[0]


@pytest.mark.parametrize(
    "name", ["action_rate", "torque", "bounce", "roll_pitch_rate", "tilt", "height", "pose"]
)
def test_a_penalty_is_its_formula(name):
    before = np.zeros(12)
    for value, task, actions in reward_of(name, 25):
        qpos, qvel, rotation = task.sim.qpos[0], task.sim.qvel[0], np.zeros(9)
        mujoco.mju_quat2Mat(rotation, qpos[3:7])
        expected = {
            "action_rate": actions - before,
            "torque": task.sim.qfrc_actuator[0, 6:],
            "bounce": rotation[2::3] @ qvel[:3],
            "roll_pitch_rate": qvel[3:5],
            "tilt": np.sin(np.arccos(min(1, rotation[8]))),
            "height": qpos[2] - 0.302,
            "pose": qpos[7:] - [0, 0.8, -1.6] * 4,
        }[name]
        assert value == pytest.approx(np.square(expected).sum(), 1e-5, 1e-12)
        before = actions


@pytest.mark.parametrize("name", ["feet_air_time", "feet_slip", "feet_clearance", "gait"])
def test_a_term_of_the_feet_follows_their_heights(name):
    """Here a foot is down while its ball reaches below the ground."""
    air, down_for, peak, stood, total = np.zeros(4), np.zeros(4), np.zeros(4), None, 0
    for value, task, _ in reward_of(name, 60, observation=[{"term": "gravity"}]):
        feet = task.sim.geom_xpos[0, task.model.geom_type == mujoco.mjtGeom.mjGEOM_SPHERE]
        is_down = feet[:, 2] < 0.022
        if stood is None:
            stood, before = np.full(4, 0.302 - 0.4 * np.cos(0.8)), feet
        landed, peak = is_down & (air > 0), np.maximum(peak, feet[:, 2] - stood)
        down_for = (down_for + 0.02) * is_down
        times = down_for + (air + 0.02) * ~is_down
        expected = {
            "feet_air_time": (np.minimum(air, 0.3) - 0.1)[landed].sum(),
            "feet_slip": np.square((feet - before)[down_for > 0.03, :2] / 0.02).sum(),
            "feet_clearance": (
                np.interp(peak, [0, 0.302 / 4, 0.302 / 2], [0, 1, 0]) * np.minimum(air, 0.3)
            )[landed].sum(),
            "gait": (np.where(is_down, 1, -1) @ [1, -1, -1, 1] / 4) ** 2
            * min(1, times.mean() / 0.1)
            * (times.max() < 0.35),
        }[name]
        assert value == pytest.approx(expected, abs=1e-9)
        air, peak, before, total = (
            (air + 0.02) * ~is_down,
            peak * ~is_down,
            feet,
            total + abs(value),
        )
        stood = np.where(is_down, feet[:, 2], stood)
    assert total > 0.1


def test_a_clock_sets_the_gait_and_no_command_asks_it_to_stand():
    for value, task, _ in reward_of("gait", 30):
        wave, is_down = np.sin(2 * np.pi * 2.5 * 0.02 * task.elapsed[0]), task.contact_time[0] > 0
        wanted = [wave < 0.2, wave > -0.2, wave > -0.2, wave < 0.2]
        assert value == {4: 1, 3: 0.5}.get((is_down == wanted).sum(), 0)
    for value, task, _ in reward_of("gait", 9, command={"x": 0, "y": 0, "yaw": 0}):
        assert value == (task.contact_time > 0).all()


def test_a_fall_ends_the_episode_with_its_reward():
    source = EnvSource("quadruped", {"reward": {"tracking": 0, "falling": -7}, "fall.height": 0.25})
    (envs := make_envs(source, 1)).reset([0])
    while not (step := envs.step(np.float32([[0, 1, -1.5] * 4]))).terminated:
        assert step.rewards == 0
    assert step.rewards == -7 and not step.truncated


@pytest.mark.parametrize(
    ("name", "feet", "groups"),
    [
        ("go1", "FR_calf FL_calf RR_calf RL_calf", [1, -1, -1, 1]),
        ("berkeley-humanoid", "ll_faa lr_faa", [-1, 1]),
    ],
)
def test_feet_are_found_and_paired(shared, name, feet, groups):
    file = EnvSource(str(shared / "robots" / name / "task.toml")).task_file
    assert [file.model.body(each).name for each in file.feet.bodies] == feet.split()
    assert file.feet.groups.tolist() == groups


def test_terms_and_rewards_of_your_own():
    Path("mine.py").write_text("def high(robot):\n    return robot.height\n")
    path = robot('"command" }', '"command" }, { term = "mine.py:high", scale = 2 }')
    env = distill.gymnasium_env(path, reward={"tracking": 0})
    assert env.reset(seed=0)[0][12] == pytest.approx(0.604)
    robot("[fall]", '[reward]\ntracking = 0\n"mine.py:high" = 3\n[fall]')
    (env := distill.gymnasium_env(path)).reset(seed=0)
    assert env.step(np.zeros(12))[1] == 3 * env.envs.task.sim.qpos[0, 2]


def test_shaping_changes_training_and_not_the_returns():
    assert {*ShapingSettings.__struct_fields__, "tracking"} == {
        *TERMS,
        "push",
        "command_seconds",
        "sensor_noise",
    }
    path, none = robot(*SHORT), {f"shaping.{name}": 0 for name in ShapingSettings.__struct_fields__}
    plain, shaped, by_file = (
        distill.train_teacher(path, steps=256, settings=QUICK | none | more)
        for more in ({}, {"shaping.pose": -9}, {"shaping.pose": -9, "env_kwargs.reward.pose": 0})
    )
    assert plain.metrics["return_mean"] == shaped.metrics["return_mean"] > 0
    assert (
        plain.metrics["loss_value"] == by_file.metrics["loss_value"] != shaped.metrics["loss_value"]
    )
    with pytest.raises(distill.InputError, match="unless the environment is a task file"):
        distill.train_teacher("Pendulum-v1", settings={"shaping.pose": -1})


@pytest.mark.slow
def test_a_teacher_is_pushed_in_training_and_not_in_its_evaluation():
    pushed, calm = (make_envs(EnvSource("quadruped").shaped({"push": x}), 2) for x in (1, 0))
    for envs in (pushed, calm):
        envs.reset([0, 1])
        envs.speeds = [abs(envs.step(np.zeros((2, 12))).reached[:, :2]).max() for _ in range(50)]
    assert pushed.speeds[:49] == calm.speeds[:49] and pushed.speeds[49] > 0.2 > calm.speeds[49]
    run = distill.train_teacher("quadruped", steps=256, settings=QUICK | {"shaping.push": 9})
    assert run.summary["return_mean"] == distill.evaluate(run, episodes=4).return_mean


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one():
    path = robot(
        *SHORT, *CASES["every option of a term"][0], xml=CASES["every option of a term"][1]
    )
    more = {"log.checkpoint_seconds": 0, "randomize.mass": 0.1, "rollout.steps": 27}
    options = {"steps": 432, "hidden": 8, "settings": QUICK | more}
    with pytest.raises(ZeroDivisionError):
        distill.train_teacher(path, out="broken", callback=crash_at(3), **options)
    assert_same_run(distill.resume("broken"), distill.train_teacher(path, **options))


def test_shaping_changes_the_command_more_often_than_the_task_file_does():
    envs = make_envs(EnvSource("quadruped").shaped({"command_seconds": 0.1}), 1)
    envs.reset([0])
    commands = []
    for _ in range(14):
        envs.step(np.zeros((1, 12), np.float32))
        commands.append(envs.task.command[0, 0])
    assert np.flatnonzero(np.diff(commands)).tolist() == [3, 8]

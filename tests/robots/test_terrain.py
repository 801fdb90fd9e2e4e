import pickle

import mujoco
import numpy as np
import pytest

import distill
from distill.envs.base import CROSSED, PROGRESS
from distill.envs.disturbance_kinds import SCENARIOS
from distill.envs.disturbances import Disturbances
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.evaluation.conditions import Condition
from distill.evaluation.coping import copes
from distill.evaluation.evaluator import Evaluator
from distill.names import names_of
from distill.robots.terrain import Shape, Terrain
from distill.robots.tiles import LIFT
from distill.settings.schema import RobustSettings, Settings
from distill.training.engine import open_engine
from tests.envs.robots import robot

CLOCK = '    { term = "clock"'
SCAN = CLOCK, '    { term = "height_scan" },\n' + CLOCK
SIZES = {"slope": 15, "rough": 0.1, "stairs_up": 0.08, "stairs_down": 0.08}
SIZES |= {"standing": 0.3, "reversing": 1}


def on(kind, env="quadruped", count=1, size=None):
    disturbances = Disturbances({kind: size or SIZES[kind]}, chances={kind: 1.0})
    envs = make_envs(EnvSource(str(env), disturbances=disturbances), count)
    envs.reset(range(count))
    return envs


def stand(envs, steps=1):
    return [envs.step(np.zeros((envs.count, 12), np.float32)) for _ in range(steps)]


def ray_height(model, data, x, y, top):
    """Of the first thing under that point that is no part of the robot."""
    model.geom_group[model.body_rootid[model.geom_bodyid] == model.body("trunk").id] = 5
    groups, point = np.array([1, 1, 1, 1, 1, 0], np.uint8), np.array([x, y, top])
    down, geom = np.array([0.0, 0, -1]), np.zeros(1, np.int32)
    return top - mujoco.mj_ray(model, data, point, down, groups, True, -1, geom)


def test_stairs_and_slopes_begin_at_the_landing_on_both_sides():
    rows = np.array([[Shape.STAIRS, 0.08, 0, 0], [Shape.SLOPE, -0.25, 0, 0]])
    x = np.array([0, 0.49, 0.51, 0.79, 0.81, -1.5])
    heights = Terrain.of(rows, landing=0.5).heights(np.tile(np.c_[x, x], (2, 1, 1)))
    np.testing.assert_allclose(heights[0], [0, 0, 0.08, 0.08, 0.16, 0.32])
    np.testing.assert_allclose(heights[1], [0, 0, -0.0025, -0.0725, -0.0775, -0.25])


@pytest.mark.parametrize("kind", ["slope", "rough", "stairs_up", "stairs_down"])
def test_the_boxes_in_mujoco_are_the_stated_ground_wherever_the_robot_goes(kind):
    envs, rng, seen = on(kind, count=4), np.random.default_rng(0), []
    task, data = envs.envs.task, mujoco.MjData(envs.envs.task.model)
    stand(envs)
    for distance in (0.5, 2, 30):
        task.qpos[:, :2] = rng.uniform(-distance, distance, (4, 2))
        task.qpos[:, 2] = LIFT + 0.5 + task.site.heights(task.terrain, task.qpos[:, None, :2])[:, 0]
        stand(envs)
        places = task.qpos[:, None, :2] + 0.7 * task.site.tiles.reach * rng.uniform(-1, 1, (30, 2))
        stated = LIFT + task.site.heights(task.terrain, places)
        for i in range(4):
            task.sim.get_data(i, data)
            mujoco.mj_forward(task.model, data)
            found = [ray_height(task.model, data, *each, data.qpos[2] + 1) for each in places[i]]
            np.testing.assert_allclose(found, stated[i], atol=1e-6)
        seen.append(stated)
    assert np.ptp(seen) > 0.07


def test_a_robot_is_carried_by_a_terrain_through_its_explicit_contact_pairs():
    pairs = "".join(f'<pair geom1="ground" geom2="foot{i}" friction="0.3 0.3"/>' for i in range(4))
    path = robot(
        xml=(
            'contype="1"',
            'contype="0"',
            "</worldbody>",
            f"</worldbody><contact>{pairs}</contact>",
        )
    )
    model = path.with_name("quadruped.xml")
    first, *rest = model.read_text().split('<geom class="foot"')
    named = (f'<geom name="foot{i}" class="foot"{text}' for i, text in enumerate(rest))
    model.write_text(first + "".join(named))
    envs = on("stairs_up", path)
    assert not any(step.terminated[0] for step in stand(envs, 40))
    task, data = envs.envs.task, mujoco.MjData(envs.envs.task.model)
    task.sim.get_data(0, data)
    mujoco.mj_forward(task.model, data)
    assert data.qpos[2] == pytest.approx(LIFT + task.file.start_height, abs=0.05)
    assert data.contact.friction[:, 0].tolist() == [0.3] * 4


def test_a_fall_is_judged_by_the_height_over_the_ground():
    envs = on("stairs_down")
    task = envs.envs.task
    stand(envs)
    heading = task.terrain.heading[0, 0]
    # The middle of the tenth step, which is 80 cm below the start.
    task.qpos[0, :2] = (task.site.tiles.landing + 2.85) * np.array(
        [np.cos(heading), np.sin(heading)]
    )
    task.qpos[0, 2] = LIFT - 0.8 + 0.5
    assert not stand(envs)[0].terminated[0]
    assert task.height[0] == pytest.approx(0.5, abs=0.03)
    task.qpos[0, 2] = LIFT - 0.8 + 0.1
    assert stand(envs)[0].terminated[0]


def test_steps_of_no_height_are_walked_like_the_floor():
    teacher, speeds = distill.load_policy("pretrained:quadruped"), []
    for size in (1e-6, 0.2):
        envs, rewards = on("stairs_up", count=4, size=size), []
        observations, state = envs.reset(range(4)), None
        for _ in range(100):
            actions, state = teacher.predict(observations, state)
            observations, reward, *_ = envs.step(actions)
            rewards.append(reward)
        speeds.append(np.mean(rewards[50:]))
    assert speeds[0] > 1.4 and speeds[1] < 1.1


def test_standing_is_a_command_of_zero_with_pushes():
    envs = on("standing", count=3)
    task, speeds = envs.envs.task, []
    for _ in range(110):
        stand(envs)
        assert not task.command.any()
        speeds.append(np.linalg.norm(task.qvel[:, :2], axis=1))
    assert (np.max(speeds, 0) > 0.15).all()


def test_reversing_gives_a_command_then_its_opposite_then_none():
    envs = on("reversing", count=3)
    commands = []
    for _ in range(3):
        stand(envs, 50)
        commands.append(envs.envs.task.command.copy())
        stand(envs, 50)
    assert (commands[0] * commands[1] < 0).all() and not commands[2].any()


def test_a_mixture_resumes_exactly_and_is_the_same_through_gymnasium():
    mixture = Disturbances(SIZES | {"push": 0.3}, chances=dict.fromkeys(SCENARIOS, 0.15))
    source = EnvSource("quadruped", {"episode_seconds": 0.2}, disturbances=mixture)
    batched, resumed = make_envs(source, 4), make_envs(source, 4)
    one_by_one = make_envs(source, 4, backend="serial")
    for envs in (batched, one_by_one):
        envs.reset(range(4))
        stand(envs, 15)
    assert resumed.restore(batched.snapshot())
    first, *others = ([s.reached for s in stand(e, 20)] for e in (batched, resumed, one_by_one))
    np.testing.assert_array_equal(first, others[0])
    np.testing.assert_allclose(first, others[1], atol=1e-5)


def test_a_mixture_measures_progress_only_on_made_ground():
    mixture = Disturbances(SIZES, chances={"standing": 0.3, "rough": 0.3})
    source = EnvSource("quadruped", disturbances=mixture, info_keys=(CROSSED,))
    envs = make_envs(source, 12)
    envs.reset(range(12))
    progress = stand(envs, 3)[-1].info[PROGRESS][:, 0]
    is_rough = envs.envs.task.terrain_rows[:, 0] == Shape.ROUGH
    assert 0 < is_rough.sum() < 12
    np.testing.assert_array_equal(progress != 0, is_rough)


def test_another_process_can_lay_a_terrain():
    file = pickle.loads(pickle.dumps(EnvSource("quadruped").task_file))
    assert file.terrain_model.nmocap == len(file.site.tiles.half_sizes)


def test_the_height_scan_has_isaac_labs_grid_and_sees_the_models_own_obstacles():
    box = '<geom type="box" pos="0.6 0.3 0" size="0.25 0.25 0.1" contype="1"/><body name="trunk"'
    envs = make_envs(EnvSource(str(robot(*SCAN, xml=('<body name="trunk"', box)))), 1)
    names = names_of(envs.observation_space)
    columns = [i for i, name in enumerate(names) if name.startswith("height_scan")]
    scan = envs.reset([0])[0, columns].reshape(11, 17)  # from the right and from behind
    expected = np.full((11, 17), envs.task.qpos[0, 2] - 0.5)
    expected[6:, 12:] -= 0.1  # from 0.1 m to the left, and from 0.4 m ahead
    np.testing.assert_allclose(scan, expected, atol=1e-6)


def test_the_height_scan_turns_with_the_robot_on_a_terrain():
    envs = on("stairs_up", robot(*SCAN))
    task, data = envs.envs.task, mujoco.MjData(envs.envs.task.model)
    stand(envs)
    task.qpos[0, :7] = 1, 0.5, LIFT + 1, np.sqrt(0.5), 0, 0, np.sqrt(0.5)  # facing along y
    task.qvel[:] = 0
    scan = stand(envs)[0].reached[0, 48 : 48 + 187].reshape(11, 17)
    task.sim.get_data(0, data)
    mujoco.mj_forward(task.model, data)
    x, y, z = data.qpos[:3]
    rays = [ray_height(task.model, data, x - left, y, z) for left in np.linspace(-0.4, 0.4, 9)]
    np.testing.assert_allclose(scan[1:-1, 8], z - np.array(rays) - 0.5, atol=1e-4)
    assert np.ptp(rays) > 0.15


def test_a_scan_in_centimetres_is_refused():
    path = robot(CLOCK, '{ term = "height_scan", size = [100, 60] },' + CLOCK)
    with pytest.raises(
        InputError, match=r"limit is 16,384\. Its size and resolution are in metres"
    ):
        make_envs(EnvSource(str(path)), 1)


def with_sensor(sensor):
    xml = "</worldbody>", f"</worldbody><sensor>{sensor}</sensor>"
    return robot(CLOCK, '{ term = "sensor", name = "gps" },' + CLOCK, xml=xml)


@pytest.mark.parametrize("floor", ['geom2="ground"', 'body2="world"'])
def test_a_contact_sensor_that_names_the_floor_feels_the_terrain(floor):
    path = with_sensor(f'<contact name="gps" subtree1="trunk" {floor} data="found"/>')
    assert stand(on("stairs_up", path), 30)[-1].reached[0, 48] == 4


def test_a_robot_that_stops_at_the_first_step_does_not_cope_whatever_its_return():
    teacher, played = distill.load_policy("pretrained:quadruped"), []
    source = EnvSource("quadruped", {"episode_seconds": 6})
    with open_engine(1) as engine, Evaluator(source, engine, Settings(), 4) as evaluator:
        for rise in (1e-6, 0.4):
            condition = Condition.of(RobustSettings(), "stairs_up", rise)
            played.append(evaluator.play_in(evaluator.player(teacher), condition))
    assert played[0].mean_progress > 0.85 and played[1].mean_progress < 0.3
    assert [copes(each, "stairs_up", each, lead=100) for each in played] == [True, False]


@pytest.mark.parametrize(
    "sensor",
    [
        '<framepos name="gps" objtype="body" objname="trunk"/>',
        '<distance name="gps" geom1="ground" body2="trunk" cutoff="2"/>',
    ],
)
def test_a_robot_that_measures_its_own_scene_gets_no_terrain(sensor):
    path = with_sensor(sensor)
    with pytest.raises(InputError, match="the sensor gps measures the model's own scene"):
        on("slope", path)

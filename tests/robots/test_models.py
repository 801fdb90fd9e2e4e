"""Models as makers ship them, which a task file completes; and the flaws that it names."""

import re
from pathlib import Path

import mujoco
import numpy as np
import pytest

import distill
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.robots.flaws import pd_ratios
from tests.envs.robots import BUNDLED, JOINTS, replace_in, robot

XML = BUNDLED.with_suffix(".xml").read_text()
FLOOR = re.search(r'<geom name="ground".*?/>', XML, re.DOTALL)[0]
ACTUATORS = XML[XML.index("<actuator>") : XML.index("</actuator>")] + "</actuator>"
GAINS = ("limit = 1.5", "kp = 35\nkd = 0.8")
STANDING_HEIGHT = 0.4 * np.cos(0.8) + 0.022  # two links of 0.2 m, and the foot's radius
TETRAHEDRON = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 1 4 3\n"


def task_of(path):
    (envs := make_envs(EnvSource(str(path)), 1)).reset([0])
    return envs.task


def walks(path):
    result = distill.evaluate("pretrained:quadruped", path, episodes=2)
    return result.return_mean > 680 and not result.early_ends


def test_a_bare_model_gets_a_free_joint_motors_and_ground(cli):
    bare = (FLOOR, "", ACTUATORS, "", "<freejoint/>", "", "0 0 0.302 1 0 0 0", "")
    path = robot(*GAINS, xml=bare)
    completed = cli("inspect", path, "--json").json["completed"]
    assert completed == ["added 12 motors", "added a free joint", "added flat ground"]
    assert task_of(path).height == pytest.approx(STANDING_HEIGHT, abs=1e-5) and walks(path)


@pytest.mark.parametrize("height", [0.1, 2])
def test_on_ground_stands_it_there_from_wherever_the_model_puts_it(height):
    xml = ("0 0 0.302 1 0 0 0", f"0 0 {height} 1 0 0 0")
    path = robot("[start]", "[start]\non_ground = true", xml=xml)
    assert task_of(path).height == pytest.approx(STANDING_HEIGHT, abs=1e-5)


def test_a_start_inside_the_ground_is_named(caplog):
    task_of(robot(xml=("0 0 0.302 1 0 0 0", "0 0 0.25 1 0 0 0")))
    assert f"starts {100 * (STANDING_HEIGHT - 0.25):.1f} cm inside the ground" in caplog.text


def test_drawn_meshes_and_textures_with_no_file_change_no_physics():
    assets = '<asset><mesh file="gone.stl"/><texture name="t" type="2d" file="gone.png"/>'
    drawn = '<freejoint/><geom type="mesh" mesh="gone" contype="0" conaffinity="0" mass="0"/>'
    whole = task_of(robot()).file.identity
    assert task_of(robot(xml=("<asset>", assets, "<freejoint/>", drawn))).file.identity == whole
    replace_in("quadruped.xml", 'mass="0"', 'mass="1"')
    with pytest.raises(distill.InputError, match=r"gone\.stl"):
        task_of("robot.toml")


def test_a_urdf_finds_its_meshes_by_their_package():
    for folder in ("dog/urdf", "dog/meshes"):
        Path(folder).mkdir(parents=True)
    Path("dog/meshes/foot.obj").write_text(TETRAHEDRON)
    inertia = '<inertia ixx=".1" iyy=".1" izz=".1" ixy="0" ixz="0" iyz="0"/>'
    inertial = f'<inertial><mass value="1"/>{inertia}</inertial>'
    mesh = '<geometry><mesh filename="package://dog_description/meshes/{}"/></geometry>'
    Path("dog/urdf/dog.urdf").write_text(
        f"""<robot name="dog"><link name="trunk">{inertial}<visual>{mesh.format("trunk.dae")}
        </visual></link><link name="leg">{inertial}<collision>{mesh.format("foot.obj")}</collision>
        </link><joint name="hip" type="revolute"><origin xyz="0 0 -0.3"/><parent link="trunk"/>
        <child link="leg"/><limit lower="-1" upper="1" effort="7" velocity="9"/></joint></robot>"""
    )
    Path("dog.toml").write_text(
        'model = "dog/urdf/dog.urdf"\ncontrol_hz = 50\nepisode_seconds = 1\n'
        'observation = [{ term = "gravity" }]\naction = { kp = 20, kd = 1 }'
    )
    task = task_of("dog.toml")
    assert task.file.joints.names == ["hip"] and task.file.joints.force_limits.tolist() == [[-7, 7]]
    assert task.height == pytest.approx(0.3, abs=1e-5) and task.model.body_mass.sum() == 2


WALLS = "".join(f'<geom type="box" size=".1 9 1" pos="{x} 0 0" contype="1"/>' for x in (-0.6, 0.6))
SLAB = '<geom name="slab" type="box" size="50 50 1" pos="0 0 -1" contype="1"/>'


@pytest.mark.slow
@pytest.mark.parametrize("scene", [FLOOR + WALLS, SLAB + WALLS], ids=["plane", "box"])
def test_without_obstacles_it_walks_where_walls_stood(scene):
    assert not walks(robot(xml=(FLOOR, scene)))
    assert walks(robot("control_hz", "obstacles = false\ncontrol_hz", xml=(FLOOR, scene)))


def test_explicit_pairs_follow_the_floor_that_replaces_a_box():
    pair = '<contact><pair geom1="slab" geom2="belly" friction="0.3 0.3"/></contact><keyframe>'
    xml = (FLOOR, SLAB, "<freejoint/>", '<freejoint/><geom name="belly" size=".01 .01"/>')
    path = robot("control_hz", "obstacles = false\ncontrol_hz", xml=(*xml, "<keyframe>", pair))
    model = task_of(path).model
    kinds = model.geom_type[[model.pair_geom1[0], model.pair_geom2[0]]]
    assert mujoco.mjtGeom.mjGEOM_PLANE in kinds and model.pair_friction[0, 0] == 0.3


def test_wheels_take_a_speed_from_their_gains_or_their_actuators(shared):
    folder = shared / "inputs/cases/wheels"
    xml, task = (folder / "robot.xml").read_text(), (folder / "task.toml").read_text()
    xml = xml.replace('<motor joint="leg', '<position kp="25" kv="0.5" joint="leg')
    Path("robot.xml").write_text(xml.replace("<motor", '<velocity kv="0.5"'))
    Path("own.toml").write_text(task.replace("kp =", "# kp =").replace("kd =", "# kd ="))
    for path in (folder / "task.toml", "own.toml"):
        result = distill.evaluate(f"{folder}/drive.py:policy", path, episodes=1)
        assert result.return_mean == pytest.approx(298.8, abs=0.05)


@pytest.mark.parametrize(
    "actuator",
    ['<motor name="extra" tendon="spine"/>', '<motor name="extra" site="jet" gear="0 0 1 0 0 0"/>'],
)
def test_an_actuator_that_is_on_no_joint_is_named_until_the_joints_are(actuator, caplog):
    tendon = f'<tendon><fixed name="spine"><joint joint="{JOINTS[0]}" coef="1"/></fixed></tendon>'
    xml = ("</actuator>", f"{actuator}</actuator>{tendon}")
    xml += ("<freejoint/>", '<freejoint/><site name="jet"/>')
    task_of(robot("limit = 1.5", f"joints = {JOINTS}", xml=xml))
    assert not caplog.records
    assert task_of(robot(xml=xml)).joint_names == JOINTS
    assert "does not drive the actuator extra" in caplog.text


def test_a_delayed_actuator_starts_by_holding_its_angle():
    task = task_of(robot("speed = 0.2", "", xml=('kv="0.8"', 'kv="0.8" delay="0.04" nsample="9"')))
    task.issued_actions = np.ones((1, 12))
    task.step(task.issued_actions)
    assert np.abs(task.joint_positions).max() < 0.02  # targets of 0 would throw the knees 0.3 rad


def test_a_foot_within_the_gap_is_in_the_air():
    xml = ('type="plane"', 'type="plane" gap="0.2"', "0 0 0.302 1", "0 0 0.35 1")
    path = robot("[fall]", "[reward]\ngait = 1\n[fall]", xml=xml)
    (envs := make_envs(EnvSource(str(path)), 1)).reset([0])
    envs.step(np.zeros((1, 12)))
    assert envs.task.air_time.all()
    for _ in range(20):
        envs.step(np.zeros((1, 12)))
    assert envs.task.contact_time.all()


@pytest.mark.parametrize(("kd", "is_stable"), [(1.9, True), (2.1, False)])
def test_a_pd_loop_is_called_unstable_where_it_does_grow(kd, is_stable, caplog):
    """A wheel of inertia 0.002 on a heavy base, at a timestep of 0.002."""
    Path("m.xml").write_text(
        """<mujoco><option gravity="0 0 0"/><worldbody><body><freejoint/><geom size="1"/><body>
        <joint name="j"/><inertial pos="0 0 0" mass="1" diaginertia=".002 .002 .002"/></body>
        </body></worldbody></mujoco>"""
    )
    Path("m.toml").write_text(
        'model = "m.xml"\ncontrol_hz = 50\nepisode_seconds = 1\n'
        f'observation = [{{ term = "gravity" }}]\naction = {{ kp = 0, kd = {kd} }}'
    )
    task = task_of("m.toml")
    task.issued_actions = np.ones((1, 1))
    task.step(task.issued_actions)
    assert pd_ratios(task.file) == pytest.approx(kd, 1e-3)
    assert (abs(task.joint_velocities[0, 0] - 1) < 1) == is_stable
    assert ("PD loop of j is unstable" in caplog.text) != is_stable

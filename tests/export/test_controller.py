"""A robot's whole controller, against a plain MuJoCo loop that shares no code with it."""

import json
import math
import subprocess
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import pytest
import torch
from scipy.spatial.transform import Rotation

import distill
from benchmarks.shipping.firmware import Firmware, raw_readings
from distill.envs.disturbance_kinds import KINDS
from distill.envs.source import EnvSource
from distill.envs.traits import traits_of
from distill.export.building.build import build
from distill.export.building.samples import Samples
from distill.export.controller import lowering
from distill.export.form import Form
from distill.export.program import compile_policy
from distill.export.replaced import Replaced
from distill.export.request import Request
from distill.policies.actions import actions_for
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import PolicySettings, SensorSettings
from tests.constructed import problem_of
from tests.envs.plain_robot import PlainRobot
from tests.envs.robots import JOINTS, robot
from tests.envs.test_robot import CASES, SHORT, STACKED
from tests.export.test_export import compile_and_run
from tests.helpers import QUICK

ROOT = Path(__file__).resolve().parents[2]
UNGATED = {"episodes": 2, "min_score": -math.inf}
SELF_TEST = '#include "dog.h"\nint main(void) { return dog_self_test(); }\n'


def random_policy(task, observe="", **settings):
    source, rng = EnvSource(str(task)), np.random.default_rng(0)
    traits = traits_of(source)
    policy = NetworkPolicy.untrained(
        traits.observation_space,
        actions_for(traits.action_space),
        source,
        PolicySettings(hidden=(8,), **settings),
        rng,
        SensorSettings(observe=observe),
    )
    weights = policy.network.flat_weights()
    weights[:] = torch.tensor(rng.normal(0, 0.25, len(weights)))
    return policy


def written(policy, file, **flags):
    """Without the closed loop."""
    problem, request = problem_of(policy), Request(Path(file), **flags)
    form = Form.of(request, policy, problem, Replaced.by(policy, None))
    Path(file).write_bytes(build(compile_policy(policy), Samples.synthetic(policy), form).content)
    return Path(file)


class OnnxFirmware:
    def __init__(self, file):
        self.session = onnxruntime.InferenceSession(file)
        self.shapes = {each.name: each.shape for each in self.session.get_inputs()}

    def reset(self):
        self.state = np.zeros(self.shapes["state_in"])

    def control(self, readings):
        given = readings | {"state_in": self.state}
        feed = {name: np.float32(given[name]).reshape(shape) for name, shape in self.shapes.items()}
        names = ["target_positions", "target_velocities", "state_out"]
        *targets, self.state = self.session.run(names, feed)
        return np.vstack(targets)


def assert_plain(path, policy, *controllers):
    plain = PlainRobot(path, 7)
    order = np.argsort(plain.actuators)
    joints = plain.model.actuator_trnid[np.sort(plain.actuators), 0]
    for episode in range(2):
        plain.reset()
        turn = Rotation.from_euler("xyz", [0.1, -0.2, 2.9 - 5 * episode])
        plain.data.qpos[2:7] = 0.4, *turn.as_quat(scalar_first=True)
        mujoco.mj_forward(plain.model, plain.data)
        plain.frames, state = [], None
        observation = plain.observe()
        for each in controllers:
            each.reset()
        for _ in range(20):
            readings = raw_readings(plain.model, plain.data, plain.command, joints)
            given = [each.control(readings) for each in controllers]
            action, state = policy.predict(observation, state)
            observation, *_ = plain.step(action)
            due = np.array([plain.target * ~plain.is_wheel, plain.target * plain.is_wheel])[
                :, order
            ]
            for targets in given:
                np.testing.assert_allclose(targets, due, 0, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if "implicit" not in name])
def test_c_and_onnx_give_the_plain_loops_targets(name):
    keys, xml = CASES[name]
    policy = random_policy(path := robot(*SHORT, *keys, xml=xml))
    onnx = OnnxFirmware(written(policy, "dog.onnx", controller=True))
    assert_plain(path, policy, Firmware(written(policy, "dog.h")), onnx)


@pytest.mark.slow
@pytest.mark.parametrize("full_input", [False, True])
def test_a_recurrent_student_of_some_frames_in_another_order(full_input):
    path = robot(*SHORT, *STACKED, "scale = 0.5", f"scale = 0.5\njoints = {JOINTS[7:1:-1]}")
    observe = "clock.cos,joint_positions.t-2,gravity.t.z,last_action[1:4]"
    policy = random_policy(path, observe, memory="lstm", history=1)
    firmware = Firmware(written(policy, "dog.h", full_input=full_input))
    assert_plain(path, policy, firmware, OnnxFirmware(written(policy, "dog.onnx", controller=True)))
    assert "linear_velocity" not in firmware.fields and firmware.joints == 6
    assert compile_and_run(SELF_TEST, "gcc", "-std=c99").returncode == 0
    assert compile_and_run(SELF_TEST, "g++", "-x", "c++", "-std=c++11").returncode == 0


@pytest.mark.slow
def test_any_quaternion_any_reading_and_a_long_walk():
    terms = '{ term = "euler_angles" }, { term = "clock", hz = 1.37 }, { term = "command" }'
    policy = random_policy(robot('{ term = "command" }', terms), "euler_angles,gravity,clock")
    onnx = OnnxFirmware(written(policy, "dog.onnx", controller=True))
    firmware, rng = Firmware(written(policy, "dog.h")), np.random.default_rng(0)
    rest = {"command": [0] * 3, "angular_velocity": [0] * 3}
    rest |= dict.fromkeys(("joint_positions", "joint_velocities"), [0] * 12)
    quaternions = [*rng.normal(size=(1500, 4)), [0, 0, 0, 1], [1, 1, 0, 0], [0, 0.05, 0, np.nan]]
    for each in (firmware, onnx):
        each.reset()
        for step, quaternion in enumerate(quaternions):
            turn = Rotation.from_quat(
                quaternion if step < 1502 else [1, 0, 0, 0], scalar_first=True
            )
            phase = 2 * np.pi * 1.37 * step / 50
            observation = np.zeros(policy.observation_space.shape)
            observation[policy.columns] = [
                *turn.as_euler("xyz"),
                *turn.inv().apply([0, 0, -1]),
                *(np.sin(phase), np.cos(phase)),
            ]
            due = np.tile([0, 0.8, -1.6], 4) + 0.5 * policy.predict(observation)[0]
            np.testing.assert_allclose(
                each.control(rest | {"quaternion": quaternion})[0], due, 0, 1e-5
            )
        for bad in (0, np.inf, 1e29):
            assert np.isfinite(each.control(rest | {"quaternion": [bad] * 4})).all()


MINE = "def noisy(robot):\n    return robot.height[:, None] + robot.rng.uniform(0, 1, 3)\n"


@pytest.mark.slow
def test_python_terms_scans_and_sensors_become_fields_whatever_their_names():
    Path("mine.py").write_text(MINE)
    terms = """{ term = "mine.py:noisy", name = "int */", scale = 3, elements = ["2", "0"] },
        { term = "height_scan", size = [0.2, 0.1], clip = 0.15 },
        { term = "sensor", name = "é", elements = ["x"] }, { term = "sensor", name = "ü" }"""
    gyros = "".join(f'<framelinvel name="{n}" objtype="body" objname="trunk"/>' for n in "éü")
    xml = ("<keyframe>", f"<sensor>{gyros}</sensor><keyframe>", "front_left_hip", "*/ $x")
    policy = random_policy(robot(*SHORT, '{ term = "command" }', terms, xml=xml))
    sensors = distill.export_policy(policy, "dog.h", "robot.toml", **UNGATED)["controller"][
        "sensors"
    ]
    assert list(sensors.items())[-4:] == [
        ("term_int", 3),
        ("height_scan", 6),
        ("sensor", 3),
        ("sensor_6", 3),
    ]
    assert compile_and_run(SELF_TEST, "gcc", "-std=c99").returncode == 0
    assert "2 rows from y = -0.05 to 0.05" in Path("dog.h").read_text()


@pytest.mark.slow
def test_the_example_walks_and_the_header_says_what_its_network_takes(cli):
    flags = "--episodes", 4, "--target", "cortex-m4f", "--json"
    finished = cli("export", "pretrained:quadruped", "--out", "dog.h", *flags)
    result, header = finished.json, Path("dog.h").read_text()
    controller = result["controller"]
    assert controller["joints"] == JOINTS and controller["max_error"] < 1e-5
    assert 0 < controller["target"]["instructions"] - result["target"]["instructions"] < 1200
    assert "dog_control: from quaternion" in finished.err and result["score"] > 0.99
    rows = [
        line.split()[1:] for line in header.splitlines() if "joint_positions.front_left_k" in line
    ]
    assert rows == [["14", "-1.6", "1", "none", "joint_positions.front_left_knee"]]
    folder = Path(mujoco.__path__[0])
    library = [*folder.glob("libmujoco.so.*"), f"-Wl,-rpath,{folder}", f"-I{folder}/include"]
    subprocess.run(["cc", "-I.", ROOT / "examples/quadruped_loop.c", *library], check=True)
    said = subprocess.check_output(["./a.out", ROOT / "distill/robots/quadruped.xml"], text=True)
    assert float(said.split()[-2]) == pytest.approx(5, abs=0.7)
    checked = """#include "dog.h"
        int main(void) {
            static dog_sensors s;
            const int unset = dog_check_sensors(&s);
            s.quaternion[0] = 1;
            const int good = dog_check_sensors(&s);
            s.command[1] = s.joint_positions[11] = 2e30f;
            return 100 * good + 10 * unset + dog_check_sensors(&s);
        }"""
    assert compile_and_run(checked, "gcc", "-std=c99").returncode == 12
    for fault in (("-2.0f * gain", "2.0f * gain"), ("] += 1.0f", "] += 2.0f")):
        assert fault[0] in header
        Path("dog.h").write_text(header.replace(*fault))
        assert compile_and_run(SELF_TEST, "gcc", "-std=c99").returncode > 0


@pytest.mark.slow
def test_with_integers_only_the_network_is_rounded():
    options = {"env": robot(*SHORT), "integer": True, "target": "cortex-m0plus", **UNGATED}
    result = distill.export_policy("pretrained:quadruped", "dog.h", **options)
    assert result["controller"]["max_error"] < 1e-3 and result["target"]["library_functions"] == []
    fast = "-O3", "-ffast-math", "-march=native"
    assert compile_and_run(SELF_TEST, "gcc", "-std=c99", *fast).returncode == 0


@pytest.mark.slow
def test_a_student_of_several_cases_is_told_its_case_and_plays_under_disturbances():
    light, heavy = robot(*SHORT), Path("heavy.toml")
    heavy.write_text(light.read_text().replace("speed = 0.2", "speed = 0.1"))
    cases = [
        {"name": each.stem, "teacher": "pretrained:quadruped", "env": str(each)}
        for each in (light, heavy)
    ]
    settings = QUICK | {"student.case_input": True, "teachers": cases}
    run = distill.train_student(steps=256, robust=False, settings=settings)
    sizes = {"robust.push": 0.2, "robust.delay": 1, "robust.sensor_noise": 1}
    sizes = {f"robust.{kind}": 0 for kind in KINDS} | sizes | {"robust.stairs_up": 0.02}
    result = distill.export_policy(
        run, "dog.onnx", controller=True, robust=True, settings=sizes, **UNGATED
    )
    assert result["input_names"][-2:] == ["which_case", "state_in"] and result["batch"] == 1
    metadata = onnxruntime.InferenceSession("dog.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["distill.kp"]) == [35] * 12
    with pytest.raises(distill.InputError, match="whole controller"):
        distill.load_policy("dog.onnx")
    heavy.write_text(heavy.read_text().replace("scale = 0.5", "scale = 0.4"))
    result = distill.export_policy(run, "dog.h", [light, heavy], **UNGATED)
    assert result["controller"] is None and "cases differ" in result["form_note"]


@pytest.mark.slow
def test_a_controller_that_differs_from_the_simulator_is_not_written(monkeypatch):
    monkeypatch.setattr(lowering, "_scaled", lambda values: [])
    for flags in ({"out": "dog.h"}, {"out": "dog.onnx", "controller": True}):
        with pytest.raises(distill.RunError, match="disagrees with the simulator"):
            distill.export_policy("pretrained:quadruped", **flags, **UNGATED)
        assert not Path(flags["out"]).exists()


@pytest.mark.parametrize(
    ("words", "refusal"),
    [
        ("Pendulum-v1 --out p.onnx", "no robot's task file"),
        ("quadruped --out p.pt", "C or ONNX"),
        ("quadruped --out p.onnx --full-input", "takes sensors"),
    ],
)
def test_refusals(cli, words, refusal):
    cli("export", *f"pretrained:{words}".split(), "--controller").refused(refusal)

"""ONNX files in an old runtime and in float16, and a header on an Arduino."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime

import distill
from benchmarks.common import SEEDS, header, job, row
from benchmarks.peers import own_python, peer
from benchmarks.robots import TASKS, TEACHERS
from benchmarks.shipping import avr
from benchmarks.shipping.robots import student_of
from distill.envs.make import make_envs
from distill.envs.source import EnvSource

SKETCH = Path(__file__).resolve().parents[2] / "examples/pendulum/pendulum.ino"
_STEPS = 200


def steps_of(file, env):
    """What today's ONNX Runtime is fed in one episode, and the first output that it gives."""
    session, feeds, outputs = onnxruntime.InferenceSession(file), [], []
    sizes = {each.name: each.shape[1] for each in session.get_inputs()}
    state = np.zeros((1, sizes.get("state_in", 0)))
    with make_envs(EnvSource(str(env)), 1) as envs:
        observations, task = envs.reset([0]), envs.task
        for _ in range(_STEPS):
            given = dict.fromkeys(sizes, observations) | {"state_in": state}
            if "quaternion" in sizes:
                joints = task.file.joints
                order = np.argsort(joints.actuators)
                given |= {name: getattr(task, name) for name in sizes if hasattr(task, name)}
                given["joint_positions"] = task.qpos[:, joints.qpos[order]]
                given["joint_velocities"] = task.qvel[:, joints.dofs[order]]
            feed = {name: np.float32(given[name]) for name in sizes}
            first, *others = session.run(None, feed)
            state = others[-1] if others else state
            feeds.append({name: each.tolist() for name, each in feed.items()})
            outputs.append(first.ravel())
            action = state[:, : first.shape[1]] if "quaternion" in sizes else first
            observations = envs.step(action).observations
    return feeds, np.array(outputs, float)


def runtimes():
    old = shutil.which("python3.9")
    if old is None:
        print("ONNX Runtime 1.11 needs python3.9 on the PATH.")
        return
    go2, lstm = student_of("go2"), (TEACHERS["unitree-g1"], TASKS["unitree-g1"])
    files = {
        "CartPole": ("pretrained:CartPole-v1", "CartPole-v1"),
        "Ant": ("pretrained:Ant-v5", "Ant-v5"),
        "Ant, `--int8`": ("pretrained:Ant-v5", "Ant-v5", "--int8"),
        "Go2's student": go2,
        "Go2's student, `--controller`": (*go2, "--controller"),
        "Unitree G1's LSTM": lstm,
        "Unitree G1's LSTM, `--controller`": (*lstm, "--controller"),
    }
    header("File", "Opset", "Largest output", "Largest error: ONNX Runtime 1.11", "In float16")
    with (
        peer(own_python("onnxruntime-1.11", old), "run_onnx.py") as in_old_runtime,
        peer(own_python("float16"), "run_onnx.py", "float16") as in_float16,
    ):
        for name, (policy, env, *flags) in files.items():
            flags = "--env", env, "--no-robust", "--episodes", 10, "--min-score", 0, *flags
            opset = job("export", policy, "--out", "file.onnx", *flags).summary["opset"]
            feeds, due = steps_of("file.onnx", env)
            peers = [in_old_runtime] if "--int8" in flags else [in_old_runtime, in_float16]
            errors = [
                np.abs(ask(file="file.onnx", feeds=feeds)["outputs"] - due).max() for ask in peers
            ]
            row(name, opset, f"{np.abs(due).max():.3g}", *[*(f"{e:.1e}" for e in errors), ""][:2])


def arduino():
    if not avr.IS_INSTALLED:
        print(avr.__doc__)
        return
    run = distill.train_student("pretrained:Pendulum-v1", hidden="32,32", seed=SEEDS[0])
    scales = {"integer.observation_scale": "0.0001,0.0001,0.001", "integer.action_scale": 0.001}
    result = distill.export_policy(run, "pendulum.h", integer=True, settings=scales)
    elf, flash, ram = avr.build(SKETCH.read_text(), "uno")
    header(
        "Parameters", "Score", "The whole sketch: flash", "Static RAM", "An Uno in simavr prints"
    )
    row(
        f"{result['parameters']:,}",
        f"{result['score']:.3f}",
        f"{flash:,}",
        ram,
        avr.first_line(elf, "uno"),
    )

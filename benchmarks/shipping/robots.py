"""Published robots, driven by exported files in plain MuJoCo."""

from pathlib import Path

import mujoco
import numpy as np

import distill
from benchmarks.check.robots import ROBOTS, lay_out
from benchmarks.common import SEEDS, SHARED, header, job, row
from benchmarks.robots import TASKS, TEACHERS
from benchmarks.shipping.episodes import plain_return
from benchmarks.shipping.firmware import Firmware, raw_readings, with_only_the_pd_law
from benchmarks.shipping.makers import RlSar, Unitree, makers_program, network_in
from distill.envs.make import make_envs
from distill.envs.source import EnvSource

EPISODES, FIRST_SEED = 20, 10_000
_CALM = "--no-robust", "--episodes", EPISODES, "--set", f"eval.seed={FIRST_SEED}"
_NEWEST = (
    "angular_velocity.t,gravity.t,command.t,joint_positions.t,joint_velocities.t,last_action.t"
)
# These two teachers are no chain of layers, and so only their students export.
_DISTILLED = ("go2-himloco", "tron1")


def student_of(name, *flags):
    """A calm student's run, which is trained once."""
    teacher, task = lay_out(name)
    run = Path("runs", name)
    if not run.exists():
        flags = "--no-robust", "--seed", SEEDS[0], "--out", run, *flags
        job("student", "--teacher", teacher, "--env", task, *flags)
    return run, task


def exported(policy, task, file, *flags):
    result = job("export", policy, "--env", task, "--out", file, *_CALM, *flags).summary
    return result, range(FIRST_SEED, FIRST_SEED + result["episodes"])


def in_place():
    header(
        "Student of",
        "File",
        "Parameters",
        "The return that `export` reports",
        "In its maker's loop",
    )
    cases = (
        ("go2", RlSar, "go2.pt", ()),
        ("go2", RlSar, "go2.onnx", ()),
        ("g1", Unitree, "g1.onnx", ("--observe", _NEWEST, "--hidden", "32,32")),
    )
    for name, maker, file, flags in cases:
        run, task = student_of(name, *flags)
        result, seeds = exported(run, task, file, "--full-input")
        model = mujoco.MjModel.from_xml_path(str(SHARED / ROBOTS[name].model))
        network, robot, returns = network_in(Path(file)), EnvSource(str(task)).task_file, []
        for seed in seeds:
            program = makers_program(maker(SHARED / ROBOTS[name].policy), network, model)
            returns.append(plain_return(robot, model, program, seed))
        reported, plain = result["return_mean"], np.mean(returns)
        row(name, file, f"{result['parameters']:,}", f"{reported:.1f}", f"{plain:.1f}")


def largest_error(firmware, policy, task, seed):
    """Over one episode: against the targets that the simulator makes of the policy's action."""
    with make_envs(EnvSource(str(task)), 1) as envs:
        observations, robot, state, errors = envs.reset([seed]), envs.task, None, []
        file, data = robot.file, mujoco.MjData(robot.model)
        order, control = np.argsort(file.joints.actuators), file.joint_control
        firmware.reset()
        for _ in range(envs.time_limit):
            for name in ("qpos", "qvel", "sensordata"):
                getattr(data, name)[:] = robot.sim.bind(name)[0]
            readings = raw_readings(robot.model, data, robot.command[0], file.joints.ids[order])
            action, state = policy.predict(observations[0], state)
            due = control.targets(control.limited(action)).clip(*file.joints.target_limits.T)[order]
            errors.append(np.abs(firmware.control(readings).sum(0) - due).max())
            step = envs.step(firmware.last_action[None])
            observations = step.observations
            if step.terminated[0]:
                break
    return max(errors)


def controllers():
    header(
        "Robot",
        "Largest error in a target",
        "The return that `export` reports",
        "With the PD law alone",
    )
    for name in (*ROBOTS, *TEACHERS):
        policy, task = (TEACHERS[name], TASKS[name]) if name in TEACHERS else lay_out(name)
        if name in _DISTILLED:
            policy, _ = student_of(name)
        file = Path(f"robot_{name.replace('-', '_')}.h")
        result, seeds = exported(policy, task, file)
        firmware, robot = Firmware(file), EnvSource(str(task)).task_file
        loaded = distill.load_policy(policy, task)
        error = max(largest_error(firmware, loaded, task, seed) for seed in seeds[:4])
        returns = [plain_return(robot, *with_only_the_pd_law(firmware, robot), s) for s in seeds]
        row(name, f"{error:.1e}", f"{result['return_mean']:.1f}", f"{np.mean(returns):.1f}")


def controller_cost():
    header(
        "Student of",
        "Form",
        "Instructions: the network",
        "The controller adds",
        "Bytes of flash that it adds",
    )
    for name in ("go2", "go2-himloco"):
        for form, flags in {"float": (), "--integer": ("--integer",)}.items():
            result, _ = exported(*student_of(name), "cost.h", "--target", "cortex-m4f", *flags)
            network, whole = result["target"], result["controller"]["target"]
            added = (f"{whole[key] - network[key]:,}" for key in ("instructions", "flash_bytes"))
            row(name, form, f"{network['instructions']:,}", *added)
    print(f"\nCompiled by {network['compiler']}.")

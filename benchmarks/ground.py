"""Robots' default students: on stairs in plain MuJoCo, standing, without a sensor, and blind."""

from pathlib import Path

import mujoco
import numpy as np

import distill
from benchmarks.check.robots import lay_out
from benchmarks.common import SEEDS, grid, header, job, jobs, row, selected, sets, warm_kernels
from benchmarks.robots import TASKS, TEACHERS
from benchmarks.robust import only

SEEING = Path(__file__).resolve().parents[1] / "examples/seeing_quadruped.toml"
WALKS, FIRST_EDGE = 8, 1.0  # the obstacles begin this many metres ahead


def stairs(rise):
    """Each box is its middle and half-sizes. They are as wide as a robot can stray."""
    return lambda rng: [
        ((FIRST_EDGE + 0.3 * i + 0.15, 0, 0), (0.15, 8, rise * (i + 1))) for i in range(30)
    ]


def blocks(rng):
    """Every square is raised, and they are smaller than those that the student trains on."""
    return [
        ((FIRST_EDGE + 0.4 * i + 0.2, 0.4 * j, 0), (0.2, 0.2, rng.uniform(0.001, 0.1)))
        for i in range(18)
        for j in range(-7, 8)
    ]


COURSES = {
    "Flat": lambda rng: [],
    "Stairs, 5 cm": stairs(0.05),
    "Stairs, 8 cm": stairs(0.08),
    "Blocks up to 10 cm": blocks,
}


def go2_walks(policy, scene, boxes, speed):
    """Metres ahead after 10 s, or at its fall, in a loop that shares no code with distill's."""
    spec = mujoco.MjSpec.from_file(str(scene))
    for middle, size in boxes:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=middle, size=size)
    model = spec.compile()
    data, joints = mujoco.MjData(model), model.actuator_trnid[:, 0]
    angles, rates = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
    default, scale = np.tile([0, 0.8, -1.5], 4), np.tile([0.125, 0.25, 0.25], 4)
    data.qpos[2], data.qpos[angles], action = 0.35, default, np.zeros(12)
    for _ in range(500):
        rotation = np.zeros(9)
        mujoco.mju_quat2Mat(rotation, data.qpos[3:7])
        if rotation[8] < 0.5:
            return data.qpos[0], True
        readings = 0.25 * data.qvel[3:6], -rotation[6:], (speed, 0, 0), data.qpos[angles] - default
        observation = np.concatenate([*readings, 0.05 * data.qvel[rates], action])
        action = policy.predict(observation.astype(np.float32))[0]
        for _ in range(round(0.02 / model.opt.timestep)):
            torque = 20 * (default + scale * action - data.qpos[angles]) - 0.5 * data.qvel[rates]
            data.ctrl[:] = torque.clip(-23.5, 23.5)
            mujoco.mj_step(model, data)
    return data.qpos[0], False


def distances(name, task):
    policy, cells = distill.load_policy(name, env=task), []
    for course in COURSES.values():
        walks = [
            go2_walks(policy, task.with_name("scene.xml"), course(np.random.default_rng(i)), speed)
            for i, speed in enumerate(np.linspace(0.5, 0.8, WALKS))
        ]
        metres, falls = np.sum(walks, 0)
        cells.append(f"{metres / WALKS:.2f}" + (f" ({falls:.0f} fell)" if falls else ""))
    return cells


SCORES = "Parameters", "Lowest score"


def scores(summary):
    return f"{summary['parameters']:,}", f"{summary['score']:.3f}, {summary['worst_condition']}"


def print_conditions(summary):
    print("\n" + "; ".join(f"{c['description']}: {c['score']:.3f}" for c in summary["conditions"]))


def go2():
    teacher, task = lay_out("go2")
    header("Policy", *SCORES, "Seconds, whole process", *COURSES)
    row("teacher", "", "", "", *distances(teacher, task))
    runs = []
    for seed in SEEDS:
        process = job("student", "--teacher", teacher, "--env", task, "--seed", seed)
        runs.append(process.summary)
        walked = distances(runs[-1]["run"], task)
        row(f"seed {seed}", *scores(runs[-1]), f"{process.seconds:.0f}", *walked)
    for run in runs:
        print_conditions(run)


def t1():
    teacher, task = lay_out("t1")
    (runs,) = grid({"t1": ["student", "--teacher", teacher, "--env", task]}).values()
    flags = "--robust", "--episodes", 100, "--seed", 10_000, *only(standing=0.4)
    pushed = jobs([["evaluate", each["run"], *flags] for each in runs])
    header("Seed", *SCORES, "Falls in 100, pushed at 0.4 m/s while standing", "The teacher's")
    for seed, run, played in zip(SEEDS, runs, pushed, strict=True):
        standing = played["conditions"][1]
        row(seed, *scores(run), standing["early_ends"], standing["teacher_early_ends"])
    print_conditions(runs[0])


def without():
    go1 = ["student", "--teacher", TEACHERS["go1"], "--env", TASKS["go1"], "--seed", SEEDS[0]]
    larger = ["--hidden", "96,80,64", *sets("policy.history=2")]
    variants = {"defaults": [], " ".join(larger): larger}
    runs = jobs([[*go1, "--without", "local_linvel", *flags] for flags in variants.values()])
    header("Go1 without its linear velocity", *SCORES)
    for name, run in zip(variants, runs, strict=True):
        row(name, *scores(run))
    for run in runs:
        print_conditions(run)


def blind():
    seeing = job("train-teacher", "--env", SEEING, "--seed", SEEDS[0])
    flags = "--without", "height_scan", *sets("policy.history=4"), "--seed", SEEDS[0]
    student = job("student", "--teacher", seeing.summary["run"], *flags)
    print(f"The teacher took {seeing.seconds:.0f} s, and the student {student.seconds:.0f} s.\n")
    header("The blind student", *SCORES)
    row("", *scores(student.summary))
    print_conditions(student.summary)
    policies = {"pretrained": "pretrained:quadruped"}
    policies |= {"seeing": seeing.summary["run"], "blind": student.summary["run"]}
    rises = 0.04, 0.06, 0.08, 0.1
    print()
    header("Return (falls in 50), up stairs of", *(f"{100 * rise:g} cm" for rise in rises))
    for name, policy in policies.items():
        commands = (("evaluate", policy, "--robust", *only(stairs_up=rise)) for rise in rises)
        rows = [job(*each, "--episodes", 50).summary["conditions"][1] for each in commands]
        row(name, *(f"{each['return_mean']:.0f} ({each['early_ends']})" for each in rows))


def main():
    warm_kernels()
    for table in (go2, t1, without, blind):
        if selected(table.__name__):
            table()
            print()

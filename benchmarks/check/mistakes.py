"""Single mistakes that people make in a task file. Each function spoils its parsed table."""

from functools import partial

import numpy as np

# The SDK's index of each joint of Unitree's G1 policy, which has Isaac Lab's order.
G1 = [0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 22, 4, 10, 16, 23, 5, 11, 17, 24, 18, 25, 19, 26]
G1 += [20, 27, 21, 28]
G1_SDK = np.argsort(G1).tolist()
OTHER_SIDE = [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8]
BY_DEPTH = [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]
LEGS_IN_TURN = [0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11]
WHEEL_WITH_ITS_LEG = [0, 1, 2, 12, 3, 4, 5, 13, 6, 7, 8, 14, 9, 10, 11, 15]
LISTS = ("action.joints", "start.angles", "action.scale", "action.kp", "action.kd")


def reorder(order, *keys):
    def spoil(task):
        for key in keys:
            section, name = key.split(".")
            if isinstance(task[section].get(name), list):
                task[section][name] = [task[section][name][i] for i in order]

    return spoil


def put(key, value):
    """A value of None leaves the key out."""

    def spoil(task):
        section, _, name = key.rpartition(".")
        table = task.setdefault(section, {}) if section else task
        table[name] = value
        if value is None:
            del table[name]

    return spoil


def _term(task, name):
    return next(each for each in task["observation"] if each["term"] == name)


def term(name, **values):
    return lambda task: _term(task, name).update(values)


def _move(name, place, task):
    task["observation"].remove(moved := _term(task, name))
    task["observation"].insert(place, moved)


def move(name, place):
    return partial(_move, name, place)


def oldest_first(task):
    for each in task["observation"]:
        each["history"] = 6


def keyframe(task):
    del task["start"]["angles"]
    task["start"]["keyframe"] = "home"


def no_armature(task):
    task["action"]["armature"] = 0


# Robot, kind, the mistake in words, and the function that makes it.
MISTAKES = [
    ("go2", "joints", "left legs first", reorder(OTHER_SIDE, *LISTS)),
    ("go2-himloco", "joints", "the SDK's order, names alone", reorder(OTHER_SIDE, "action.joints")),
    ("g1", "joints", "the SDK's order", reorder(G1_SDK, *LISTS)),
    ("g1-mjlab", "joints", "Isaac Lab's order", reorder(G1, *LISTS)),
    ("t1", "joints", "Isaac Lab's order", reorder(LEGS_IN_TURN, *LISTS)),
    ("m20", "joints", "each wheel with its leg", reorder(WHEEL_WITH_ITS_LEG, *LISTS)),
    ("lite3", "joints", "Isaac Lab's order", reorder(BY_DEPTH, *LISTS)),
    ("tron1", "joints", "right leg first", reorder([3, 4, 5, 0, 1, 2], *LISTS)),
    ("g1", "gains", "in the SDK's order", reorder(G1_SDK, "action.kp", "action.kd")),
    ("g1-mjlab", "gains", "in Isaac Lab's order", reorder(G1, "action.kp", "action.kd")),
    ("t1", "gains", "in Isaac Lab's order", reorder(LEGS_IN_TURN, "action.kp", "action.kd")),
    ("m20", "gains", "in the SDK's order", reorder(WHEEL_WITH_ITS_LEG, "action.kp", "action.kd")),
    ("go2", "terms", "command first", move("command", 0)),
    ("go2-himloco", "terms", "command third", move("command", 2)),
    ("g1", "terms", "velocities before positions", move("joint_velocities", 3)),
    ("t1", "terms", "angular velocity first", move("angular_velocity", 0)),
    ("t1", "terms", "clock last", move("clock", 6)),
    ("lite3", "terms", "command last", move("command", 5)),
    ("go2-himloco", "history", "oldest first", oldest_first),
    ("go2-himloco", "history", "term by term", put("history.whole_frames", False)),
    ("g1", "history", "whole frames", put("history.whole_frames", True)),
    ("g1", "history", "newest first", put("history.newest_first", True)),
    ("tron1", "history", "term by term", put("history.whole_frames", False)),
    ("go2", "scales", "command × (2, 2, 0.25)", term("command", scale=[2, 2, 0.25])),
    ("go2-himloco", "scales", "command unscaled", term("command", scale=1)),
    ("m20", "scales", "command × (2, 2, 0.25)", term("command", scale=[2, 2, 0.25])),
    ("tron1", "scales", "command unscaled", term("command", scale=1)),
    ("go2", "scales", "joint velocities unscaled", term("joint_velocities", scale=1)),
    ("g1", "scales", "angular velocity unscaled", term("angular_velocity", scale=1)),
    ("g1-mjlab", "scales", "joint velocities × 0.05", term("joint_velocities", scale=0.05)),
    ("t1", "scales", "angular velocity × 0.25", term("angular_velocity", scale=0.25)),
    ("t1", "scales", "actions × 0.25", put("action.scale", 0.25)),
    ("tron1", "scales", "actions × 0.5", put("action.scale", 0.5)),
    ("lite3", "scales", "actions unscaled", put("action.scale", None)),
    ("go2", "pose", "the model's keyframe", keyframe),
    ("g1", "pose", "in the SDK's order", reorder(G1_SDK, "start.angles")),
    ("go2-himloco", "pose", "in the SDK's order", reorder(OTHER_SIDE, "start.angles")),
    ("m20", "pose", "in the SDK's order", reorder(WHEEL_WITH_ITS_LEG, "start.angles")),
    ("t1", "pose", "left out", put("start.angles", None)),
    (
        "go2",
        "rate",
        "200 Hz, the PD loop's",
        lambda task: task.update(control_hz=200, timestep=0.001),
    ),
    ("g1-mjlab", "rate", "25 Hz", put("control_hz", 25)),
    ("t1", "rate", "100 Hz", put("control_hz", 100)),
    ("tron1", "rate", "100 Hz", put("control_hz", 100)),
    ("t1", "clip", "no limit on actions", put("action.limit", None)),
    ("go2", "clip", "actions limited to ±1", put("action.limit", 1)),
    ("g1", "armature", "none", no_armature),
    ("g1-mjlab", "armature", "none", no_armature),
    ("tron1", "armature", "none", no_armature),
]

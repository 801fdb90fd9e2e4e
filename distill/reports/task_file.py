"""What `distill inspect` says of a task file."""

import math
from itertools import compress

from msgspec import to_builtins

from distill.arrays import Tree
from distill.envs.mujoco.robot import RobotTask


def describe_task(task: RobotTask) -> Tree:
    """Of a task that is set up. A bound that is absent is None."""
    file, observation, control = task.file, task.controller.observation, task.controller.joints
    joints, keys = file.joints, file.keys
    return {
        "format": "task file",
        "files": [str(file.path), str(file.loaded.path)],
        "completed": file.loaded.completions,
        "control_hz": keys.control_hz,
        "timestep": task.model.opt.timestep,
        "physics_steps": file.substeps,
        "episode_steps": task.time_limit,
        "base": task.model.body(file.base_body).name,
        "feet": [task.model.body(body).name for body in file.feet.bodies],
        "command": to_builtins(keys.command),
        "fall": to_builtins(keys.fall),
        "reward": file.rewards,
        "observation": [
            {
                "name": name,
                "scale": observation.scale[column].item(),
                "clip": _bound(observation.clip[column]),
                "noise": observation.noise[column].item(),
            }
            for name, column in zip(observation.names, observation.layout.columns, strict=True)
        ],
        "joints": [
            {
                "name": name,
                "default_angle": control.default_angles[i].item(),
                "scale": control.scale[i].item(),
                "limit": _bound(max(-control.lower[i], control.upper[i])),
                "kp": control.kp[i].item(),
                "kd": control.kd[i].item(),
                "max_torque": _bound(abs(joints.force_limits[i]).max()),
            }
            for i, name in enumerate(joints.names)
        ],
        "velocity_joints": list(compress(joints.names, control.takes_velocity)),
        "gains_from": "the model's actuators" if keys.action.kp is None else "the task file",
    }


def _bound(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None

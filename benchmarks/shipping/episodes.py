"""A task file's episodes in plain MuJoCo, around any program that drives the motors."""

import mujoco
import numpy as np


def in_base(data, vector):
    inverse, result = np.zeros(4), np.zeros(3)
    mujoco.mju_negQuat(inverse, data.qpos[3:7])
    mujoco.mju_rotVecQuat(result, np.array(vector, float), inverse)
    return result


def plain_return(file, model, step, seed):
    """From that seed's start and commands. `step(data, command)` runs one control step."""
    keys, data, rng, total = file.keys, mujoco.MjData(model), np.random.default_rng(seed), 0.0
    data.qpos[:], data.qvel[:6] = file.qpos, rng.uniform(-keys.start.speed, keys.start.speed, 6)
    mujoco.mj_forward(model, data)
    for number in range(round(keys.episode_seconds * keys.control_hz)):
        if number % round((keys.command.seconds or 1e6) * keys.control_hz) == 0:
            command = rng.uniform(*file.commands)
            if keys.command.standing and rng.random() < keys.command.standing:
                command = np.zeros(3)
        step(data, command)
        planar, yaw = in_base(data, data.qvel[:3])[:2] - command[:2], data.qvel[5] - command[2]
        total += np.exp(-planar @ planar / 0.25) + 0.5 * np.exp(-(yaw**2) / 0.25)
        if in_base(data, [0, 0, 1])[2] < 0.5:
            break
    return total

"""The state in which a robot's episodes start."""

from typing import Any

import mujoco
import numpy as np

from distill.arrays import Array
from distill.errors import InputError
from distill.robots.ground import put_on_ground
from distill.robots.joints import Joints, are_servos
from distill.robots.schema import Start, each, unknown

_BEYOND_RANGE = 0.2  # radians; published default angles may lie a little past a limit


def start_state(
    model: Any, start: Start, joints: Joints, base: int, on_ground: bool
) -> dict[str, Array]:
    """Fields of MjData, by name."""
    data = mujoco.MjData(model)
    if start.keyframe is not None and start.angles is not None:
        raise InputError("start.keyframe and start.angles each give the start pose. Keep one.")
    if start.keyframe is not None:
        if start.keyframe not in keyframes(model):
            raise unknown("start.keyframe", "keyframe", start.keyframe, keyframes(model))
        mujoco.mj_resetDataKeyframe(model, data, model.key(start.keyframe).id)
    elif start.angles is not None:
        data.qpos[joints.qpos] = each(start.angles, joints.names, "start.angles")
    mujoco.mj_normalizeQuat(model, data.qpos)
    if on_ground:
        put_on_ground(model, data, base)
    # A position actuator holds its start until it is driven, also through a filter or a delay.
    mujoco.mj_fwdPosition(model, data)
    data.ctrl[:] = np.where(are_servos(model), data.actuator_length, 0.0)
    is_filtered = are_servos(model) & (model.actuator_actadr >= 0)
    data.act[model.actuator_actadr[is_filtered]] = data.ctrl[is_filtered]
    for i in np.flatnonzero(model.actuator_history[:, 0]):
        controls = np.full((model.actuator_history[i, 0], 1), data.ctrl[i])
        mujoco.mj_initCtrlHistory(model, data, i, None, controls)
    names = ("qpos", "ctrl", "act", "history", "mocap_pos", "mocap_quat")
    return {name: getattr(data, name).copy() for name in names if getattr(data, name).size}


def keyframes(model: Any) -> list[str]:
    return list(filter(None, (model.key(i).name for i in range(model.nkey))))


def angle_out_of_range(model: Any, joints: Joints, angles: Array) -> str | None:
    low, high = model.jnt_range[joints.ids].T
    excess = np.maximum(low - angles, angles - high) * model.jnt_limited[joints.ids]
    i = excess.argmax()
    if excess[i] <= _BEYOND_RANGE:
        return None
    return (
        f"start.angles gives {joints.names[i]} {angles[i]:g}, and its range is {low[i]:.3g} to "
        f"{high[i]:.3g}. Give radians, in the order of action.joints."
    )

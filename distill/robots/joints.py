"""The joints that a policy drives, in its order, and how its targets reach the actuators."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from distill.arrays import Array
from distill.errors import InputError, listed
from distill.robots.schema import Action, unknown

_HINGE_OR_SLIDE = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)


@dataclass(frozen=True)
class Joints:
    names: list[str]
    ids: Array
    actuators: Array
    qpos: Array  # their places in those fields
    dofs: Array
    gears: Array
    kp: Array
    kd: Array
    force_limits: Array  # [joints, 2]
    computes_torque: bool  # in Python, at each physics step; otherwise the control is the target


def each(values: float | list[float], names: list[str], key: str, what: str = "joints") -> Array:
    """One number for each name, from one for all or a list."""
    if isinstance(values, list) and len(values) != len(names):
        raise InputError(
            f"{key} has {len(values)} numbers, and there are {len(names)} {what} "
            f"({listed(names, 24)}). Give one for each, or one number for all."
        )
    return np.broadcast_to(np.array(values, float), len(names)).copy()


def connect(model: Any, action: Action) -> Joints:
    """Find the joints. With `kp` and `kd`, this changes the model's actuators to apply them."""
    driven = _driven_joints(model)
    names = list(driven) if action.joints is None else action.joints
    for name in names:
        if name not in driven:
            raise unknown("action.joints", "joint with an actuator named", name, list(driven))
        if names.count(name) > 1:
            raise InputError(f"action.joints names {name} twice. Name each once.")
        if len(driven[name]) > 1:
            raise InputError(f"model: the joint {name} has several actuators. Give it one.")
    actuators = np.array([driven[name][0] for name in names])
    ids, gears = model.actuator_trnid[actuators, 0], model.actuator_gear[actuators, 0]
    if (action.kp is None) != (action.kd is None):
        raise InputError("action.kp and action.kd go together. Give both, or neither.")
    computes_torque = False
    if action.kp is None or action.kd is None:
        is_servo = are_servos(model)
        if not is_servo[actuators].all():
            raise InputError(
                f"action.kp and action.kd are missing, and the actuator of "
                f"{names[is_servo[actuators].argmin()]} is not a position actuator. Give the gains."
            )
        kp, kd = -model.actuator_biasprm[actuators, 1:3].T * gears**2 + 0.0
    else:
        kp, kd = each(action.kp, names, "action.kp"), each(action.kd, names, "action.kd")
        # The other integrators would treat an actuator's damping implicitly, or within the step.
        computes_torque = model.opt.integrator != mujoco.mjtIntegrator.mjINT_EULER
        _apply_gains(model, actuators, names, *((None, None) if computes_torque else (kp, kd)))
    places = model.jnt_qposadr[ids], model.jnt_dofadr[ids]
    limits = _force_limits(model, ids, actuators)
    return Joints(names, ids, actuators, *places, gears, kp, kd, limits, computes_torque)


def are_servos(model: Any) -> Array:
    """Which actuators are position actuators."""
    gains, biases = model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1]
    is_affine = model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
    is_integrator = model.actuator_dyntype == mujoco.mjtDyn.mjDYN_INTEGRATOR
    return np.asarray(is_affine & ~is_integrator & (gains > 0) & np.isclose(gains, -biases))


def _driven_joints(model: Any) -> dict[str, list[int]]:
    """Each joint that has actuators, in their order."""
    driven: dict[str, list[int]] = {}
    for i, (kind, target) in enumerate(
        zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True)
    ):
        if kind == mujoco.mjtTrn.mjTRN_JOINT and int(model.jnt_type[target]) in _HINGE_OR_SLIDE:
            name = model.joint(target).name or model.actuator(i).name or str(target)
            driven.setdefault(name, []).append(i)
    if not driven or model.nu != len(model.actuator_trntype) or not model.actuator_gear[:, 0].all():
        raise InputError(
            "model: a task file needs actuators on hinge or slide joints, each with one control "
            "and a gear that is not 0. Add them, or write a distill.MujocoTask."
        )
    return driven


def _apply_gains(
    model: Any, actuators: Array, names: list[str], kp: Array | None, kd: Array | None
) -> None:
    """Make each a position actuator with these gains; or without them, a motor of unit gain."""
    is_servo = are_servos(model)
    for n, i in enumerate(actuators):
        is_motor = model.actuator_biastype[i] == mujoco.mjtBias.mjBIAS_NONE
        is_fixed = model.actuator_gaintype[i] == mujoco.mjtGain.mjGAIN_FIXED
        if model.actuator_dyntype[i] or not (is_fixed and (is_motor or is_servo[i])):
            raise InputError(
                f"action.kp: the actuator of {names[n]} is neither a plain motor nor a plain "
                "position actuator. Make it a <motor>, or leave out the gains."
            )
        forces = np.array(
            model.actuator_forcerange[i] if model.actuator_forcelimited[i] else [-np.inf, np.inf]
        )
        if is_motor and model.actuator_ctrllimited[i]:  # a motor's controls are forces too
            forces = forces.clip(
                *np.sort(model.actuator_ctrlrange[i] * model.actuator_gainprm[i, 0])
            )
        model.actuator_forcerange[i], model.actuator_forcelimited[i] = (
            forces,
            np.isfinite(forces).all(),
        )
        model.actuator_ctrllimited[i], model.actuator_biastype[i] = (
            False,
            mujoco.mjtBias.mjBIAS_AFFINE,
        )
        gear = model.actuator_gear[i, 0]
        p, d = (0.0, 0.0) if kp is None or kd is None else (kp[n] / gear**2, kd[n] / gear**2)
        model.actuator_gainprm[i, 0] = 1.0 if kp is None else p
        model.actuator_biasprm[i, :3] = 0, -p, -d


def _force_limits(model: Any, ids: Array, actuators: Array) -> Array:
    none = np.array([-np.inf, np.inf])
    own = np.where(
        model.actuator_forcelimited[actuators, None], model.actuator_forcerange[actuators], none
    )
    joints = np.where(model.jnt_actfrclimited[ids, None], model.jnt_actfrcrange[ids], none)
    return np.sort(own * model.actuator_gear[actuators, :1]).clip(joints[:, :1], joints[:, 1:])

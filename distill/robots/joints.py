"""The joints that a policy drives, in its order, and how its targets reach the actuators."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from distill.arrays import Array, Flags
from distill.errors import InputError
from distill.robots.schema import Action, each, unknown

HINGE_OR_SLIDE = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)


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
    takes_velocity: Flags
    force_limits: Array  # [joints, 2]
    target_limits: Array  # [joints, 2], to which the model's own servos clip their controls
    computes_torque: bool  # in Python, at each physics step; otherwise the control is the target


def connect(model: Any, action: Action) -> Joints:
    """Find the joints, and give the model the gains, torque limits and armature of `action`."""
    names, actuators = _named_joints(model, action.joints)
    ids, gears = model.actuator_trnid[actuators, 0], model.actuator_gear[actuators, 0]
    qpos, dofs = model.jnt_qposadr[ids], model.jnt_dofadr[ids]
    kp, kd = _gains(model, action, names, actuators)
    takes_velocity = _takes_velocity(action, names, kp, kd)
    computes_torque = False
    if action.kp is not None:
        # The other integrators would treat an actuator's damping implicitly, or within the step.
        computes_torque = model.opt.integrator != mujoco.mjtIntegrator.mjINT_EULER
        _make_motors(model, actuators, names)
    if action.kp is not None and not computes_torque:
        model.actuator_gainprm[actuators, 0] = np.where(takes_velocity, kd, kp) / gears**2
        model.actuator_biasprm[actuators, 1:3] = -np.array([kp, kd]).T / gears[:, None] ** 2
    if action.torque_limit is not None:
        most = each(action.torque_limit, names, "action.torque_limit") / np.abs(gears)
        _limit_forces(model, actuators, -most, most)
    if action.armature is not None:
        model.dof_armature[dofs] = each(action.armature, names, "action.armature")
        mujoco.mj_setConst(model, mujoco.MjData(model))
    limits = _force_limits(model, ids, actuators), _target_limits(model, actuators)
    return Joints(
        names, ids, actuators, qpos, dofs, gears, kp, kd, takes_velocity, *limits, computes_torque
    )


def are_servos(model: Any) -> Flags:
    """Which actuators are position actuators."""
    gains, biases = model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1]
    return np.asarray(_have_feedback(model) & np.isclose(gains, -biases))


def are_velocity_servos(model: Any) -> Flags:
    gains, (stiffness, damping) = model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1:3].T
    return np.asarray(_have_feedback(model) & (stiffness == 0) & np.isclose(gains, -damping))


def _have_feedback(model: Any) -> Flags:
    is_affine = model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
    is_integrator = model.actuator_dyntype == mujoco.mjtDyn.mjDYN_INTEGRATOR
    return np.asarray(is_affine & ~is_integrator & (model.actuator_gainprm[:, 0] > 0))


def driven_joints(model: Any) -> dict[str, list[int]]:
    """Each joint that has actuators, in their order."""
    if model.nu != len(model.actuator_trntype):
        raise InputError(
            "model: one of its actuators takes several controls, and a task file gives each one. "
            "Make it a <motor> or a <position>, or write a distill.MujocoTask."
        )
    driven: dict[str, list[int]] = {}
    for i, (kind, target) in enumerate(
        zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True)
    ):
        if kind == mujoco.mjtTrn.mjTRN_JOINT and int(model.jnt_type[target]) in HINGE_OR_SLIDE:
            name = model.joint(target).name or model.actuator(i).name or str(target)
            driven.setdefault(name, []).append(i)
    if not driven:
        raise InputError(
            "model: a task file needs hinge or slide joints to drive, and none has an actuator. "
            "Add them, or write a distill.MujocoTask."
        )
    return driven


def _named_joints(model: Any, given: list[str] | None) -> tuple[list[str], Array]:
    """Their names, and their actuators."""
    driven = driven_joints(model)
    names = list(driven) if given is None else given
    for name in names:
        if name not in driven:
            raise unknown("action.joints", "joint with an actuator named", name, list(driven))
        if names.count(name) > 1:
            raise InputError(f"action.joints names {name} twice. Name each once.")
        if len(driven[name]) > 1:
            raise InputError(f"model: the joint {name} has several actuators. Give it one.")
        if not model.actuator_gear[driven[name][0], 0]:
            raise InputError(f"model: the actuator of {name} has a gear of 0. Give it another.")
    return names, np.array([driven[name][0] for name in names])


def _gains(model: Any, action: Action, names: list[str], actuators: Array) -> tuple[Array, Array]:
    """The task file's kp and kd, or else those of the model's actuators."""
    if action.kp is not None and action.kd is not None:
        return each(action.kp, names, "action.kp"), each(action.kd, names, "action.kd")
    if action.kp is not None or action.kd is not None:
        raise InputError("action.kp and action.kd go together. Give both, or neither.")
    has_gains = (are_servos(model) | are_velocity_servos(model))[actuators]
    if not has_gains.all():
        raise InputError(
            f"action.kp and action.kd are missing, and the actuator of {names[has_gains.argmin()]} "
            "is not a position or velocity actuator. Give the gains."
        )
    gears = model.actuator_gear[actuators, 0]
    kp, kd = -model.actuator_biasprm[actuators, 1:3].T * gears**2 + 0.0
    return kp, kd


def _takes_velocity(action: Action, names: list[str], kp: Array, kd: Array) -> Flags:
    """By default, the joints with damping and no stiffness: an angle would not move those."""
    if action.velocity_joints is None:
        return np.asarray((kp == 0) & (kd > 0))
    for name in action.velocity_joints:
        if name not in names:
            raise unknown("action.velocity_joints", "joint of the policy named", name, names)
        if kp[names.index(name)]:
            raise InputError(f"action.velocity_joints names {name}, whose kp is not 0. Make it 0.")
    if action.kp is None and (kp == 0).sum() > len(set(action.velocity_joints)):
        raise InputError(
            "action.velocity_joints leaves out a joint that has a <velocity> actuator. Name it."
        )
    return np.isin(names, action.velocity_joints)


def _make_motors(model: Any, actuators: Array, names: list[str]) -> None:
    """Make each a motor of unit gain, which keeps its limits on force."""
    has_gains = are_servos(model) | are_velocity_servos(model)
    for name, i in zip(names, actuators, strict=True):
        is_motor = model.actuator_biastype[i] == mujoco.mjtBias.mjBIAS_NONE
        is_fixed = model.actuator_gaintype[i] == mujoco.mjtGain.mjGAIN_FIXED
        if model.actuator_dyntype[i] or not (is_fixed and (is_motor or has_gains[i])):
            raise InputError(
                f"action.kp: the actuator of {name} is not a plain motor, position or velocity "
                "actuator. Make it a <motor>, or leave out the gains."
            )
        if is_motor and model.actuator_ctrllimited[i]:  # a motor's controls are forces too
            forces = np.sort(model.actuator_ctrlrange[i] * model.actuator_gainprm[i, 0])
            _limit_forces(model, np.array([i]), forces[:1], forces[1:])
    model.actuator_ctrllimited[actuators] = False
    model.actuator_biastype[actuators] = mujoco.mjtBias.mjBIAS_AFFINE
    model.actuator_gainprm[actuators, 0], model.actuator_biasprm[actuators, :3] = 1.0, 0.0


def _limit_forces(model: Any, actuators: Array, lowest: Array, highest: Array) -> None:
    """Within any limits that they have already."""
    is_limited = model.actuator_forcelimited[actuators, None]
    forces = np.where(is_limited, model.actuator_forcerange[actuators], [-np.inf, np.inf])
    model.actuator_forcerange[actuators] = forces = forces.clip(lowest[:, None], highest[:, None])
    model.actuator_forcelimited[actuators] = np.isfinite(forces).all(1)


def _force_limits(model: Any, ids: Array, actuators: Array) -> Array:
    none = np.array([-np.inf, np.inf])
    own = np.where(
        model.actuator_forcelimited[actuators, None], model.actuator_forcerange[actuators], none
    )
    joints = np.where(model.jnt_actfrclimited[ids, None], model.jnt_actfrcrange[ids], none)
    return np.sort(own * model.actuator_gear[actuators, :1]).clip(joints[:, :1], joints[:, 1:])


def _target_limits(model: Any, actuators: Array) -> Array:
    clamps = not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL
    is_limited = model.actuator_ctrllimited[actuators, None] * clamps
    controls = np.where(is_limited, model.actuator_ctrlrange[actuators], [-np.inf, np.inf])
    return np.sort(controls / model.actuator_gear[actuators, :1])

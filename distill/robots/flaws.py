"""Flaws of a task file that show without any policy, each as a sentence with its remedy."""

import mujoco
import numpy as np

from distill.arrays import Array
from distill.errors import listed
from distill.robots.ground import depth_in_ground
from distill.robots.task_file import RobotFile

_STABLE = 2.0  # an explicit step that takes off over twice the velocity makes it grow
_NOTABLE_DEPTH = 0.02  # metres; a keyframe at rest sinks a little into soft contacts


def flaws_of(file: RobotFile) -> list[str]:
    found = (unstable_pd_loop(file), start_in_ground(file), undriven_actuators(file))
    return list(filter(None, found))


def unstable_pd_loop(file: RobotFile) -> str | None:
    ratios = pd_ratios(file)
    unstable = [name for name, x in zip(file.joints.names, ratios, strict=True) if x > _STABLE]
    if not unstable:
        return None
    return (
        f"the PD loop of {listed(unstable, 4)} is unstable: kd × timestep / inertia reaches "
        f"{ratios.max():.3g}, and must stay under 2. Give the motors' action.armature (0.01 is "
        "usual), or a shorter timestep."
    )


def pd_ratios(file: RobotFile) -> Array:
    """For each joint in the start pose: (kd + kp × dt / 2) × dt / its effective inertia."""
    model, joints, dt = file.model, file.joints, file.model.opt.timestep
    is_euler = model.opt.integrator == mujoco.mjtIntegrator.mjINT_EULER
    if not (is_euler or joints.computes_torque):  # MuJoCo then damps its actuators implicitly
        return np.zeros(len(joints.names))
    data = mujoco.MjData(model)
    data.qpos[:] = file.qpos
    mujoco.mj_fwdPosition(model, data)
    inverse = np.zeros((model.nv, model.nv))
    mujoco.mj_solveM(model, data, inverse, np.eye(model.nv))
    inertias = 1 / inverse.diagonal()[joints.dofs] + dt * model.dof_damping[joints.dofs]
    return (joints.kd + joints.kp * dt / 2) * dt / inertias


def start_in_ground(file: RobotFile) -> str | None:
    data = mujoco.MjData(file.model)
    data.qpos[:] = file.qpos
    depth = depth_in_ground(file.model, data, file.base_body)
    if depth < _NOTABLE_DEPTH:
        return None
    return f"the robot starts {100 * depth:.1f} cm inside the ground. Set start.on_ground = true."


def undriven_actuators(file: RobotFile) -> str | None:
    """Those on tendons or sites. Naming the joints shows that the user means to leave them out."""
    model = file.model
    others = np.setdiff1d(np.arange(model.nu), file.joints.actuators)
    if file.keys.action.joints is not None or not len(others):
        return None
    names = [model.actuator(i).name or f"number {i}" for i in others]
    return (
        f"the policy does not drive the actuator {listed(names, 4)}, since a task file drives only "
        "hinge and slide joints. If that is meant, name the others in action.joints. If not, write "
        "a distill.MujocoTask."
    )

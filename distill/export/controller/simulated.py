"""A simulated robot, as a controller meets it: its raw readings, and the targets that it is due."""

import numpy as np

from distill.arrays import Array, Flags, Floats
from distill.envs.mujoco.robot import RobotTask
from distill.export.controller.program import CASE, ControllerProgram, Field
from distill.policies.network_policy import NetworkPolicy
from distill.robots.terms import HeightScan, UserTerm, whole_of


def readings_of(
    task: RobotTask, controller: ControllerProgram, observations: Floats, policy: NetworkPolicy
) -> Floats:
    """[copy, the fields end to end], when the task gives these observations."""
    joints, order = task.file.joints, controller.robot.in_sdk_order
    standard = {
        "quaternion": task.quaternion,
        "angular_velocity": task.angular_velocity,
        "command": task.command,
        "joint_positions": task.qpos[:, joints.qpos[order]],
        "joint_velocities": task.qvel[:, joints.dofs[order]],
        CASE: policy.with_given_case(np.zeros((task.count, 0), np.float32)),
    }
    fields = [
        standard[each.name] if each.term is None else _other(task, each, each.term, observations)
        for each in controller.fields
    ]
    return np.hstack(fields, dtype=np.float32)


def _other(task: RobotTask, field: Field, number: int, observations: Floats) -> Array:
    spec = task.controller.observation
    term, indices = whole_of(spec.terms[number])
    if isinstance(term, HeightScan):
        return task.heights_over_ground(term.points)
    if not isinstance(term, UserTerm):
        return term.read(task)
    # A user's function may draw random numbers or keep a state, so it is not called again.
    frame = task.frames[:, -1] if spec.layout.depth > 1 else observations
    columns, values = spec.term_columns[number], np.zeros((task.count, field.size))
    scale = spec.scale[columns]
    values[:, indices] = frame[:, columns] / np.where(scale, scale, 1)
    return values


class SimulatorsTargets:
    """From actions to [copy, the positions and then the velocities], by the simulator's code."""

    def __init__(self, controller: ControllerProgram, count: int) -> None:
        self.file, self.order = controller.robot.file, controller.robot.in_sdk_order
        self.last = np.zeros((count, len(self.order)))

    def __call__(self, actions: Array, starts: Flags) -> Array:
        control = self.file.joint_control
        self.last[starts] = control.first_targets
        targets = control.rate_limited(control.targets(control.limited(actions)), self.last)
        for _ in range(control.filter_passes):
            self.last = control.filtered(targets, self.last)
        held = self.last.clip(*self.file.joints.target_limits.T)[:, self.order]
        is_velocity = control.takes_velocity[self.order]
        return np.hstack([held * ~is_velocity, held * is_velocity])

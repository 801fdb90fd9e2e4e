"""The named terms of a robot's reward. Each gives one number for each copy, before its weight."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from distill.arrays import Array

if TYPE_CHECKING:
    from distill.envs.mujoco.robot import RobotTask

_SWING_SECONDS = 0.1, 0.3  # a shorter swing is penalised, and a longer one earns no more
_FULL_PHASE, _LONGEST_PHASE = 0.1, 0.35  # seconds of swing or stance: for full pay, and for any
_OVERLAP = 0.2  # within this of zero, the clock's sine asks for all feet on the ground
_CLEARANCE = 0.25  # of a swinging foot, as a share of the base's height


def _squares(values: Array) -> Array:
    return np.square(values).sum(1)


def tracking(robot: "RobotTask") -> Array:
    planar = _squares(robot.linear_velocity[:, :2] - robot.command[:, :2])
    yaw = np.square(robot.angular_velocity[:, 2] - robot.command[:, 2])
    return np.exp(planar / -0.25) + 0.5 * np.exp(yaw / -0.25)


def action_rate(robot: "RobotTask") -> Array:
    return _squares(robot.action_change)


def torque(robot: "RobotTask") -> Array:
    return _squares(robot.sim.qfrc_actuator[:, robot.file.joints.dofs])


def bounce(robot: "RobotTask") -> Array:
    return np.square(robot.linear_velocity[:, 2])


def roll_pitch_rate(robot: "RobotTask") -> Array:
    return _squares(robot.angular_velocity[:, :2])


def tilt(robot: "RobotTask") -> Array:
    return _squares(robot.gravity[:, :2])


def height(robot: "RobotTask") -> Array:
    return np.square(robot.height - robot.file.start_height)


def pose(robot: "RobotTask") -> Array:
    return _squares(robot.joint_positions)


def falling(robot: "RobotTask") -> Array:
    return robot.fallen


def feet_air_time(robot: "RobotTask") -> Array:
    """Paid as each foot lands."""
    shortest, longest = _SWING_SECONDS
    earned = (np.minimum(robot.landed_after, longest) - shortest) * (robot.landed_after > 0)
    return earned.sum(1) * _should_move(robot)


def feet_slip(robot: "RobotTask") -> Array:
    """Of the feet that were on the ground for the whole step."""
    speeds = np.square(robot.foot_velocities[:, :, :2]).sum(2)
    return (speeds * (robot.contact_time > 1.5 * robot.dt)).sum(1)


def feet_clearance(robot: "RobotTask") -> Array:
    """Paid as each foot lands, for the right height of swing, and in proportion to its length."""
    error = robot.swing_height / (_CLEARANCE * robot.file.start_height) - 1
    share = np.maximum(1 - np.abs(error), 0)
    return (share * np.minimum(robot.landed_after, _SWING_SECONDS[1])).sum(1) * _should_move(robot)


def gait(robot: "RobotTask") -> Array:
    """Up to 1 while the two groups of feet take turns, or all stand if the command is to stand."""
    is_down, groups, hz = robot.contact_time > 0, robot.file.feet.groups, robot.file.clock_hz
    if hz:
        wave = np.sin(2 * np.pi * hz * robot.dt * robot.elapsed)
        is_right = is_down == (wave[:, None] * groups > -_OVERLAP)
        stepping = np.maximum(2 * is_right.mean(1) - 1, 0)
    else:  # the pay grows through each swing and stance, or the fastest steps would do as well
        times = robot.air_time + robot.contact_time
        in_turn = np.square(((2.0 * is_down - 1) * groups).mean(1))
        grown = np.minimum(times.mean(1) / _FULL_PHASE, 1)
        stepping = in_turn * grown * (times.max(1) < _LONGEST_PHASE)
    return np.where(_should_move(robot), stepping, is_down.all(1))


def _should_move(robot: "RobotTask") -> Array:
    return _squares(robot.command) > 0.1**2


PENALTIES = (action_rate, torque, bounce, roll_pitch_rate, tilt, height, pose, falling, feet_slip)
OF_FEET = (feet_air_time, feet_slip, feet_clearance, gait)
TERMS: dict[str, Callable[["RobotTask"], Array]] = {
    term.__name__: term for term in (tracking, *PENALTIES, *OF_FEET)
}

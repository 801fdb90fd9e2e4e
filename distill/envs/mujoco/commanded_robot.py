"""A robot whose copies each keep one given command, and whose torques can be watched."""

import numpy as np

from distill.arrays import Array
from distill.envs.mujoco.robot import RobotTask
from distill.robots.task_file import RobotFile

_AT_LIMIT = 0.999  # of a torque limit


class CommandedRobot(RobotTask):
    peak_torques: Array  # [copies, joints]
    steps_at_limit: Array  # the physics steps in which some joint was at its torque limit
    physics_steps: Array

    def __init__(self, file: RobotFile, commands: Array, measures_torque: bool = False) -> None:
        super().__init__(file)
        self.commands, self.measures_torque = commands, measures_torque

    def setup(self) -> None:
        super().setup()
        self._keep("peak_torques", len(self.joint_names))
        self._keep("steps_at_limit")
        self._keep("physics_steps")

    @property
    def velocity(self) -> Array:
        """What the command asks for: x, y and yaw, in the base's frame."""
        return np.hstack([self.linear_velocity[:, :2], self.angular_velocity[:, 2:]])

    def _draw_commands(self, ids: Array) -> None:
        self.command[ids] = self.commands[ids]

    def _keep_only(self, ids: Array) -> None:
        self._needed = ids

    def _simulate(self, substeps: int) -> None:
        if not self.measures_torque:
            super()._simulate(substeps)
            return
        # A torque peaks just after its target changes, so each physics step is looked at.
        joints, forces = self.file.joints, self.sim.qfrc_actuator
        running = slice(None) if self._needed is None else self._needed
        lowest, highest = _AT_LIMIT * joints.force_limits.T
        for _ in range(substeps):
            super()._simulate(1)
            torques = forces[running][:, joints.dofs]
            self.peak_torques[running] = np.maximum(self.peak_torques[running], np.abs(torques))
            self.steps_at_limit[running] += ((torques < lowest) | (torques > highest)).any(1)
            self.physics_steps[running] += 1

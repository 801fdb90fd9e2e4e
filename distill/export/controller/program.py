"""A controller as data: the sensors that it takes, and its operations around the network."""

from dataclasses import dataclass

import mujoco
import numpy as np

from distill.arrays import Array, Floats
from distill.export.controller.robot import Robot
from distill.export.operations import Operation
from distill.export.program import finite

CASE = "which_case"  # the field of a policy that is told its case
_FILTERS = [int(mujoco.mjtDyn.mjDYN_FILTER), int(mujoco.mjtDyn.mjDYN_FILTEREXACT)]


@dataclass(frozen=True)
class Field:
    """One member of the sensors: an array of floats."""

    name: str
    size: int
    meaning: str
    term: int | None = None  # the number of the term that it is for, unless every robot has it
    is_used: bool = False


@dataclass(frozen=True)
class ControllerProgram:
    """Its state begins with the last action. Arrays of joints are in the order of the actuators."""

    robot: Robot
    fields: list[Field]
    before: list[Operation]  # from the sensors to the network's input
    after: list[Operation]  # from the action to the targets
    state_size: int  # without the network's

    @property
    def joints(self) -> list[str]:
        return [self.robot.file.joints.names[i] for i in self.robot.in_sdk_order]

    @property
    def control_hz(self) -> float:
        return self.robot.file.keys.control_hz

    @property
    def constants(self) -> dict[str, Floats]:
        """What the PD law needs, and the pose to start in."""
        file = self.robot.file
        in_policy_order = {
            "kp": file.joints.kp,
            "kd": file.joints.kd,
            "torque_limit": np.abs(file.joints.force_limits).min(1),
            "default_positions": file.joint_control.default_angles,
        }
        order = self.robot.in_sdk_order
        return {name: finite(values[order]) for name, values in in_policy_order.items()}

    @property
    def passive_damping(self) -> Array:
        """Of each joint that has no kd: the model's own, which then stands for the motor's."""
        file = self.robot.file
        damping = file.model.dof_damping[file.joints.dofs] * (file.joints.kd == 0)
        return np.asarray(damping[self.robot.in_sdk_order])

    @property
    def lag(self) -> float:
        """In seconds: the most that an actuator's delay and its time constant add up to."""
        model, actuators = self.robot.file.model, self.robot.file.joints.actuators
        is_filter = np.isin(model.actuator_dyntype, _FILTERS)
        delays = getattr(model, "actuator_delay", 0)  # which older versions of MuJoCo lack
        return float((delays + model.actuator_dynprm[:, 0] * is_filter)[actuators].max())

    @property
    def filter_weights(self) -> Floats:
        """If the filter runs faster than the controller: how far each pass has come."""
        control = self.robot.file.joint_control
        if control.filter_passes == 1:
            return np.zeros(0, np.float32)
        reached = 1 - control.filter ** np.arange(1, control.filter_passes + 1)
        return finite(reached / reached[-1])

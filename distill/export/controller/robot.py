"""The robot that a policy is exported for, if it is for one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from distill.arrays import Array
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.robots.controller import ObservationSpec
from distill.robots.task_file import RobotFile
from distill.robots.terms import HeightScan, Quantity, whole_of


@dataclass(frozen=True)
class Robot:
    file: RobotFile
    observation: ObservationSpec

    @property
    def in_sdk_order(self) -> Array:
        """The numbers of the policy's joints, in the order of the model's actuators."""
        return np.argsort(self.file.joints.actuators)

    @cached_property
    def offsets_and_scales(self) -> tuple[Array, Array]:
        """Before its clip, each column of a frame is (a raw reading − its offset) × its scale."""
        spec, control = self.observation, self.file.joint_control
        offsets, scales = np.zeros(len(spec.scale)), spec.scale.copy()
        for term, columns in zip(spec.terms, spec.term_columns, strict=True):
            whole, indices = whole_of(term)
            if isinstance(whole, HeightScan):
                offsets[columns] = whole.offset
            elif isinstance(whole, Quantity) and whole.name == "joint_positions":
                offsets[columns] = control.default_angles[indices]
                scales[columns] *= ~control.takes_velocity[indices]  # a wheel's is observed as 0
        return offsets, scales


def robot_in(sources: Iterable[EnvSource]) -> tuple[Robot | None, str]:
    """That of the first environment. If task files describe no one controller, also why not."""
    every = list(sources)
    files = [each.task_file for each in every if each.task_file]
    if not files or len(files) < len(every):
        return None, ""
    if any(each.wrappers for each in every):
        return None, "its env_wrappers may change what the task file describes"
    if any(_computation(each) != _computation(files[0]) for each in files):
        return None, "its cases differ in their observations, joint targets or control rates"
    with make_envs(every[0], 1) as envs:
        return Robot(files[0], envs.task.controller.observation), ""


def _computation(file: RobotFile) -> Any:
    """All that a controller computes with. Gains and noise may well vary from case to case."""
    keys, joints = file.keys, file.joints
    terms = [msgspec.structs.replace(each, noise=0.0) for each in keys.observation]
    control = replace(file.joint_control, kp=np.zeros(0), kd=np.zeros(0))
    parts = keys.control_hz, keys.history, terms, control, joints.actuators, joints.target_limits
    return msgspec.to_builtins(parts, enc_hook=np.ndarray.tolist)

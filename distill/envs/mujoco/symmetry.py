"""A robot's left–right symmetry, found from its model and from what it observes."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from distill.arrays import Array
from distill.envs.mujoco.robot import RobotTask
from distill.envs.task_envs import TaskEnvs
from distill.robots.rewards import TERMS
from distill.robots.task_file import RobotFile
from distill.robots.terms import Sensor, UserTerm

_POLAR, _AXIAL = np.array([1.0, -1, 1]), np.array([-1.0, 1, -1])  # how vectors are mirrored in y
_PAIRS = 32  # of random states, each with its mirror image
# Makers' models are a little lopsided: an IMU is off the centre, or one leg is a few mm longer.
_MOST_METRES, _LEAST_COSINE, _MOST_ERROR = 0.01, 0.995, 0.2


class Reflection(NamedTuple):
    """In the mirror image of a row, element i is `signs[i]` × the row's element `sources[i]`."""

    sources: Array
    signs: Array

    def __call__(self, rows: Array) -> Array:
        return rows[:, self.sources] * self.signs.astype(rows.dtype)


class Symmetry(NamedTuple):
    observations: Reflection
    actions: Reflection


class NoSymmetry(Exception):
    """Its text is a clause that says why."""


def symmetry_of(file: RobotFile) -> Symmetry:
    if not file.rewards.keys() <= TERMS.keys():
        raise NoSymmetry("a reward of your own may favour one side")
    joints = _joint_reflection(file)
    robot = _MirroredPairs(file, joints)
    with TaskEnvs(file.label, robot, 2 * _PAIRS):
        frames = robot.random_frames()
    observation = robot.controller.observation
    layout, names = observation.layout, observation.names
    # A touch sensor is silent in these states, so nothing would show which is its partner.
    may_hide = [isinstance(t, Sensor | UserTerm) for t in observation.terms for _ in t.elements]
    is_unknown = np.array(may_hide) & (frames.std(0) == 0)
    originals, images = (half[:, layout.columns] for half in np.vsplit(frames, 2))
    sources, signs = np.arange(len(names)), np.ones(len(names))
    for i, image in enumerate(images.T):
        alike = np.flatnonzero(layout.ages == layout.ages[i])
        errors = np.array(
            [np.abs(sign * originals[:, alike].T - image).mean(1) for sign in (1, -1)]
        )
        flipped, best = np.unravel_index(errors.argmin(), errors.shape)
        if errors.min() > _MOST_ERROR * image.std() + 1e-9 or is_unknown[layout.columns[i]]:
            raise NoSymmetry(f"its observation has no mirror image of {names[i]}")
        sources[i], signs[i] = alike[best], -1 if flipped else 1
    return Symmetry(Reflection(sources, signs), joints)


def _joint_reflection(file: RobotFile) -> Reflection:
    """Joints are partners if, in the start pose, each lies and turns as the other's image does."""
    model, control, ids = file.model, file.joint_control, file.joints.ids
    data = mujoco.MjData(model)
    data.qpos[:] = file.qpos
    mujoco.mj_kinematics(model, data)
    to_base = data.xmat[file.base_body].reshape(3, 3)
    anchors = (data.xanchor[ids] - data.xpos[file.base_body]) @ to_base
    axes, is_hinge = data.xaxis[ids] @ to_base, model.jnt_type[ids] == mujoco.mjtJoint.mjJNT_HINGE
    cosines = (axes * np.where(is_hinge[:, None], _AXIAL, _POLAR)) @ axes.T
    offsets = (anchors * _POLAR)[:, None] - anchors
    # A hinge's anchor may lie anywhere along its axis.
    off_axis = np.linalg.norm(np.cross(offsets, axes), axis=2)
    fits = (np.abs(cosines) > _LEAST_COSINE) & (off_axis < _MOST_METRES)
    sources = np.where(fits, np.linalg.norm(offsets, axis=2), np.inf).argmin(1)
    own = np.arange(len(ids))
    is_paired = fits[own, sources] & (sources[sources] == own)
    for values in (control.scale, control.kp, control.kd):
        is_paired &= np.isclose(values, values[sources])
    reflection = Reflection(sources, np.sign(cosines[own, sources]))
    rest = control.offset - np.where(control.takes_velocity, 0, control.default_angles)
    is_paired &= np.isclose(rest, reflection(rest[None])[0], atol=0.01)
    if not is_paired.all():
        raise NoSymmetry(f"the joint {control.names[is_paired.argmin()]} has no mirror image")
    return reflection


class _MirroredPairs(RobotTask):
    """The second half of its copies mirror the first half, and so does the ground under them."""

    def __init__(self, file: RobotFile, joints: Reflection) -> None:
        super().__init__(file)
        self.mirrored_joints, self.random = joints, np.random.default_rng(0)
        self.ripples = np.tile(self.random.normal(0, 30, (_PAIRS, 1, 2)), (2, 1, 1))
        self.ripples[_PAIRS:, :, 1] *= -1

    def random_frames(self) -> Array:
        file, joints, count = self.file, self.file.joints, len(self.joint_names)
        self.qpos[:], self.qvel[:], self.ctrl[:] = file.qpos, 0, 0
        tilts = self._pairs(3, lambda turn: turn * _AXIAL, 0.3)
        quaternions = np.column_stack([np.ones(self.count), tilts])
        self._quaternions[:] = quaternions.T / np.linalg.norm(quaternions, axis=1)
        self._position[:] = 0, 0, file.qpos[file.base_qpos + 2] + 1
        self.qpos[:, joints.qpos] += self._pairs(count, self.mirrored_joints, 0.1)
        self.qvel[:, joints.dofs] = self._pairs(count, self.mirrored_joints)
        mirror = np.concatenate([_POLAR, _AXIAL])
        self.qvel[:, file.base_dof : file.base_dof + 6] = self._pairs(6, lambda v: v * mirror)
        self.last_action = self._pairs(count, self.mirrored_joints)
        self.command = self._pairs(3, lambda command: command * [1, -1, -1])
        # The other foot leads half a period later.
        half_period = 0.5 / (file.clock_hz * self.dt) if file.clock_hz else 0
        self.elapsed = self._pairs(1, lambda steps: steps + half_period, 100)[:, 0]
        self.sim.forward()
        self._measure()
        return self.controller.observation.frame(self)

    def _pairs(self, width: int, mirrored: Any, largest: float = 1.0) -> Array:
        rows = self.random.uniform(-largest, largest, (_PAIRS, width))
        return np.vstack([rows, mirrored(rows)])

    def _ground_heights(self, places: Array) -> Array:
        return 0.1 * np.sin((places * self.ripples).sum(2))

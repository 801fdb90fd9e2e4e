"""What a disturbance needs to know of a simulator, and what it does inside one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import mujoco
import numpy as np

from distill.arrays import Array, Flags
from distill.maths.history import HistoryLayout


class SensorNoise(NamedTuple):
    """Noise is drawn for each frame's readings, so a reading keeps its noise in a history."""

    sigma: Array  # of each reading, in the observation's units; all 0 if none is stated
    is_measured: Flags  # false for readings that no sensor gives, such as the last action
    layout: HistoryLayout


class Walker(NamedTuple):
    """A robot that follows commanded velocities."""

    commands: Array  # [lowest and highest, x y yaw]
    why_no_terrain: str | None


@dataclass(frozen=True)
class Simulator:
    """By default, one of which nothing is known."""

    is_mujoco: bool = False
    push_axes: int = 0  # the horizontal directions in which its base can move
    dt: float = 0.0  # the seconds of one step, or 0 if unknown
    sensors: SensorNoise | None = None  # for a task file, as is the next
    walker: Walker | None = None


class Intervention(NamedTuple):
    """Applied just before a step. Each array has a row for each copy."""

    issued: Array  # the policy's own actions, where the step is given late or noisy ones
    pushes: Array  # changes of the base's velocity, along each of `Simulator.push_axes`
    factors: Array  # on mass and on friction, for the rest of the episode; 1 changes nothing
    commands: Array | None = None  # a walker's after this step; NaN leaves it its own
    terrain: Array | None = None  # as for `Terrain.of`, at an episode's first step; 0 is none

    def of(self, copies: Any) -> "Intervention":
        return self._replace(**{k: v[copies] for k, v in self._asdict().items() if v is not None})


def push_dofs(model: Any) -> Array:
    """The degrees of freedom that move the base horizontally: none, one or two.

    The base is the heaviest of the bodies that are jointed to the world, with all that it carries.
    """
    jointed = np.flatnonzero(
        (model.body_dofnum > 0) & (model.body_weldid[model.body_parentid] == 0)
    )
    if not len(jointed):
        return np.zeros(0, int)
    base, data = jointed[model.body_subtreemass[jointed].argmax()], mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    dofs = []
    for joint in np.flatnonzero(model.jnt_bodyid == base):
        first, kind = model.jnt_dofadr[joint], int(model.jnt_type[joint])
        if kind == mujoco.mjtJoint.mjJNT_FREE:
            dofs += [first, first + 1]
        elif kind == mujoco.mjtJoint.mjJNT_SLIDE and abs(data.xaxis[joint, 2]) < 0.5:
            dofs.append(first)
    return np.array(dofs[:2], int)

"""A robot's MJCF or URDF as its maker ships it, completed so that the robot can walk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from distill.errors import InputError, counted
from distill.robots.assets import find_or_drop_assets
from distill.robots.ground import add_ground, clear_obstacles, solid_surroundings
from distill.robots.joints import HINGE_OR_SLIDE, driven_joints
from distill.robots.mjcf import loading


@dataclass(frozen=True)
class RobotModel:
    path: Path
    spec: Any  # the MjSpec
    model: Any  # the MjModel, which is copied before any change
    completions: list[str]  # what was added or left out, in words
    is_placed: bool  # the file itself sets the robot at a height above its own ground

    def __getstate__(self) -> dict[str, Any]:
        """An MjSpec cannot be pickled. Other processes only need the compiled model."""
        return vars(self) | {"spec": None}

    @classmethod
    def load(cls, path: Path, obstacles: bool, first_joint: str | None = None) -> "RobotModel":
        """`first_joint` tells which of a scene's bodies is the robot; else the actuators do."""
        with loading(path, "model"):
            spec = mujoco.MjSpec.from_file(str(path))
            completions = _add_motors(spec)
            is_fixed = _free_the_base(spec, first_joint)
            if is_fixed:
                completions.append("added a free joint")
            try:
                model = spec.compile()
            except ValueError:  # if missing files are not the cause, it fails again
                completions += find_or_drop_assets(spec, path.parent)
                model = spec.compile()
            model.names.decode()  # or the first look at a name would fail
            driven = driven_joints(model)
            actuator, *_ = driven.get(first_joint or "") or next(iter(driven.values()))
            base = base_of(model, model.actuator_trnid[actuator, 0])
            cleared = 0 if obstacles else clear_obstacles(spec, model, base)
            if cleared:
                completions.append(f"left out {counted(cleared, 'obstacle')}")
                model = spec.compile()
            are_loose = model.body_weldid[model.geom_bodyid[solid_surroundings(model, base)]]
            lacks_ground = model.opt.gravity.any() and are_loose.all()
            if lacks_ground:
                add_ground(spec)
                completions.append("added flat ground")
                model = spec.compile()
        return cls(
            path, spec, model, completions, is_placed=not (is_fixed or lacks_ground or cleared)
        )


def base_of(model: Any, joint: int) -> int:
    """The body with the free joint, in the tree of `joint`. Other free bodies are objects."""
    base = int(model.body_rootid[model.jnt_bodyid[joint]])
    if not np.any((model.jnt_type == mujoco.mjtJoint.mjJNT_FREE) & (model.jnt_bodyid == base)):
        raise InputError(
            "model: the robot has no free joint, and its base has joints of another kind. Put a "
            "<freejoint/> in their place. For an arm or a planar robot, write a distill.MujocoTask."
        )
    return base


def _add_motors(spec: Any) -> list[str]:
    """One for each joint, if the model has no actuators. The joints' own force limits hold."""
    if spec.actuators:
        return []
    follows_another = {
        each.name1 for each in spec.equalities if each.type == mujoco.mjtEq.mjEQ_JOINT
    }
    for number, joint in enumerate(spec.joints):
        if int(joint.type) in HINGE_OR_SLIDE:
            joint.name = joint.name or f"joint_{number}"
            if joint.name not in follows_another:
                motor = spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
                motor.set_to_motor()
    return [f"added {counted(len(spec.actuators), 'motor')}"]


def _free_the_base(spec: Any, first_joint: str | None) -> bool:
    """Returns whether the robot was fixed to the world, and so needed a free joint."""
    driven = [each.target for each in spec.actuators if each.trntype == mujoco.mjtTrn.mjTRN_JOINT]
    if not driven:
        return False
    joint = spec.joint(first_joint if first_joint in driven else driven[0])
    if joint is None:  # compiling will say so
        return False
    root = joint.parent
    while root.parent.name != "world":
        root = root.parent
    if root.joints:
        return False
    root.add_freejoint()
    for key in spec.keys:
        for name, base in {"qpos": [*root.pos, *root.quat], "qvel": [0.0] * 6}.items():
            values = list(getattr(key, name))
            if values:
                setattr(key, name, base + values)
    return True

"""Reading a task file, and checking it against its model. This imports none of its code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np

from distill import user_code
from distill.arrays import Array
from distill.errors import InputError
from distill.names import words
from distill.robots import rewards
from distill.robots.controller import Controller, JointControl, observation_of
from distill.robots.feet import find_feet, with_contact_sensors
from distill.robots.identity import identity_of
from distill.robots.joints import Joints, are_servos, connect, each
from distill.robots.mjcf import compiled
from distill.robots.schema import TaskFile, parse, unknown
from distill.robots.terms import TermContext, UserFunction, UserTerm
from distill.settings.resolve import read_toml
from distill.settings.task_files import task_path

MAX_SUBSTEPS = 10_000
_BEYOND_RANGE = 0.2  # radians; published default angles may lie a little past a limit


class RobotFile:
    """Tasks only read it, so any number can share one."""

    def __init__(
        self, name: str, overrides: Mapping[str, Any], shaping: Mapping[str, float]
    ) -> None:
        """`shaping` is as in `ShapingSettings`. A term that the file weights is left to it."""
        self.path, self.overrides = task_path(name), overrides
        table = read_toml(self.path)
        with self.errors():
            self.keys = keys = parse(table, overrides)
            added = set(self.code) - set(_code_in(parse(table, {}))) if overrides else set()
            if added:
                raise InputError(
                    f"env_kwargs names the code {min(added)}. Only the file itself may."
                )
            self.rewards = _weights({"tracking": 1.0} | keys.reward)
            self.shaping = {k: w for k, w in shaping.items() if w and k not in keys.reward}
            self.push = self.shaping.pop("push", 0.0)
            self.clock_hz = next((term.hz for term in keys.observation if term.hz), None)
            self._load_model()

    @property
    def code(self) -> list[str]:
        """The functions that it names."""
        return _code_in(self.keys)

    def function(self, name: str, key: str) -> UserFunction:
        place = name.rpartition(":")[0]
        try:
            found = user_code.load_callable(
                str(self.path.parent / name) if place.endswith(".py") else name
            )
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        return UserFunction(name, found)

    def controller(self, robot: Any) -> Controller:
        """Terms written in Python are imported, and called once on the simulated `robot`."""

        def user_term(name: str, key: str) -> UserTerm:
            return UserTerm.tried_on(robot, self.function(name, key))

        joints, dt = tuple(words(self.joints.names)), self.substeps * self.model.opt.timestep
        context = TermContext(self.model, self.sensors, joints, dt, user_term)
        observation = observation_of(self.keys.observation, context)
        return Controller(observation, self.joint_control)

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Begin any refusal with the file's name."""
        try:
            yield
        except InputError as error:
            changed = " with its env_kwargs" if self.overrides else ""
            raise InputError(f"{self.path}{changed}: {error}") from None

    def _load_model(self) -> None:
        keys, self.model_path = self.keys, self.path.parent / self.keys.model
        spec, model = compiled(self.model_path, "model")
        spec.option.timestep = model.opt.timestep = keys.timestep or model.opt.timestep
        self.identity = identity_of(keys, model)
        self.sensors = list(filter(None, (model.sensor(i).name for i in range(model.nsensor))))
        self.substeps = _substeps(keys.control_hz, model.opt.timestep)
        self.joints = connect(model, keys.action)
        free = _free_joint(model, self.joints.ids[0])
        self.base_qpos, self.base_dof = int(model.jnt_qposadr[free]), int(model.jnt_dofadr[free])
        self.base = model.body(model.jnt_bodyid[free]).name
        self._start_pose(model)
        self.feet = find_feet(model, self.qpos, model.jnt_bodyid[free], keys.feet)
        weighted = {*self.rewards, *self.shaping}
        self.follows_feet = any(term.__name__ in weighted for term in rewards.OF_FEET)
        if self.follows_feet:
            model = with_contact_sensors(spec, self.feet)
            connect(model, keys.action)
        self.model, names = model, self.joints.names
        self.joint_control = JointControl(
            names,
            default_angles=self.qpos[self.joints.qpos],
            scale=each(keys.action.scale, names, "action.scale"),
            limit=each(keys.action.limit, names, "action.limit"),
            kp=self.joints.kp,
            kd=self.joints.kd,
        )
        ranges = {name: getattr(keys.command, name) for name in ("x", "y", "yaw")}
        self.commands = np.array([np.broadcast_to(values, 2) for values in ranges.values()]).T
        for name, is_reversed in zip(ranges, self.commands[0] > self.commands[1], strict=True):
            if is_reversed:
                raise InputError(f"command.{name} is an empty range. Give its lower end first.")

    def _start_pose(self, model: Any) -> None:
        start, joints = self.keys.start, self.joints
        data = mujoco.MjData(model)
        self.qpos: Array = data.qpos
        if start.keyframe is not None and start.angles is not None:
            raise InputError("start.keyframe and start.angles each give the start pose. Keep one.")
        if start.keyframe is not None:
            known = list(filter(None, (model.key(i).name for i in range(model.nkey))))
            if start.keyframe not in known:
                raise unknown("start.keyframe", "keyframe", start.keyframe, known)
            mujoco.mj_resetDataKeyframe(model, data, model.key(start.keyframe).id)
        elif start.angles is not None:
            self.qpos[joints.qpos] = each(start.angles, joints.names, "start.angles")
            _check_angles(model, joints, self.qpos[joints.qpos])
        mujoco.mj_normalizeQuat(model, self.qpos)
        self.start_height = self.qpos[self.base_qpos + 2]
        if self.keys.fall.height is not None and self.keys.fall.height >= self.start_height:
            raise InputError(
                f"fall.height is {self.keys.fall.height:g}, and the base starts at "
                f"{self.start_height:g}, so every episode would end at once. Lower it."
            )
        # A position actuator that the policy does not drive holds its start.
        mujoco.mj_fwdPosition(model, data)
        self.ctrl = np.where(are_servos(model), data.actuator_length, 0.0)
        is_filtered = are_servos(model) & (model.actuator_actadr >= 0)
        data.act[model.actuator_actadr[is_filtered]] = self.ctrl[is_filtered]
        self.qpos = self.qpos.copy()
        fields = {name: getattr(data, name).copy() for name in ("act", "mocap_pos", "mocap_quat")}
        self.start_state = {"qpos": self.qpos, "ctrl": self.ctrl}
        self.start_state |= {name: values for name, values in fields.items() if values.size}


def _code_in(keys: TaskFile) -> list[str]:
    names = (*(term.term for term in keys.observation), *keys.reward)
    return list(filter(user_code.is_code_reference, names))


def _check_angles(model: Any, joints: Joints, angles: Array) -> None:
    low, high = model.jnt_range[joints.ids].T
    excess = np.maximum(low - angles, angles - high) * model.jnt_limited[joints.ids]
    i = excess.argmax()
    if excess[i] > _BEYOND_RANGE:
        raise InputError(
            f"start.angles gives {joints.names[i]} {angles[i]:g}, and its range is {low[i]:.3g} to "
            f"{high[i]:.3g}. Give radians, in the order of action.joints."
        )


def _weights(weights: dict[str, float]) -> dict[str, float]:
    for name, weight in weights.items():
        if name not in rewards.TERMS and not user_code.is_code_reference(name):
            raise unknown("reward", "term", name, list(rewards.TERMS))
        if weight > 0 and rewards.TERMS.get(name) in rewards.PENALTIES:
            raise InputError(
                f"reward.{name} is a penalty, and a positive weight would pay for it. Write "
                f"{name} = {-weight:g}; or, if that is meant, pay for it in a term of your own."
            )
    return {name: weight for name, weight in weights.items() if weight}


def _substeps(hz: float, timestep: float) -> int:
    count = 1 / hz / timestep
    nearest = min(max(1, round(count)), MAX_SUBSTEPS)
    if abs(count - nearest) > 1e-4 * nearest:
        raise InputError(
            f"control_hz is {hz:g}, which makes a control step {count:.4g} physics steps of "
            f"{timestep:g} s. It must be a whole number, up to {MAX_SUBSTEPS:,}. The nearest are "
            f"control_hz = {1 / nearest / timestep:.6g}, or timestep = {1 / hz / nearest:.6g}."
        )
    return nearest


def _free_joint(model: Any, joint: int) -> int:
    """That of the tree which holds `joint`. A scene's other free bodies are objects."""
    is_free = model.jnt_type == mujoco.mjtJoint.mjJNT_FREE
    is_root = model.jnt_bodyid == model.body_rootid[model.jnt_bodyid[joint]]
    if not (is_free & is_root).any():
        raise InputError(
            "model: the robot has no free joint, so it has no base that can move. Add a "
            "<freejoint/>. For an arm or another fixed robot, write a distill.MujocoTask."
        )
    return int((is_free & is_root).argmax())

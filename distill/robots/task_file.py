"""Reading a task file, and checking it against its model. This imports none of its code."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from distill import user_code
from distill.arrays import Array
from distill.errors import InputError
from distill.names import words
from distill.robots import rewards
from distill.robots.controller import Controller, joint_control_of, observation_of
from distill.robots.feet import add_contact_sensors, find_feet
from distill.robots.identity import identity_of
from distill.robots.joints import connect
from distill.robots.model import RobotModel, base_of
from distill.robots.scene import Scene
from distill.robots.schema import TaskFile, parse, unknown
from distill.robots.site import Site, senses_scene
from distill.robots.start import angle_out_of_range, start_state
from distill.robots.terms import TermContext, UserFunction, UserTerm
from distill.robots.tiles import touch_as
from distill.settings.resolve import read_toml
from distill.settings.task_files import task_path

MAX_SUBSTEPS = 10_000


class RobotFile:
    """Tasks only read it, so any number can share one."""

    def __init__(
        self,
        path: Path,
        keys: TaskFile,
        shaping: Mapping[str, float] | None = None,
        loaded: RobotModel | None = None,
        label: str = "",
    ) -> None:
        """`shaping` is as in `ShapingSettings`. A term that the file weights is left to it.

        `loaded` is its model, if that is loaded already. `label` begins its refusals.
        """
        self.path, self.keys, self.label = path, keys, label or str(path)
        with self.errors():
            self.rewards = _weights({"tracking": 1.0} | keys.reward)
            self.shaping = {k: w for k, w in (shaping or {}).items() if w and k not in keys.reward}
            self.push = self.shaping.pop("push", 0.0)
            self.command_seconds = self.shaping.pop("command_seconds", 0.0)
            self.clock_hz = next((term.hz for term in keys.observation if term.hz), None)
            first_joint = keys.action.joints[0] if keys.action.joints else None
            self.loaded = loaded or RobotModel.load(
                path.parent / keys.model, keys.obstacles, first_joint
            )
            self._set_up_model()
            self.commands = _command_ranges(keys)

    @classmethod
    def read(
        cls, name: str, overrides: Mapping[str, Any], shaping: Mapping[str, float]
    ) -> "RobotFile":
        path = task_path(name)
        table, label = read_toml(path), f"{path} with its env_kwargs" if overrides else str(path)
        with _labelled(label):
            keys = parse(table, overrides)
            added = set(_code_in(keys)) - set(_code_in(parse(table, {}))) if overrides else set()
            if added:
                raise InputError(
                    f"env_kwargs names the code {min(added)}. Only the file itself may."
                )
        return cls(path, keys, shaping, label=label)

    def with_keys(self, keys: TaskFile) -> "RobotFile":
        """The file as it would be with these values, and with no shaping."""
        is_same_model = (keys.model, keys.obstacles) == (self.keys.model, self.keys.obstacles)
        return RobotFile(self.path, keys, None, self.loaded if is_same_model else None, self.label)

    @property
    def contradiction(self) -> str | None:
        """Why no episode can start. Only `check`, which looks for the cause, takes such a file."""
        keys, angles = self.keys, self.joint_control.default_angles
        if keys.start.angles is not None:
            out_of_range = angle_out_of_range(self.model, self.joints, angles)
            if out_of_range:
                return out_of_range
        if keys.fall.height is not None and keys.fall.height >= self.start_height:
            return (
                f"fall.height is {keys.fall.height:g}, and the base starts at "
                f"{self.start_height:g}, so every episode would end at once. Lower it."
            )
        return None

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
        observation = observation_of(self.keys.observation, self.keys.history, context)
        return Controller(observation, self.joint_control)

    @cached_property
    def scene(self) -> Scene:
        return Scene(self.model, self.base_body)

    @cached_property
    def site(self) -> Site | None:
        """None if there is no floor, whose place a terrain could take."""
        return Site.of(self.model, self.scene, self.qpos, self.base_body, self.feet.geoms)

    @property
    def why_no_terrain(self) -> str | None:
        if self.site is None:
            return "the robot starts on no ground"
        if not self.commands[:, :2].any():
            return "the robot is never told to walk"
        for entry in self.keys.observation:
            if entry.term == "sensor" and senses_scene(self.model, entry.name):
                return f"the sensor {entry.name} measures the model's own scene"
        return None

    @cached_property
    def terrain_model(self) -> Any:
        """The model, with the boxes that make a terrain."""
        assert self.site is not None
        spec = self.loaded.spec.copy()
        floor = spec.geoms[self.site.floor]
        touch_as(spec, floor, self.site.tiles.add_to(spec, "distill_tile"))
        return self.compiled(spec)

    def compiled(self, spec: Any) -> Any:
        """From a changed copy of the model's MjSpec, with all that the task file adds."""
        if self.follows_feet:
            add_contact_sensors(spec, self.feet)
        model = spec.compile()
        model.opt.timestep = self.keys.timestep or model.opt.timestep
        connect(model, self.keys.action)
        return model

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets no MjSpec, and so could not add a terrain."""
        is_possible = self.why_no_terrain is None
        return vars(self) | ({"terrain_model": self.terrain_model} if is_possible else {})

    def errors(self) -> AbstractContextManager[None]:
        """Begin any refusal with the file's name."""
        return _labelled(self.label)

    def _set_up_model(self) -> None:
        keys, model = self.keys, copy.copy(self.loaded.model)
        model.opt.timestep = timestep = keys.timestep or model.opt.timestep
        self.identity = identity_of(keys, model)
        self.sensors = list(filter(None, (model.sensor(i).name for i in range(model.nsensor))))
        self.substeps = _substeps(keys.control_hz, timestep)
        self.joints = connect(model, keys.action)
        wheels = list(compress(self.joints.names, self.joints.takes_velocity))
        self.identity["action.velocity_joints"] = wheels or None  # also those that kp implies
        self.base_body = base = base_of(model, self.joints.ids[0])
        self.base_qpos = int(model.jnt_qposadr[model.body_jntadr[base]])
        self.base_dof = int(model.body_dofadr[base])
        on_ground = keys.start.on_ground
        if on_ground is None:
            on_ground = not self.loaded.is_placed
        self.start_state = start_state(model, keys.start, self.joints, base, on_ground)
        self.qpos = self.start_state["qpos"]
        self.start_height = float(self.qpos[self.base_qpos + 2])
        self.feet = find_feet(model, self.qpos, base, keys.feet)
        weighted = {*self.rewards, *self.shaping}
        self.follows_feet = any(term.__name__ in weighted for term in rewards.OF_FEET)
        self.model = self.compiled(self.loaded.spec.copy()) if self.follows_feet else model
        default_angles = self.qpos[self.joints.qpos]
        self.joint_control = joint_control_of(keys, self.joints, default_angles, self.substeps)


@contextmanager
def _labelled(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def _command_ranges(keys: TaskFile) -> Array:
    """[lowest and highest, x y yaw]"""
    ranges = {name: np.broadcast_to(getattr(keys.command, name), 2) for name in ("x", "y", "yaw")}
    for name, (lowest, highest) in ranges.items():
        if lowest > highest:
            raise InputError(f"command.{name} is an empty range. Give its lower end first.")
    return np.array(list(ranges.values()), float).T


def _code_in(keys: TaskFile) -> list[str]:
    names = (*(term.term for term in keys.observation), *keys.reward)
    return list(filter(user_code.is_code_reference, names))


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

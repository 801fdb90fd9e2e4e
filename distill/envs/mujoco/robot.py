"""The task that a task file describes: a legged robot follows a commanded velocity."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from distill.arrays import Array, Flags
from distill.envs.base import SHAPING
from distill.envs.interventions import Intervention, SensorNoise, Simulator, Walker
from distill.envs.mujoco.task import MujocoTask
from distill.envs.spaces import as_only_a_clip
from distill.envs.task import Generators
from distill.errors import InputError
from distill.maths.history import push_frame
from distill.names import named, words
from distill.robots.rewards import TERMS
from distill.robots.task_file import RobotFile
from distill.robots.terrain import turned

_PUSH_SECONDS = 2
# A task file scales its actions so that useful ones are near ±1. A wider `action.limit`, such as
# the 100 that many robots' configs give, is a safety clip that no policy reaches.
_WIDEST_ACTION = 2.0
# Each element of a rotation matrix is a sum of four products of its quaternion's elements.
_MATRIX = (
    *("+ww +xx -yy -zz", "+xy +xy -wz -wz", "+xz +xz +wy +wy"),
    *("+xy +xy +wz +wz", "+ww -xx +yy -zz", "+yz +yz -wx -wx"),
    *("+xz +xz -wy -wy", "+yz +yz +wx +wx", "+ww -xx -yy +zz"),
)
_PRODUCTS = np.array([[list(word) for word in element.split()] for element in _MATRIX]).T
_SIGNS = np.where(_PRODUCTS[0] == "+", 1.0, -1.0)[:, :, None]
_LEFT, _RIGHT = np.vectorize("wxyz".index)(_PRODUCTS[1:])


class RobotTask(MujocoTask):
    """A user's term or reward is given this object. The manual lists what it may read."""

    command: Array
    last_action: Array
    targets: Array  # kept only for a filter or a rate limit
    frames: Array  # [copies, frames, elements], oldest first; kept only for a history
    air_time: Array  # [copies, feet], as are the next three
    contact_time: Array
    swing_height: Array  # the greatest above where the foot last stood
    ground_height: Array
    foot_positions: Array
    _given_commands: Array | None = None  # by an intervention

    def __init__(self, file: RobotFile) -> None:
        keys, self.file = file.keys, file
        self.substeps, self.joint_names = file.substeps, words(file.joints.names)
        self.time_limit = max(1, round(keys.episode_seconds * keys.control_hz))
        command_seconds = min(keys.command.seconds or 1e9, file.command_seconds or 1e9)
        self.command_steps = max(1, round(command_seconds * keys.control_hz))
        self.push_steps = max(1, round(_PUSH_SECONDS * keys.control_hz))
        bounds = np.array([file.joint_control.lower, file.joint_control.upper])
        bounds[np.abs(bounds) >= 1e30] *= np.inf  # float32 would overflow
        box = named(Box(*bounds.astype(np.float32)), self.joint_names)
        is_clip = (np.abs(bounds).min(0) > _WIDEST_ACTION).any()
        self.action_space = as_only_a_clip(box) if is_clip and np.isfinite(bounds).any() else box

    def load_model(self) -> Any:
        return self.file.model

    def setup(self) -> None:
        file = self.file
        self.qpos, self.qvel, self.ctrl = self.sim.qpos, self.sim.qvel, self.sim.ctrl
        self._keep("command", 3)
        self._keep("last_action", len(self.joint_names))
        if file.joint_control.remembers_targets:
            self._keep("targets", len(self.joint_names))
        if file.follows_feet:
            for name in ("air_time", "contact_time", "swing_height", "ground_height"):
                self._keep(name, len(file.feet.bodies))
            self._keep("foot_positions", len(file.feet.bodies), 3)
        self._push_dofs = file.base_dof + np.arange(2)
        self._find_views()
        self._measure()
        with file.errors():
            self.controller = file.controller(self)
            self._rewards, self._shaping = map(self._terms, (file.rewards, file.shaping))
        observation = self.controller.observation
        if any(entry.term == "sensor" for entry in file.keys.observation):
            self.sensordata = self.sim.sensordata  # copied at every step once it is asked for
        self._has_history = observation.layout.depth > 1
        if self._has_history:
            self._keep("frames", observation.layout.depth, len(observation.scale))
        names = observation.names
        self.observation_space = named(Box(-np.inf, np.inf, (len(names),), np.float32), names)

    def start(self, ids: Array, rng: Generators) -> None:
        file, speed = self.file, self.file.keys.start.speed
        for name, values in file.start_state.items():
            self.sim.bind(name)[ids, : len(values)] = values  # a terrain adds mocap bodies
        self.qvel[ids, file.base_dof : file.base_dof + 6] = rng.uniform(-speed, speed, 6)
        self._draw_commands(ids)
        control = file.joint_control
        if control.remembers_targets:
            self.targets[ids] = control.first_targets

    def after_start(self, ids: Array) -> None:
        self._measure()
        if self.file.follows_feet:
            self.foot_positions[ids] = self.sim.geom_xpos[ids][:, self.file.feet.geoms]
            self.ground_height[ids] = self.foot_positions[ids, :, 2]
        if self._has_history:
            observation, frames = self.controller.observation, self.frames[ids]
            observation.layout.push(frames, observation.frame(self)[ids], np.ones(len(ids), bool))
            self.frames[ids] = frames

    def step(self, actions: Array) -> None:
        file, joints = self.file, self.controller.joints
        applied = joints.limited(actions)
        issued = applied if actions is self.issued_actions else joints.limited(self.issued_actions)
        if file.push:
            self._push()
        self._drive(joints.targets(applied))
        self.action_change, self.last_action = issued - self.last_action, issued
        self._measure()
        if file.follows_feet:
            self._follow_feet()
        # Both are for the command that the policy saw, so they come before the next one.
        self._reward = self._total(self._rewards)
        self._info = {SHAPING: self._total(self._shaping)} if self._shaping else {}
        is_due = self.elapsed % self.command_steps == 0
        if is_due.any():
            self._draw_commands(np.flatnonzero(is_due))
        if self._given_commands is not None:
            np.copyto(self.command, self._given_commands, where=~np.isnan(self._given_commands))
            self._given_commands = None
        if self._has_history:
            push_frame(self.frames, self.controller.observation.frame(self))

    def observe(self) -> Array:
        observation = self.controller.observation
        if self._has_history:
            return observation.layout.observations(self.frames)
        return observation.frame(self)

    def reward(self, actions: Array) -> Array:
        return self._reward

    def terminated(self) -> Flags:
        return self.fallen

    def info(self) -> Mapping[str, Array]:
        return self._info

    @property
    def quaternion(self) -> Array:
        """The base's orientation, as w, x, y, z."""
        return self._quaternions.T

    @property
    def euler_angles(self) -> Array:
        """Roll, pitch and yaw: turns about x, then about the world's y and z."""
        (xx, _, _), (yx, _, _), (zx, zy, zz) = self._rotations
        return np.stack([np.arctan2(zy, zz), np.arcsin(-zx.clip(-1, 1)), np.arctan2(yx, xx)], 1)

    def heights_over_ground(self, points: Array) -> Array:
        """The base's height over the ground at points [n, 2] ahead of it and to its left."""
        (xx, _, _), (yx, _, _), _ = self._rotations
        places = self._position[:, None, :2] + turned(points, np.arctan2(yx, xx)[:, None])
        return self._position[:, 2:] - self._ground_heights(places)

    def _ground_heights(self, places: Array) -> Array:
        """At the world's points [copies, n, 2]."""
        return self.file.scene.heights(places, self._position[:, 2:])

    def _base_heights(self) -> Array:
        return self._position[:, 2]

    def _intervene(self, intervention: Intervention) -> None:
        super()._intervene(intervention)
        self._given_commands = intervention.commands
        if intervention.terrain is not None:
            self._lay(intervention.terrain)

    def _lay(self, terrain: Array) -> None:
        raise NotImplementedError("only a TerrainRobot has the boxes that make a terrain")

    def _draw_commands(self, ids: Array) -> None:
        rng, standing = self.rng[ids], self.file.keys.command.standing
        self.command[ids] = rng.uniform(*self.file.commands)
        if standing:
            self.command[ids[rng.random() < standing]] = 0

    def _simulator(self) -> Simulator:
        observation = self.controller.observation
        sigma = observation.noise * np.abs(observation.scale)
        sensors = SensorNoise(sigma, observation.is_measured, observation.layout)
        walker = Walker(self.file.commands, self.file.why_no_terrain)
        return replace(super()._simulator(), sensors=sensors, walker=walker)

    def _push(self) -> None:
        is_due = self.elapsed % self.push_steps == self.push_steps // 2
        if is_due.any():
            pushes = self.rng[is_due].uniform(-self.file.push, self.file.push, 2)
            self.qvel[np.ix_(is_due, self._push_dofs)] += pushes

    def _drive(self, targets: Array) -> None:
        control = self.controller.joints
        if not control.remembers_targets:
            self._hold(targets, self.substeps)
            return
        targets = control.rate_limited(targets, self.targets)
        for _ in range(control.filter_passes):
            self.targets = control.filtered(targets, self.targets)
            self._hold(self.targets, self.substeps // control.filter_passes)

    def _hold(self, targets: Array, substeps: int) -> None:
        joints = self.file.joints
        if not joints.computes_torque:
            self.ctrl[:, self._controls_at] = targets * joints.gears
            self._simulate(substeps)
            return
        for _ in range(substeps):
            angles, rates = self.qpos[:, joints.qpos], self.qvel[:, joints.dofs]
            torques = self.controller.joints.torques(targets, angles, rates)
            self.ctrl[:, joints.actuators] = torques / joints.gears
            self._simulate(1)

    def _find_views(self) -> None:
        """Beside a fast simulator each NumPy call counts, so whatever can be is done once."""
        file, fall = self.file, self.file.keys.fall
        pose, velocity = self.qpos[:, file.base_qpos :], self.qvel[:, file.base_dof :]
        self._quaternions, self._velocities = pose[:, 3:7].T, velocity[:, :3].T[:, None]
        self._position, self.angular_velocity = pose[:, :3], velocity[:, 3:6]
        places = file.joints.qpos, file.joints.dofs, file.joints.actuators
        self._angles_at, self._rates_at, self._controls_at = map(_slice_if_in_order, places)
        self._wheels = np.flatnonzero(file.joints.takes_velocity)
        self._lowest = -np.inf if fall.height is None else fall.height
        self._least_upright = np.cos(np.radians(fall.tilt_degrees)) if fall.tilt_degrees else -2

    def _measure(self) -> None:
        """From the state itself, which does not lag as derived fields do."""
        quaternions = self._quaternions.copy()
        rotations = (quaternions[_LEFT] * quaternions[_RIGHT] * _SIGNS).sum(0).reshape(3, 3, -1)
        self.linear_velocity = (rotations * self._velocities).sum(0).T
        self._rotations, self.gravity = rotations, -rotations[2].T
        self.joint_positions = (
            self.qpos[:, self._angles_at] - self.file.joint_control.default_angles
        )
        if len(self._wheels):  # whose angles grow without bound
            self.joint_positions[:, self._wheels] = 0
        self.joint_velocities = self.qvel[:, self._rates_at]
        self.height = self._base_heights()
        self.fallen = (self.height < self._lowest) | (rotations[2, 2] < self._least_upright)

    def _follow_feet(self) -> None:
        feet = self.file.feet
        is_down, positions = feet.are_down(self.sim.sensordata), self.sim.geom_xpos[:, feet.geoms]
        self.foot_velocities = (positions - self.foot_positions) / self.dt
        self.landed_after = self.air_time * is_down  # the seconds of a swing that has just ended
        lift = positions[:, :, 2] - self.ground_height
        self.swing_height = np.maximum(self.swing_height * (self.air_time > 0), lift)
        self.ground_height = np.where(is_down, positions[:, :, 2], self.ground_height)
        self.air_time = (self.air_time + self.dt) * ~is_down
        self.contact_time, self.foot_positions = (self.contact_time + self.dt) * is_down, positions

    def _terms(self, weights: dict[str, float]) -> list[tuple[float, Callable[[Any], Array]]]:
        return [
            (weight, TERMS.get(name) or self._own_reward(name)) for name, weight in weights.items()
        ]

    def _own_reward(self, name: str) -> Callable[[Any], Array]:
        function = self.file.function(name, "reward")

        def reward(robot: RobotTask) -> Array:
            values = function(robot)
            if values.shape[1] != 1:
                raise InputError(f"the reward {name} must give one number for each copy.")
            return values[:, 0]

        return reward

    def _total(self, terms: list[tuple[float, Callable[[Any], Array]]]) -> Array:
        return sum((weight * term(self) for weight, term in terms), np.zeros(self.count))


def _slice_if_in_order(indices: Array) -> Array | slice:
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices

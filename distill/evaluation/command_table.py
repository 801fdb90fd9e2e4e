"""A robot under steady commands, from standing to its fastest: its speeds and its torques."""

from contextlib import closing
from dataclasses import dataclass
from itertools import product

import numpy as np
from msgspec.structs import replace

from distill.arrays import Array
from distill.envs.mujoco.commanded_robot import CommandedRobot
from distill.envs.task_envs import TaskEnvs
from distill.evaluation.play import policy_player
from distill.policies.policy import Policy
from distill.robots.schema import USUAL_TILT, Fall, TaskFile
from distill.robots.task_file import RobotFile
from distill.training.engine import Engine

AXES, UNITS = ("x", "y", "yaw"), ("m/s", "m/s", "rad/s")
_SHARES_OF_FASTEST = (0.25, 0.5, 1.0)
_NEAR_A_CORNER = 0.8  # of the way to it
_LEAST_START_SPEED = 0.1  # or a command's episodes would all be the same


@dataclass(frozen=True)
class SteadyCommand:
    velocity: tuple[float, ...]  # x, y, yaw
    axis: int | None = None  # the one that it is to test; None for standing, or a mix
    is_fastest: bool = False  # in its direction

    @property
    def asked(self) -> float:
        return 0.0 if self.axis is None else self.velocity[self.axis]

    def __str__(self) -> str:
        if not any(self.velocity):
            return "stand"
        if self.axis is None:
            return ", ".join(f"{a} {v:+.2g}" for a, v in zip(AXES, self.velocity, strict=True) if v)
        return f"{AXES[self.axis]} {self.asked:+.3g} {UNITS[self.axis]}"


@dataclass(frozen=True)
class Torques:
    peak: float
    joint: str  # at which the peak was
    share_at_limit: float  # of the time, for which some joint was at its torque limit


@dataclass(frozen=True)
class Response:
    command: SteadyCommand
    episodes: int
    falls: int
    reward: float  # for tracking, of a step; the steps after a fall count as 0
    velocity: Array | None  # the mean once it has settled; None if it always fell before that
    torques: Torques | None

    @property
    def reached(self) -> float | None:
        """Along the command's axis. For standing, the speed at which it drifts."""
        if self.velocity is None:
            return None
        axis = self.command.axis
        return float(np.hypot(*self.velocity[:2]) if axis is None else self.velocity[axis])


@dataclass(frozen=True)
class Schedule:
    episodes: int = 3  # of each command
    seconds: float = 5.0
    settling_seconds: float = 1.5  # which the mean velocity leaves out
    measures_torque: bool = True
    ends_at_a_fall: bool = False  # of any episode


def steady_commands(file: RobotFile) -> list[SteadyCommand]:
    """Standing; then along each axis and in each direction, slow to fastest within its range."""
    lowest, highest = file.commands
    commands = [SteadyCommand((0.0, 0.0, 0.0))]
    for axis in range(3):
        for fastest in (max(highest[axis], 0), min(lowest[axis], 0)):
            speeds = np.clip(fastest * np.array(_SHARES_OF_FASTEST), lowest[axis], highest[axis])
            for speed in dict.fromkeys(speeds.tolist() if fastest else ()):
                velocity = np.clip(0.0, lowest, highest)
                velocity[axis] = speed
                commands.append(SteadyCommand(tuple(velocity.tolist()), axis, speed == fastest))
    return commands


def mixed_commands(file: RobotFile) -> list[SteadyCommand]:
    """Near the eight corners of the ranges. The first four are balanced along every axis too.

    Sound policies often ignore a slow command along one axis, and follow it once they walk.
    """
    lowest, highest = file.commands
    rest = np.clip(0.0, lowest, highest)
    low, high = rest + _NEAR_A_CORNER * (file.commands - rest)
    corners = sorted(product((True, False), repeat=3), key=lambda corner: sum(corner) % 2)
    return [SteadyCommand(tuple(np.where(corner, high, low).tolist())) for corner in corners]


def on_flat_ground(file: RobotFile, keys: TaskFile | None = None) -> RobotFile:
    """The file, or these values in it: paid for tracking alone, in episodes that a fall ends."""
    keys, fall = keys or file.keys, file.keys.fall
    if fall == Fall():
        fall = Fall(tilt_degrees=USUAL_TILT)
    start = replace(keys.start, speed=keys.start.speed or _LEAST_START_SPEED)
    flat = file.with_keys(replace(keys, obstacles=False, reward={}, start=start, fall=fall))
    lowered = file.start_height - flat.start_height
    if fall.height is None or flat.loaded.completions == file.loaded.completions:
        return flat
    # It may have stood on what was cleared away.
    return flat.with_keys(replace(flat.keys, fall=replace(fall, height=fall.height - lowered)))


def play_commands(
    file: RobotFile,
    policy: Policy,
    engine: Engine,
    commands: list[SteadyCommand],
    seed: int,
    schedule: Schedule,
) -> list[Response]:
    """Every command's episodes start from the same states, and all run at once."""
    velocities = np.repeat([each.velocity for each in commands], schedule.episodes, 0)
    robot = CommandedRobot(file, velocities, schedule.measures_torque)
    seeds = [seed + number for _ in commands for number in range(schedule.episodes)]
    is_up, sums = np.ones(len(seeds), bool), np.zeros((len(seeds), 3))
    settled_steps, returns = np.zeros(len(seeds)), np.zeros(len(seeds))
    length = max(1, round(schedule.seconds * file.keys.control_hz))
    with closing(TaskEnvs(file.label, robot, len(seeds), engine.threads)) as envs:
        fitted = policy.fitted_to(envs)
        observations, act = envs.reset(seeds), policy_player(fitted, engine.forward(fitted))(seeds)
        for number in range(length):
            step = envs.advance(act(observations, np.full(len(seeds), number == 0)))
            is_up &= ~step.terminated
            returns += np.where(is_up, step.rewards, 0)
            observations = np.where(is_up[:, None], step.reached, observations)
            if (number + 1) * robot.dt > schedule.settling_seconds:
                sums[is_up] += robot.velocity[is_up]
                settled_steps += is_up
            if not (is_up.all() if schedule.ends_at_a_fall else is_up.any()):
                break
            if step.terminated.any():
                envs.keep_only(is_up)
    responses = []
    for number, command in enumerate(commands):
        own = slice(number * schedule.episodes, (number + 1) * schedule.episodes)
        steps = settled_steps[own].sum()
        responses.append(
            Response(
                command,
                schedule.episodes,
                falls=int((~is_up[own]).sum()),
                reward=float(returns[own].mean() / length),
                velocity=sums[own].sum(0) / steps if steps else None,
                torques=_torques(robot, own) if schedule.measures_torque else None,
            )
        )
    return responses


def _torques(robot: CommandedRobot, copies: slice) -> Torques:
    peaks = robot.peak_torques[copies].max(0)
    share = robot.steps_at_limit[copies].sum() / robot.physics_steps[copies].sum()
    return Torques(float(peaks.max()), robot.file.joints.names[peaks.argmax()], float(share))

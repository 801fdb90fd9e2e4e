"""What playing a robot shows beside its speeds, each as a sentence."""

from contextlib import closing

import numpy as np
from msgspec.structs import replace

from distill.envs.mujoco.commanded_robot import CommandedRobot
from distill.envs.task_envs import TaskEnvs
from distill.errors import listed
from distill.evaluation.command_table import AXES, UNITS, Response
from distill.robots.task_file import RobotFile
from distill.training.engine import Engine

_DEAD = 0.25  # of the command: a robot that reaches less is taken to ignore it
_NOTABLE_DRIFT = 0.1  # m/s, or rad/s
_PROBE_SECONDS = 0.2  # longer than an actuator's delay


def dead_zones(table: list[Response]) -> list[str]:
    found = []
    for axis, (name, unit) in enumerate(zip(AXES, UNITS, strict=True)):
        rows = [each for each in table if each.command.axis == axis and each.reached is not None]
        ignored = [each.command.asked for each in rows if _is_ignored(each)]
        if ignored:
            speeds = listed([f"{each:+.3g}" for each in sorted(ignored)], 6)
            found.append(f"dead zone: from standing, it ignores {name} {speeds} {unit}.")
    return found


def _is_ignored(response: Response) -> bool:
    return (response.reached or 0.0) / response.command.asked < _DEAD


def drift(standing: Response) -> str | None:
    if standing.velocity is None or np.abs(standing.velocity).max() < _NOTABLE_DRIFT:
        return None
    speed, turn = standing.reached, standing.velocity[2]
    return f"told to stand, it drifts at {speed:.2f} m/s and turns at {turn:.2f} rad/s."


def ineffective_actions(file: RobotFile, engine: Engine) -> str | None:
    """Each action is held at 1 and at −1, beside a robot with no action."""
    count = len(file.joints.names)
    actions = np.vstack([np.eye(count), -np.eye(count), np.zeros(count)])
    still = file.with_keys(replace(file.keys, start=replace(file.keys.start, speed=0.0)))
    robot = CommandedRobot(still, np.zeros((len(actions), 3)))
    with closing(TaskEnvs(file.label, robot, len(actions), engine.threads)) as envs:
        envs.reset([0] * len(actions))
        for _ in range(max(1, round(_PROBE_SECONDS / robot.dt))):
            envs.advance(actions)
        is_unmoved = (robot.qvel[:-1] == robot.qvel[-1]).all(1).reshape(2, count).all(0)
    names = [file.joints.names[i] for i in np.flatnonzero(is_unmoved)]
    if not names:
        return None
    return f"the action of {listed(names, 6)} has no effect. Check its scale, gains and limits."

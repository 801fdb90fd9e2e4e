"""A controller as a player of episodes, on the simulator's raw readings."""

from collections.abc import Sequence

import numpy as np

from distill.arrays import Array, Flags, Floats
from distill.envs.mujoco.robot import RobotTask
from distill.evaluation.play import Act, Player
from distill.export.controller.program import ControllerProgram
from distill.export.controller.simulated import SimulatorsTargets, readings_of
from distill.export.controller.steps import ControllerRunner, differ, disagreement
from distill.policies.network_policy import NetworkPolicy


def controller_player(
    runner: ControllerRunner, controller: ControllerProgram, policy: NetworkPolicy, task: RobotTask
) -> Player:
    """The simulator takes actions, since its disturbances and rewards are in those.

    So it is given the controller's action, and the targets that it makes of that must be the
    controller's own.
    """

    def player(seeds: Sequence[int]) -> Act:
        state = np.zeros((task.count, runner.state_size), np.float32)
        due = SimulatorsTargets(controller, task.count)

        def act(observations: Floats, _: Flags) -> Array:
            starts = task.elapsed == 0
            state[starts] = 0
            readings = readings_of(task, controller, observations, policy)
            targets, state[:] = runner.control(readings, state)
            actions = state[:, : len(controller.robot.in_sdk_order)].copy()
            if differ(targets, due(actions, starts)).any():
                raise disagreement(runner, "in closed loop")
            return actions

        return act

    return player

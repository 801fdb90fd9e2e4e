"""An exported file as a player of episodes."""

from collections.abc import Sequence

from distill.arrays import Array, Flags, Floats
from distill.envs.mujoco.robot import RobotTask
from distill.evaluation.case import Case
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.play import Act, Player, through_sensors
from distill.evaluation.scorer import PlayerInCase
from distill.export.building.built import Built
from distill.export.controller.player import controller_player
from distill.export.runners import Runner
from distill.policies.network_policy import NetworkPolicy


def file_player(runner: Runner, policy: NetworkPolicy) -> Player:
    """Plays the file that was exported from `policy`, through that policy's sensors."""
    space = policy.action_space

    def player(seeds: Sequence[int]) -> Act:
        state = policy.initial_state(len(seeds))

        def act(observations: Floats, starts: Flags) -> Array:
            state[starts] = 0
            actions, state[:] = runner.act(policy.view(observations), state)
            return actions.reshape(len(seeds), *(space.shape or ())).astype(space.dtype)

        return act

    return through_sensors(player, policy.sensors)


def acting_as_file(runner: Runner, policy: NetworkPolicy) -> PlayerInCase:
    return lambda _, case: file_player(runner, policy.in_case(case.name))


def acting_as_built(built: Built, policy: NetworkPolicy) -> PlayerInCase:
    """Through its controller, if it has one. Noise and delay are added to the observation, which a
    controller does not take, so under those its network plays alone.
    """

    def player(evaluator: Evaluator, case: Case) -> Player:
        acting, envs, whole = policy.in_case(case.name), evaluator.envs, built.controller
        is_exact = envs.has_exact_sensors and policy.sensors.are_exact
        if whole and is_exact and isinstance(envs.task, RobotTask):
            return controller_player(whole.runner, whole.program, acting, envs.task)
        assert built.runner is not None
        return file_player(built.runner, acting)

    return player

"""An exported file as a player of episodes."""

from collections.abc import Sequence

from distill.arrays import Array, Flags, Floats
from distill.evaluation.play import Act, Player, through_sensors
from distill.evaluation.scorer import PlayerInCase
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

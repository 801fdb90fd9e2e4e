"""Playing whole episodes from fixed seeds."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space

from distill.arrays import Array, Flags, Floats
from distill.envs.base import Envs, Step
from distill.policies.policy import Forward, Policy
from distill.policies.sensors import Readings, Sensors
from distill.training.team import Team

log = logging.getLogger(__name__)

# Given the episodes' seeds, a function from their observations to their actions.
Player = Callable[[Sequence[int]], Callable[[Floats], Array]]
# Sees each step: the episodes' numbers (−1 for those that are over), observations and actions.
Witness = Callable[[Array, Floats, Array, Step], None]


@dataclass(frozen=True)
class Episodes:
    returns: Array
    lengths: Array
    terminated: Flags  # ended by the environment, before any time limit
    cut_off: int  # how many reached the cap on an environment with no time limit


def play(
    envs: Envs,
    player: Player,
    count: int,
    seed: int,
    max_steps: int,
    witness: Witness | None = None,
) -> Episodes:
    """Each episode is played to its end, so that short ones are not favoured."""
    cap = envs.time_limit or max_steps
    shape = (math.ceil(count / envs.count), envs.count)
    numbers = np.arange(math.prod(shape)).reshape(shape)
    returns, lengths, running = np.zeros(shape), np.zeros(shape, np.int64), numbers < count
    terminated = np.zeros(shape, bool)
    for wave in range(len(numbers)):
        seeds = [seed + number for number in numbers[wave].tolist()]
        observations, act = envs.reset(seeds), player(seeds)
        for _ in range(cap):
            step = envs.step(actions := act(observations))
            if witness is not None:
                witness(np.where(running[wave], numbers[wave], -1), observations, actions, step)
            observations = step.observations
            returns[wave] += step.rewards * running[wave]
            lengths[wave] += running[wave]
            terminated[wave] |= running[wave] & step.terminated
            running[wave] &= ~(step.terminated | step.truncated)
            if not running[wave].any():
                break
    if cut_off := int(running.sum()):
        log.warning(
            "%s states no time limit: %d of %d episodes were cut off at %d steps (eval.max_steps).",
            envs.name,
            cut_off,
            count,
            cap,
        )
    return Episodes(
        returns.ravel()[:count], lengths.ravel()[:count], terminated.ravel()[:count], cut_off
    )


def policy_player(policy: Policy, forward: Forward, stochastic: bool = False) -> Player:
    def start(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        state = policy.initial_state(len(seeds))
        # Two words of seed, or this would repeat the stream that the environment draws from.
        rng = np.random.default_rng([seeds[0], 1]) if stochastic or policy.is_generative else None

        def act(observations: Floats) -> Array:
            _, _, actions, state[:] = policy.act(observations, state, rng, forward)
            return actions

        return act

    return through_sensors(start, policy.sensors)


def showing_progress(player: Player, team: Team) -> Player:
    def start(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        act = player(seeds)

        def show_and_act(observations: Floats) -> Array:
            team.show_progress()
            return act(observations)

        return show_and_act

    return player if team.size == 1 else start


def through_sensors(player: Player, sensors: Sensors) -> Player:
    def start(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        act, sense = player(seeds), Readings(sensors, np.random.default_rng([seeds[0], 5]))
        starts = np.ones(len(seeds), bool)

        def sense_and_act(observations: Floats) -> Array:
            readings, starts[:] = sense(observations, starts), False
            return act(readings)

        return sense_and_act

    return player if sensors.are_exact else start


def random_player(action_space: Space) -> Player:
    def start(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        batch = batch_space(action_space, len(seeds))
        batch.seed(seeds[0] + 2**40)
        return lambda _: batch.sample()

    return start

"""Playing whole episodes from fixed seeds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.base import Envs, Step
from distill.policies.policy import Forward, Policy
from distill.policies.sensors import Readings, Sensors
from distill.seeds import Stream

# A policy for evaluation: given the episodes' seeds, a function from observations to actions.
Player = Callable[[Sequence[int]], Callable[[Floats], Array]]
# Called at each step with the episodes' numbers (−1 once over), observations, actions and result.
StepObserver = Callable[[Array, Floats, Array, Step], None]


@dataclass(frozen=True)
class Episodes:
    cut_off: int  # how many reached the cap on an environment with no time limit
    returns: Array
    lengths: Array
    terminated: Flags  # ended by the environment, and not by a time limit alone
    ended_early: Flags  # terminated before the time limit
    action_changes: Array  # each episode's sum, over its steps, of the action's mean squared change

    def first(self, count: int) -> "Episodes":
        columns = self.returns, self.lengths, self.terminated, self.ended_early, self.action_changes
        return Episodes(min(self.cut_off, count), *(each[:count] for each in columns))

    def describe(self, who: str = "") -> Tree:
        """The episodes' statistics as JSON, with the prefix `who` before each key."""
        figures = {
            "return_mean": float(self.returns.mean()),
            "return_std": float(self.returns.std()),
            "early_ends": int(self.ended_early.sum()),
            "action_rate": action_rate(self.action_changes, self.lengths),
        }
        return {who + name: value for name, value in figures.items()}


def action_rate(changes: Array, lengths: Array) -> float | None:
    """The RMS change of the action in one step. None if no episode has two steps."""
    pairs = int((lengths - 1).sum())
    return math.sqrt(changes.sum() / pairs) if pairs > 0 else None


def play(
    envs: Envs,
    player: Player,
    count: int,
    seed: int,
    max_steps: int,
    observer: StepObserver | None = None,
) -> Episodes:
    """Play `count` episodes, each to its end, so that short ones are not favoured."""
    cap = envs.time_limit or max_steps
    shape = (math.ceil(count / envs.count), envs.count)
    numbers = np.arange(math.prod(shape)).reshape(shape)
    returns, lengths, running = np.zeros(shape), np.zeros(shape, np.int64), numbers < count
    terminated, early, changes = np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape)
    for wave in range(len(numbers)):
        seeds = [seed + number for number in numbers[wave].tolist()]
        observations, act = envs.reset(seeds), player(seeds)
        previous = None
        for _ in range(cap):
            actions = act(envs.sensed(observations))
            taken = actions.reshape(envs.count, -1).astype(float)
            if previous is not None:
                changes[wave] += np.square(taken - previous).mean(1) * running[wave]
            step, previous = envs.step(actions), taken
            if observer is not None:
                observer(np.where(running[wave], numbers[wave], -1), observations, actions, step)
            observations = step.observations
            returns[wave] += step.rewards * running[wave]
            lengths[wave] += running[wave]
            terminated[wave] |= running[wave] & step.terminated
            early[wave] |= running[wave] & step.terminated & ~step.truncated
            running[wave] &= ~(step.terminated | step.truncated)
            if not running[wave].any():
                break
    columns: list[Array] = [returns, lengths, terminated, early, changes]
    return Episodes(int(running.sum()), *(each.ravel()[:count] for each in columns))


def policy_player(policy: Policy, forward: Forward, stochastic: bool = False) -> Player:
    def start(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        state, samples = policy.initial_state(len(seeds)), stochastic or policy.is_generative
        rng = Stream.SAMPLED_ACTIONS.generator(seeds[0]) if samples else None

        def act(observations: Floats) -> Array:
            _, _, actions, state[:] = policy.act(observations, state, rng, forward)
            return actions

        return act

    return through_sensors(start, policy.sensors)


def before_each_step(player: Player, hook: Callable[[], None]) -> Player:
    def start(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        act = player(seeds)

        def hook_and_act(observations: Floats) -> Array:
            hook()
            return act(observations)

        return hook_and_act

    return start


def through_sensors(player: Player, sensors: Sensors) -> Player:
    def start(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        act, sense = player(seeds), Readings(sensors, Stream.SENSORS.generator(seeds[0]))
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


def constant_player(action: Array) -> Player:
    return lambda seeds: lambda _: np.repeat(action[None], len(seeds), axis=0)

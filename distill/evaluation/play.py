"""Playing whole episodes, from fixed seeds where the environment has those."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space

from distill.arrays import Array, Flags, Floats
from distill.envs.base import PROGRESS, Envs, Step
from distill.envs.spaces import is_only_a_clip
from distill.envs.success import Successes
from distill.errors import InputError
from distill.evaluation.episodes import Episodes
from distill.policies.policy import Forward, Policy
from distill.policies.sensors import Readings, Sensors
from distill.seeds import Stream

# From observations, and flags for those that begin an episode, to actions.
Act = Callable[[Floats, Flags], Array]
Player = Callable[[Sequence[int]], Act]  # a policy for evaluation, given the episodes' seeds
# Called at each step with the episodes' numbers (−1 once over), observations, actions and result.
StepObserver = Callable[[Array, Floats, Array, Step], None]


def play(
    envs: Envs,
    player: Player,
    count: int,
    seed: int,
    max_steps: int,
    observer: StepObserver | None = None,
    is_sample: bool = False,
) -> Episodes:
    """Play `count` episodes, each to its end, so that short ones are not favoured.

    A sample is cut off at `max_steps` even where the time limit is later.
    """
    # Some simulators' episodes outlast their stated limit, which they count from the last success.
    cap, cut_off = max_steps if is_sample else max(envs.time_limit or 0, max_steps), 0
    shape = (math.ceil(count / envs.count), envs.count)
    numbers = np.arange(math.prod(shape)).reshape(shape)
    returns, lengths = np.zeros(shape), np.zeros(shape, np.int64)
    terminated, early, changes = np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape)
    progress, has_progress = np.zeros(shape), False
    successes = [Successes(envs.count) for _ in numbers]
    for wave in range(len(numbers)):
        seeds = [seed + number for number in numbers[wave].tolist()]
        observations, act = envs.reset(seeds), player(seeds)
        # A copy that cannot be reset waits for the episode that it is in to end.
        waiting = (numbers[wave] < count) & (not envs.can_reset)
        running, starts = (numbers[wave] < count) & ~waiting, np.ones(envs.count, bool)
        previous, steps = np.zeros((1, 1)), 0
        while running.any() or waiting.any():
            actions = act(envs.sensed(observations), starts)
            taken = actions.reshape(envs.count, -1).astype(float)
            changes[wave] += np.square(taken - previous).mean(1) * (running & ~starts)
            step, previous, steps = envs.step(actions), taken, steps + 1
            if observer is not None and running.any():
                observer(np.where(running, numbers[wave], -1), observations, actions, step)
            observations, done = step.observations, step.terminated | step.truncated
            returns[wave] += step.rewards * running
            lengths[wave] += running
            if step.success is not None:
                successes[wave].add(step.success, running)
            if PROGRESS in step.info:
                has_progress = True
                progress[wave] = np.maximum(progress[wave], step.info[PROGRESS][:, 0] * running)
            terminated[wave] |= running & step.terminated
            early[wave] |= running & step.terminated & ~step.truncated
            running, starts, waiting = running & ~done, waiting & done, waiting & ~done
            if steps >= cap:
                _refuse_endless(envs, waiting, cap)
                is_cut = running & (lengths[wave] >= cap)
                cut_off += int(is_cut.sum())
                running &= ~is_cut
            running |= starts
            # A player that is watched may sample every copy.
            if observer is None and (done.any() or steps == 1):
                envs.keep_only(running | waiting)
    columns: list[Array] = [returns, lengths, terminated, early, changes]
    if has_progress:
        columns.append(progress)
    played = Episodes(cut_off, *(each.ravel()[:count] for each in columns))
    return replace(played, successes=np.concatenate([each.outcomes for each in successes])[:count])


def _refuse_endless(envs: Envs, waiting: Flags, cap: int) -> None:
    if waiting.any():
        raise InputError(
            f"{envs.name} has no reset(), and some of its episodes did not end in {cap:,} steps, "
            "so no whole one can be played. Give it a reset(), or a shorter max_episode_length."
        )


def policy_player(policy: Policy, forward: Forward, stochastic: bool = False) -> Player:
    def start(seeds: Sequence[int]) -> Act:
        state, samples = policy.initial_state(len(seeds)), stochastic or policy.is_generative
        rng = Stream.SAMPLED_ACTIONS.generator(seeds[0]) if samples else None

        def act(observations: Floats, starts: Flags) -> Array:
            state[starts] = 0
            _, _, actions, state[:] = policy.act(observations, state, rng, forward)
            return actions

        return act

    return through_sensors(start, policy.sensors)


def before_each_step(player: Player, hook: Callable[[], None]) -> Player:
    def start(seeds: Sequence[int]) -> Act:
        act = player(seeds)

        def hook_and_act(observations: Floats, starts: Flags) -> Array:
            hook()
            return act(observations, starts)

        return hook_and_act

    return start


def through_sensors(player: Player, sensors: Sensors) -> Player:
    def start(seeds: Sequence[int]) -> Act:
        act, sense = player(seeds), Readings(sensors, Stream.SENSORS.generator(seeds[0]))
        return lambda observations, starts: act(sense(observations, starts), starts)

    return player if sensors.are_exact else start


def random_player(space: Space) -> Player:
    """Uniform in a box; but standard normal where that is unbounded, or is only a clip."""
    drawn = space
    if isinstance(space, Box) and is_only_a_clip(space):
        drawn = Box(-np.inf, np.inf, space.shape)

    def start(seeds: Sequence[int]) -> Act:
        batch = batch_space(drawn, len(seeds))
        batch.seed(seeds[0] + 2**40)
        if drawn is not space and isinstance(space, Box):
            return lambda *_: batch.sample().clip(space.low, space.high)
        return lambda *_: batch.sample()

    return start


def constant_player(action: Array) -> Player:
    return lambda seeds: lambda *_: np.repeat(action[None], len(seeds), axis=0)

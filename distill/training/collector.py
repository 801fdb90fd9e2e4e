"""Collecting rollouts."""

import logging
import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.base import Envs
from distill.policies.policy import Forward, Policy

log = logging.getLogger(__name__)

# Far above the seeds that evaluation uses, and within what every simulator accepts.
TRAINING_SEEDS = (2**30, 2**31)


@dataclass(frozen=True)
class Rollout:
    """Arrays are [time, environment, …]."""

    observations: Floats  # raw; one time step longer than the rest
    states: Floats  # the policy's, as it met each observation
    starts: Flags  # the observation is an episode's first
    parameters: Floats  # of the distribution that the policy gave
    choices: Floats  # as drawn, before clipping
    rewards: Array
    terminated: Flags
    done: Flags
    last_observations: Floats  # of the episodes that ended, in the order of `done.nonzero()`
    real: Flags  # false for a step that an environment spent on resetting

    @cached_property
    def size(self) -> int:
        """The number of transitions."""
        return int(self.real.sum())

    def rows(self, array: Array) -> Array:
        """One row a transition."""
        rows = array[: len(self.real)].reshape(self.real.size, math.prod(array.shape[2:]))
        return rows if self.size == self.real.size else rows[self.real.ravel()]


class Collector:
    observations: Floats
    state: Floats
    returns: Array  # of the episodes under way
    lengths: Array

    def __init__(
        self, envs: Envs, policy: Policy, forward: Forward, rng: np.random.Generator, window: int
    ) -> None:
        self.envs, self.policy, self.forward, self.rng = envs, policy, forward, rng
        self.episodes = 0
        self.recent: deque[tuple[float, int]] = deque(maxlen=window)  # returns and lengths
        self._start_episodes()

    def collect(self, steps: int, sample: bool) -> Rollout:
        observations, all_real = [self.observations], np.ones(self.envs.count, bool)
        records: list[tuple[Array, ...]] = []
        last_observations: list[Floats] = []
        has_transition = False
        while len(records) < steps or not has_transition:
            before = self.state.copy(), self.lengths == 0
            parameters, self.state = self.forward(self.observations, self.state)
            choices = self.policy.choose(parameters, self.rng if sample else None)
            step = self.envs.step(self.policy.actions(choices))
            real = all_real if step.idle is None else ~step.idle
            has_transition = has_transition or bool(real.any())
            self.observations = step.observations
            self.returns += step.rewards
            self.lengths += real
            if (done := step.terminated | step.truncated).any():
                last_observations.extend(step.reached[done])
                self._end_episodes(done)
            self.state[self.lengths == 0] = 0
            observations.append(step.observations)
            records.append(
                (*before, parameters, choices, step.rewards, step.terminated, done, real)
            )
        *columns, real = map(np.array, zip(*records, strict=True))
        last = np.array(last_observations, np.float32).reshape(-1, self.observations.shape[1])
        return Rollout(np.array(observations), *columns, last, real)  # type: ignore[call-arg]

    def metrics(self) -> dict[str, float]:
        mean_return, mean_length = np.mean(self.recent or [(np.nan, np.nan)], axis=0).tolist()
        return {"episodes": self.episodes, "return_mean": mean_return, "length_mean": mean_length}

    def snapshot(self) -> Tree:
        running = ("observations", "state", "returns", "lengths")
        return {
            "envs": self.envs.snapshot(),
            "running": {name: getattr(self, name) for name in running},
            "episodes": self.episodes,
            "recent": list(self.recent),
        }

    def restore(self, saved: Tree) -> None:
        self.episodes = saved["episodes"]
        self.recent.extend(map(tuple, saved["recent"]))
        if saved["envs"] is None:
            log.warning(
                "the state of %s cannot be saved, so its episodes start afresh, "
                "and the result will differ from an unbroken run's.",
                self.envs.name,
            )
            self._start_episodes()
            return
        self.envs.restore(saved["envs"])
        for name, array in saved["running"].items():
            setattr(self, name, array.copy())

    def _start_episodes(self) -> None:
        count = self.envs.count
        first_seed = int(self.rng.integers(TRAINING_SEEDS[0], TRAINING_SEEDS[1] - count))
        self.observations = self.envs.reset(range(first_seed, first_seed + count))
        self.state = self.policy.initial_state(count)
        self.returns, self.lengths = np.zeros(count), np.zeros(count, np.int64)

    def _end_episodes(self, done: Flags) -> None:
        ended = list(zip(self.returns[done].tolist(), self.lengths[done].tolist(), strict=True))
        self.recent.extend(ended)
        self.episodes += len(ended)
        self.returns[done], self.lengths[done] = 0, 0

"""Collecting rollouts."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.base import Envs
from distill.policies.policy import Forward, Policy
from distill.policies.sensors import Readings
from distill.training.recent import RecentEpisodes
from distill.training.rollout import Rollout
from distill.training.team import Team

log = logging.getLogger(__name__)

# Far above the seeds that evaluation uses, and within what every simulator accepts.
TRAINING_SEEDS = (2**30, 2**31)


class Pilot(Protocol):
    """Someone who watches each step, and may take it instead."""

    def steer(self, observations: Floats, starts: Flags, choices: Floats) -> Floats: ...


class Collector:
    readings: Floats
    observations: Floats
    state: Floats
    returns: Array  # of the episodes under way
    lengths: Array

    def __init__(
        self, envs: Envs, policy: Policy, forward: Forward, rng: np.random.Generator, window: int
    ) -> None:
        self.envs, self.policy, self.forward, self.rng = envs, policy, forward, rng
        self.sense = Readings(policy.sensors, rng)
        self.episodes, self.steps = RecentEpisodes(window), 0
        self._start_episodes()

    def collect(self, steps: int, sample: bool, pilot: Pilot | None = None) -> Rollout:
        moments = [(self.observations, self.readings, self.state)]
        records: list[tuple[Array, ...]] = []
        endings = [tuple(array[:0] for array in moments[0])]
        rng = self.rng if sample else None
        all_real, has_transition = np.ones(self.envs.count, bool), False
        while len(records) < steps or not has_transition:
            starts = self.lengths == 0
            steer = None if pilot is None else partial(pilot.steer, self.observations, starts)
            parameters, choices, actions, self.state = self.policy.act(
                self.readings, self.state, rng, self.forward, steer
            )
            step = self.envs.step(actions)
            real = all_real if step.idle is None else ~step.idle
            has_transition = has_transition or bool(real.any())
            self.returns += step.rewards
            self.lengths += real
            if (done := step.terminated | step.truncated).any():
                last_readings = self.sense.last(step.reached, done)
                endings.append((step.reached[done], last_readings, self.state[done]))
                self._end_episodes(done)
            self.state[restarted := self.lengths == 0] = 0
            self.observations = step.observations
            self.readings = self.sense(step.observations, restarted)
            motion = step.observations[:, :0] if step.motion is None else step.motion
            moments.append((self.observations, self.readings, self.state))
            records.append(
                (starts, parameters, choices, step.rewards, step.terminated, done, real, motion)
            )
        self.steps += steps * self.envs.count
        observations, readings, states = zip(*moments, strict=True)
        raw = np.array(observations)
        return Rollout(
            raw,
            raw if self.policy.sensors.are_exact else np.array(readings),
            np.array(states),
            *map(np.array, zip(*records, strict=True)),
            *map(np.concatenate, zip(*endings, strict=True)),
        )

    def metrics(self) -> dict[str, float]:
        return {"episodes": self.episodes.count, **self.episodes.means()}

    def snapshot(self) -> Tree:
        running = ("observations", "readings", "state", "returns", "lengths")
        return {
            "envs": self.envs.snapshot(),
            "running": {name: getattr(self, name) for name in running},
            "sensors": self.sense.snapshot(),
            "episodes": self.episodes.snapshot(),
        }

    def restore(self, saved: Tree) -> None:
        self.episodes.restore(saved["episodes"])
        if saved["envs"] is None or not self.envs.restore(saved["envs"]):
            log.warning(
                "the state of %s cannot be restored, so its episodes start afresh, "
                "and the result will differ from an unbroken run's.",
                self.envs.name,
            )
            self._start_episodes()
            return
        self.sense.restore(saved["sensors"])
        for name, array in saved["running"].items():
            setattr(self, name, array.copy())

    def inherit(self, saved: Sequence[Tree], team: Team) -> None:
        """Its episodes start afresh."""
        self.episodes.restore(saved[team.rank % len(saved)]["episodes"])
        self.episodes.count = team.share(sum(each["episodes"]["count"] for each in saved))
        self._start_episodes()

    def _start_episodes(self) -> None:
        count = self.envs.count
        first_seed = int(self.rng.integers(TRAINING_SEEDS[0], TRAINING_SEEDS[1] - count))
        self.observations = self.envs.reset(range(first_seed, first_seed + count))
        self.readings = self.sense(self.observations, np.ones(count, bool))
        self.state = self.policy.initial_state(count)
        self.returns, self.lengths = np.zeros(count), np.zeros(count, np.int64)

    def _end_episodes(self, done: Flags) -> None:
        ended = zip(self.returns[done].tolist(), self.lengths[done].tolist(), strict=True)
        self.episodes.add(ended)
        self.returns[done], self.lengths[done] = 0, 0

"""Stretches of play that the caller steps, and that become a rollout afterwards."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distill.arrays import Array, Floats
from distill.envs import spaces
from distill.errors import InputError
from distill.policies.policy import Forward, Policy
from distill.training.collector import RolloutSource, TeacherForcing
from distill.training.rollout import Rollout


class Segment:
    """One player's steps within one episode. Public: `act`, `reward`, `end` and `len()`."""

    def __init__(
        self, policy: Policy, forward: Forward, rng: np.random.Generator, after: "Segment | None"
    ) -> None:
        self._policy, self._forward, self._rng = policy, forward, rng
        self.state: Floats = policy.initial_state(1) if after is None else after.state.copy()
        self.earlier = (0.0, 0) if after is None else after.totals  # return and length so far
        self.records: list[tuple[Floats, ...]] = []  # observation, state, distribution, action
        self.rewards: list[float] = []
        self.last: Floats | None = None
        self.terminated = self.truncated = self.is_used = False

    def __len__(self) -> int:
        return len(self.rewards)

    def act(self, observation: Any) -> Array:
        """A sampled action for one raw observation."""
        self._must_be_open()
        flat, before = self._flat(observation), self.state
        place = spaces.first_non_finite(flat)
        if place:
            raise InputError(f"element {place[1]} of the observation is {flat[place]}.")
        acted = self._policy.act(flat, before, self._rng, self._forward)
        self.state = acted.state
        self.records.append((flat[0], before[0], acted.distribution[0], acted.unclipped[0]))
        self.rewards.append(0.0)
        return acted.actions[0]

    def reward(self, reward: float) -> None:
        """Add to the reward of the latest action."""
        self._must_be_open()
        if not self.rewards:
            raise InputError("a reward follows an action. Call act() first.")
        self.rewards[-1] += float(reward)

    def end(self, observation: Any, *, terminated: bool = False, truncated: bool = False) -> None:
        """`observation` is where the last action led. With neither flag, the episode goes on."""
        self._must_be_open()
        self.last = self._flat(observation)[0]
        self.terminated = bool(terminated)
        self.truncated = bool(truncated)

    @property
    def totals(self) -> tuple[float, int]:
        return self.earlier[0] + sum(self.rewards), self.earlier[1] + len(self)

    @property
    def is_finite(self) -> bool:
        return self.last is not None and bool(
            np.isfinite(self.last).all() and np.isfinite(self.rewards).all()
        )

    def _flat(self, observation: Any) -> Floats:
        if spaces.batch_shape(self._policy.observation_space, observation):
            raise InputError("a segment takes one observation at a time. Give each player its own.")
        return spaces.flatten(self._policy.observation_space, observation)

    def _must_be_open(self) -> None:
        if self.last is not None:
            raise InputError("this segment has ended. Begin another with trainer.segment().")


class SegmentQueue(RolloutSource):
    """The loop's source of rollouts, in place of environments."""

    saved = ("episodes",)

    def __init__(self, window: int) -> None:
        super().__init__(window)
        self.segments, self.dropped = list[Segment](), 0

    def put(self, segments: Sequence[Segment]) -> None:
        """Segments that hold NaN or infinity would spoil the statistics, and are dropped here."""
        for number, segment in enumerate(segments):
            if segment.last is None or segment.is_used:
                fault = (
                    "was in an earlier update"
                    if segment.is_used
                    else "has not ended: call its end()"
                )
                raise InputError(f"segment {number} {fault}.")
        played = [segment for segment in segments if len(segment)]
        finite = [segment for segment in played if segment.is_finite]
        if not finite:
            raise InputError("an update needs a segment with steps, whose numbers are all finite.")
        self.segments, self.dropped = finite, len(played) - len(finite)
        for segment in segments:
            segment.is_used = True

    def collect(self, steps: int, sample: bool, forcing: TeacherForcing | None = None) -> Rollout:
        segments, lengths = self.segments, np.array([len(segment) for segment in self.segments])
        times = np.arange(lengths.max())[:, None]

        def padded(rows: Sequence[Any], extra: int = 0) -> Array:
            first = np.asarray(rows[0][0])
            array = np.zeros((len(times) + extra, len(segments), *first.shape), first.dtype)
            for number, steps in enumerate(rows):
                array[: len(steps), number] = steps
            return array

        observations, states, distributions, actions = (
            padded([[record[i] for record in segment.records] for segment in segments], extra=i < 2)
            for i in range(4)
        )
        done = times == lengths - 1
        by_ending = [segments[number] for number in done.nonzero()[1]]
        last = np.array([segment.last for segment in by_ending])
        self.episodes.add(each.totals for each in segments if each.terminated or each.truncated)
        self.steps += int(lengths.sum())
        return Rollout(
            observations=observations,
            readings=observations,
            states=states,
            starts=(times == 0) & (lengths > 0),
            distributions=distributions,
            actions=actions,
            rewards=padded([segment.rewards for segment in segments]),
            terminated=done & [segment.terminated for segment in segments],
            done=done,
            valid=times < lengths,
            last_observations=last,
            last_readings=last,
            last_states=np.concatenate([segment.state for segment in by_ending]),
        )

    def metrics(self) -> dict[str, float]:
        counts = {"segments": len(self.segments), "dropped_segments": self.dropped}
        return super().metrics() | counts

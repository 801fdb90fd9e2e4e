"""Collecting rollouts."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.base import SHAPING, Envs, Step
from distill.policies.policy import Acted, Forward, Policy
from distill.policies.sensors import Readings
from distill.seeds import TRAINING_SEEDS
from distill.state import Stateful
from distill.training.recent import EpisodesInOrder, RecentEpisodes, RecentSuccesses
from distill.training.rollout import Rollout

log = logging.getLogger(__name__)

Seen = tuple[Floats, Floats, Floats]  # what the policy meets: observations, readings and its state


class TeacherForcing(Protocol):
    """Sees each step before it is taken, and may replace the policy's unclipped actions."""

    def override(self, observations: Floats, starts: Flags, actions: Floats) -> Floats: ...


class Turn(NamedTuple):
    """With several teachers, the part of an iteration that is collected in one's environment."""

    case: str
    steps: int


class RolloutSource(Stateful):
    """Where the loop's rollouts come from."""

    def __init__(self, window: int) -> None:
        self.episodes, self.steps = RecentEpisodes(window), 0  # steps since it was made

    def collect(self, steps: int, sample: bool, forcing: TeacherForcing | None = None) -> Rollout:
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        return {"episodes": self.episodes.count, **self.episodes.means()}


class Collector(RolloutSource):
    per_rank = ("observations", "readings", "state", "returns", "lengths")
    episodes: EpisodesInOrder
    readings: Floats
    observations: Floats
    state: Floats
    returns: Array  # of the episodes under way
    lengths: Array
    is_partial: Flags  # the episode was not played from its start, or has been shortened
    successes: RecentSuccesses | None = None  # once the environment has reported on one

    def __init__(
        self,
        envs: Envs,
        policy: Policy,
        forward: Forward,
        rng: np.random.Generator,
        window: int,
        staggers: bool = False,
    ) -> None:
        self.envs, self.policy, self.forward, self.rng = envs, policy, forward, rng
        self.staggers = staggers
        self.sense = Readings(policy.sensors, rng)
        super().__init__(window)
        self.episodes = EpisodesInOrder(window, envs.count, envs.time_limit)
        self.is_shortened = np.zeros(envs.count, bool)
        self._start_episodes()

    def shorten(self, limits: Array) -> None:
        """Each copy's episodes end after so many steps. Shorter ones count in no metric."""
        self.is_shortened = self.envs.shorten(limits)
        self.is_partial |= self.is_shortened

    def collect(self, steps: int, sample: bool, forcing: TeacherForcing | None = None) -> Rollout:
        if self.envs.was_used_elsewhere:  # by an evaluation
            self._start_episodes()
        seen = [(self.observations, self.readings, self.state)]  # one step longer than the rest
        last = [(self.observations[:0], self.readings[:0], self.state[:0])]  # where episodes ended
        taken: list[tuple[Flags, Acted, Step]] = []
        envs, rng, starts = self.envs, self.rng if sample else None, self.lengths == 0
        has_transition = False
        while len(taken) < steps or not has_transition:
            override = partial(forcing.override, self.observations, starts) if forcing else None
            acted = self.policy.act(self.readings, self.state, rng, self.forward, override)
            self.state, step = acted.state, envs.step(acted.actions)
            taken.append((starts, acted, step))
            has_transition = has_transition or step.resetting is None or not step.resetting.all()
            self.returns += step.rewards
            self.lengths += 1 if step.resetting is None else ~step.resetting
            if step.success is not None:
                self.successes = self.successes or RecentSuccesses(self.episodes)
                self.successes.under_way.add(step.success, self.lengths > 0)
            done = step.terminated | step.truncated
            if np.count_nonzero(done):
                readings = self.sense.last(step.reached, done)
                last.append((step.reached[done], readings, self.state[done]))
                self._end_episodes(done)
            self.observations, starts = step.observations, self.lengths == 0
            if self.state.size:
                self.state[starts] = 0
            self.readings = self.sense(envs.sensed(step.observations), starts)
            seen.append((self.observations, self.readings, self.state))
        self.steps += steps * envs.count
        return self._rollout(seen, taken, last)

    def _rollout(
        self, seen: list[Seen], taken: list[tuple[Flags, Acted, Step]], last: list[Seen]
    ) -> Rollout:
        (observations, readings, states), ends = zip(*seen, strict=True), zip(*last, strict=True)
        starts, acted, steps = zip(*taken, strict=True)
        last_observations, last_readings, last_states = map(np.concatenate, ends)
        raw, terminated = np.array(observations), _stacked(steps, "terminated")
        info = {key: np.array([step.info[key] for step in steps]) for key in steps[0].info}
        are_exact = self.policy.sensors.are_exact and self.envs.has_exact_sensors
        all_valid = steps[0].resetting is None
        return Rollout(
            observations=raw,
            readings=raw if are_exact else np.array(readings),
            states=np.array(states),
            starts=np.array(starts),
            distributions=_stacked(acted, "distribution"),
            actions=_stacked(acted, "unclipped"),
            # The episodes' returns are without the shaping.
            rewards=_stacked(steps, "rewards") + (info[SHAPING][..., 0] if SHAPING in info else 0),
            terminated=terminated,
            done=terminated | _stacked(steps, "truncated"),
            valid=np.ones_like(terminated) if all_valid else ~_stacked(steps, "resetting"),
            last_observations=last_observations,
            last_readings=last_readings,
            last_states=last_states,
            info=info,
        )

    def metrics(self) -> dict[str, float]:
        rate = {"success_rate": self.successes.rate} if self.successes else {}
        return super().metrics() | rate | self.take_seconds()

    def take_seconds(self) -> dict[str, float]:
        """The parts of the time in the environments' steps, since this was last called."""
        seconds = self.envs.seconds or {}
        return {name: seconds.pop(name) for name in list(seconds)}

    def snapshot(self) -> Tree:
        return {
            "envs": self.envs.snapshot(),
            "running": {name: getattr(self, name) for name in self.per_rank},
            "sensors": self.sense.snapshot(),
            "episodes": self.episodes.snapshot(),
            **({"successes": self.successes.snapshot()} if self.successes else {}),
        }

    def restore(self, saved: Tree) -> None:
        self.episodes.restore(saved["episodes"])
        if "successes" in saved:
            self.successes = RecentSuccesses(self.episodes)
            self.successes.restore(saved["successes"])
        if saved["envs"] is None or not self.envs.restore(saved["envs"]):
            log.warning(
                "the state of %s cannot be restored, so its episodes start afresh, "
                "and the result will differ from an unbroken run's.",
                self.envs.name,
            )
            self._start_episodes()
            return
        self.sense.restore(saved["sensors"])
        super().restore(saved["running"])

    def redistribute(self, saved: Sequence[Tree], rank: int, ranks: int) -> None:
        self.episodes.restore(saved[rank % len(saved)]["episodes"])
        total = sum(each["episodes"]["count"] for each in saved)
        self.episodes.count = len(range(rank, total, ranks))
        self._start_episodes()

    def _start_episodes(self) -> None:
        count = self.envs.count
        first_seed = int(self.rng.integers(TRAINING_SEEDS[0], TRAINING_SEEDS[1] - count))
        self.observations = self.envs.reset(range(first_seed, first_seed + count))
        self.is_partial = self.is_shortened | (not self.envs.can_reset)
        self.is_partial |= self.staggers and self.envs.stagger(self.rng)
        self.readings = self.sense(self.envs.sensed(self.observations), np.ones(count, bool))
        self.state = self.policy.initial_state(count)
        self.returns, self.lengths = np.zeros(count), np.zeros(count, np.int64)
        self.episodes.restart()
        if self.successes:
            self.successes.restart()

    def _end_episodes(self, done: Flags) -> None:
        self.episodes.end(done, self.is_partial, self.returns, self.lengths)
        if self.successes:
            self.successes.end(done, self.is_partial, self.lengths)
        self.returns[done], self.lengths[done] = 0, 0
        self.is_partial[done] = self.is_shortened[done]


class Collectors(RolloutSource):
    """One for each case. While another has its turn, a case's episodes wait."""

    per_rank = ("each",)

    def __init__(self, each: Mapping[str, Collector]) -> None:
        super().__init__(window=1)
        self.each = each

    def take(self, turn: Turn, sample: bool, forcing: TeacherForcing | None) -> Rollout:
        rollout = self.each[turn.case].collect(turn.steps, sample, forcing)
        self.steps += turn.steps * self.each[turn.case].envs.count
        self.episodes.count = sum(each.episodes.count for each in self.each.values())
        return rollout

    def metrics(self) -> dict[str, float]:
        """The means count each case alike, however many steps it got."""
        rows = {name: each.episodes.means() for name, each in self.each.items()}
        means = {
            key: float(np.mean([r[key] for r in rows.values()])) for key in self.episodes.names
        }
        returns = {f"return.{name}": row["return_mean"] for name, row in rows.items()}
        rates = [each.successes.rate for each in self.each.values() if each.successes]
        if rates:
            means["success_rate"] = float(np.mean(rates))
        taken = [each.take_seconds() for each in self.each.values()]
        seconds = {name: sum(row.get(name, 0) for row in taken) for each in taken for name in each}
        return {"episodes": self.episodes.count, **means, **returns, **seconds}

    def snapshot(self) -> Tree:
        return {"each": [each.snapshot() for each in self.each.values()]}

    def restore(self, saved: Tree) -> None:
        for each, state in zip(self.each.values(), saved["each"], strict=True):
            each.restore(state)

    def redistribute(self, saved: Sequence[Tree], rank: int, ranks: int) -> None:
        for i, each in enumerate(self.each.values()):
            each.redistribute([state["each"][i] for state in saved], rank, ranks)


def _stacked(steps: Sequence[Acted | Step], field: str) -> Array:
    return np.array([getattr(step, field) for step in steps])

"""Collecting rollouts."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.base import SHAPING, Envs
from distill.policies.policy import Forward, Policy
from distill.policies.sensors import Readings
from distill.seeds import TRAINING_SEEDS
from distill.state import Stateful
from distill.training.recent import RecentEpisodes
from distill.training.rollout import Rollout

log = logging.getLogger(__name__)

_SEEN = ("observations", "readings", "state")  # what the policy meets in each step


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
    per_rank = (*_SEEN, "returns", "lengths")
    readings: Floats
    observations: Floats
    state: Floats
    returns: Array  # of the episodes under way
    lengths: Array
    is_partial: Flags  # the episode was not played from its start, or has been shortened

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
        self._start_episodes()

    def collect(self, steps: int, sample: bool, forcing: TeacherForcing | None = None) -> Rollout:
        if self.envs.was_used_elsewhere:  # by an evaluation
            self._start_episodes()
        seen = {name: [getattr(self, name)] for name in _SEEN}  # one step longer than the rest
        last = {name: [getattr(self, name)[:0]] for name in _SEEN}  # where episodes ended
        records: list[dict[str, Array]] = []
        infos: list[dict[str, Floats]] = []
        rng = self.rng if sample else None
        all_valid, has_transition = np.ones(self.envs.count, bool), False
        while len(records) < steps or not has_transition:
            starts = self.lengths == 0
            override = partial(forcing.override, self.observations, starts) if forcing else None
            acted = self.policy.act(self.readings, self.state, rng, self.forward, override)
            self.state, step = acted.state, self.envs.step(acted.actions)
            valid = all_valid if step.resetting is None else ~step.resetting
            has_transition = has_transition or bool(valid.any())
            self.returns += step.rewards
            self.lengths += valid
            if (done := step.terminated | step.truncated).any():
                last["observations"].append(step.reached[done])
                last["readings"].append(self.sense.last(step.reached, done))
                last["state"].append(self.state[done])
                self._end_episodes(done)
            self.state[restarted := self.lengths == 0] = 0
            self.observations = step.observations
            self.readings = self.sense(self.envs.sensed(step.observations), restarted)
            for name, values in seen.items():
                values.append(getattr(self, name))
            infos.append(step.info)
            shaping = step.info[SHAPING][:, 0] if SHAPING in step.info else 0.0
            records.append(
                {
                    "starts": starts,
                    "distributions": acted.distribution,
                    "actions": acted.unclipped,
                    "rewards": step.rewards + shaping,  # the returns above are without it
                    "terminated": step.terminated,
                    "done": done,
                    "valid": valid,
                }
            )
        self.steps += steps * self.envs.count
        raw = np.array(seen["observations"])
        are_exact = self.policy.sensors.are_exact and self.envs.has_exact_sensors
        return Rollout(
            observations=raw,
            readings=raw if are_exact else np.array(seen["readings"]),
            states=np.array(seen["state"]),
            **_stacked(records),
            last_observations=np.concatenate(last["observations"]),
            last_readings=np.concatenate(last["readings"]),
            last_states=np.concatenate(last["state"]),
            info=_stacked(infos),
        )

    def metrics(self) -> dict[str, float]:
        return super().metrics() | self.take_seconds()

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
        self.is_partial = np.full(count, not self.envs.can_reset)
        self.is_partial |= self.staggers and self.envs.stagger(self.rng)
        self.readings = self.sense(self.envs.sensed(self.observations), np.ones(count, bool))
        self.state = self.policy.initial_state(count)
        self.returns, self.lengths = np.zeros(count), np.zeros(count, np.int64)

    def _end_episodes(self, done: Flags) -> None:
        whole = done & ~self.is_partial
        ended = zip(self.returns[whole].tolist(), self.lengths[whole].tolist(), strict=True)
        self.episodes.add(ended)
        self.returns[done], self.lengths[done], self.is_partial[done] = 0, 0, False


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


def _stacked(steps: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.array([step[name] for step in steps]) for name in steps[0]}

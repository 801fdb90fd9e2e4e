"""The one loop: gather → teach → report."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from time import perf_counter
from typing import Protocol

import numpy as np

from distill.arrays import Tree
from distill.envs.base import Envs
from distill.settings.schema import Settings
from distill.training.collector import Collector, Pilot
from distill.training.engine import Engine
from distill.training.limits import Used, iteration_steps
from distill.training.method import Local, Method, Stateful
from distill.training.recent import RecentEpisodes
from distill.training.rollout import Rollout

log = logging.getLogger(__name__)

_COUNTS = ("episodes", "positive", "negative", "wasted")


@dataclass
class Iteration:
    """What a callback receives after each iteration."""

    number: int
    steps: int
    total_steps: int
    seconds: float
    metrics: Mapping[str, float]  # its row of metrics.csv
    stopped: bool = field(default=False, init=False)

    def stop(self) -> None:
        """End the run here, with its evaluation and summary."""
        self.stopped = True


Callback = Callable[[Iteration], object]


class Monitor(Stateful, Protocol):
    """Looks at the policy between iterations, without changing how it trains."""

    def after(self, before: int, steps: int) -> dict[str, float]:
        """Called when the steps have gone from `before` to `steps`. Returns more metrics."""


class Source(Stateful, Protocol):
    """Where rollouts come from."""

    steps: int  # since it was made
    episodes: RecentEpisodes

    def collect(self, steps: int, sample: bool, pilot: Pilot | None = None) -> Rollout: ...

    def metrics(self) -> dict[str, float]: ...


class Loop:
    def __init__(
        self,
        method: Method,
        source: Envs | Source | None,
        engine: Engine,
        rng: np.random.Generator,
        settings: Settings,
        monitors: Mapping[str, Monitor] | None = None,
    ) -> None:
        """`source` may be None for a method that collects nothing."""
        self.method, self.engine, self.rng, self.settings = method, engine, rng, settings
        self.used = Used()
        if engine.team.rank:  # so far the ranks drew alike, for the same held-out rows
            self._take_own_stream()
        if isinstance(source, Envs):
            forward = engine.forward(method.policy)
            source = Collector(source, method.policy, forward, rng, settings.log.window)
        self.monitors, self.source = monitors or {}, source
        self.parts: dict[str, Stateful] = {**method.parts, **self.monitors}
        if source is not None:
            self.parts["collector"] = source

    @property
    def remaining(self) -> float:
        return self.used.remaining(self.settings)

    def __iter__(self) -> Iterator[Iteration]:
        """Train to the end, reporting each iteration."""
        while self.remaining > 0:
            yield self.step()

    def step(self) -> Iteration:
        started, used, before = perf_counter(), self.used, self.used.steps
        team, talked = self.engine.team, self.engine.team.seconds
        metrics, taken = self._iterate()
        episodes = self.source.episodes.count if self.source else 0
        if team.size > 1:
            metrics = _merged(team.to_leader(metrics)) | {"talk_seconds": team.seconds - talked}
            taken, episodes = map(int, team.sum(taken, episodes))
        used.iterations, used.episodes = used.iterations + 1, episodes
        # Without rollouts, an iteration counts as many steps as one would have had.
        used.steps += taken or iteration_steps(self.settings)
        for monitor in self.monitors.values():
            metrics |= monitor.after(before, used.steps)
        used.seconds += team.meet(0 if team.rank else perf_counter() - started)[0]
        row = {"steps": used.steps, "seconds": used.seconds, **metrics}
        expected = round(used.steps / (1 - self.remaining))
        return Iteration(used.iterations, used.steps, expected, used.seconds, row)

    def _take_own_stream(self) -> None:
        """In place, since the method holds the same generator."""
        seed = [self.settings.seed, 8, self.engine.team.rank, self.used.steps]
        self.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state

    def _iterate(self) -> tuple[dict[str, float], int]:
        """This rank's metrics, and the steps that it took."""
        started, waits, used, source = perf_counter(), list[float](), self.used, self.source
        steps_before = source.steps if source else 0

        def collect(sample: bool, pilot: Pilot | None) -> Rollout:
            assert source is not None
            asked = perf_counter()
            rollout = source.collect(self.settings.rollout.steps, sample, pilot)
            waits.append(perf_counter() - asked)
            return rollout

        lr = self.method.begin(used.steps, self.remaining)
        self.method.gather(collect)
        terms: dict[str, list[float]] = {}
        for lessons in self.method.epochs():
            for name, value in self.engine.teach(lessons, lr).items():
                terms.setdefault(name, []).append(value)
        own_metrics = self.method.finish()
        return {
            **(source.metrics() if source else {"return_mean": math.nan}),
            **own_metrics,
            **{name: sum(values) / len(values) for name, values in terms.items()},
            "lr": lr,
            "collect_seconds": sum(waits, 0.0),
            "update_seconds": perf_counter() - started - sum(waits),
        }, source.steps - steps_before if source else 0

    def snapshot(self) -> Tree:
        """On rank 0: its own state, and the local parts of the other ranks."""
        team = self.engine.team
        parts = {
            name: part
            for name, part in self.parts.items()
            if not team.rank or isinstance(part, Local)
        }
        own = {
            "rng": self.rng.bit_generator.state,
            "parts": {name: part.snapshot() for name, part in parts.items()},
        }
        return {"used": asdict(self.used), **own, "other_ranks": team.to_leader(own)[1:]}

    def start(self, saved: Tree | None) -> None:
        """On every rank: from rank 0's checkpoint, or else from its first weights."""
        team = self.engine.team
        team.meet()
        if (saved := team.announce(saved)) is not None:
            self.restore(saved)
        elif team.size > 1:
            shared = {name: p for name, p in self.method.parts.items() if not isinstance(p, Local)}
            states = team.announce({name: part.snapshot() for name, part in shared.items()})
            for name, part in shared.items():
                part.restore(states[name])

    def restore(self, saved: Tree) -> None:
        team, ranks = self.engine.team, [saved, *saved["other_ranks"]]
        self.used, is_same_team = Used(**saved["used"]), len(ranks) == team.size
        if is_same_team:
            self.rng.bit_generator.state = ranks[team.rank]["rng"]
        else:
            log.info(
                "It was on %d rank%s, so its episodes start afresh.",
                len(ranks),
                "s" * (len(ranks) > 1),
            )
            self._take_own_stream()
        for name, part in self.parts.items():
            if name not in saved["parts"]:  # a monitor or an environment that is new
                continue
            if not isinstance(part, Local):
                part.restore(saved["parts"][name])
            elif is_same_team:
                part.restore(ranks[team.rank]["parts"][name])
            else:
                part.inherit([each["parts"][name] for each in ranks], team)


def _merged(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The ranks' metrics: counts add up, and the rest are averaged where they exist."""
    merged = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row[name] for row in rows if not math.isnan(row.get(name, math.nan))]
        merged[name] = sum(values) / (1 if name in _COUNTS else len(values)) if values else math.nan
    return merged

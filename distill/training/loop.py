"""The one loop: gather → teach → report → checkpoint."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from time import perf_counter
from typing import Protocol

import numpy as np

from distill.arrays import Tree
from distill.envs.base import Envs
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.runs.writer import RunWriter
from distill.settings.schema import Settings
from distill.training.collector import Collector, Pilot
from distill.training.engine import Engine
from distill.training.interrupt import deferred_interrupts
from distill.training.limits import Used, iteration_steps, passes_multiple
from distill.training.method import Method, Stateful
from distill.training.rollout import Rollout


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
    episodes: int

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
        if isinstance(source, Envs):
            forward = engine.forward(method.policy)
            source = Collector(source, method.policy, forward, rng, settings.log.window)
        self.monitors, self.source = monitors or {}, source
        self.parts: dict[str, Stateful] = {**method.parts, **self.monitors}
        if source is not None:
            self.parts["collector"] = source
        self.used = Used()

    @property
    def remaining(self) -> float:
        return self.used.remaining(self.settings)

    def __iter__(self) -> Iterator[Iteration]:
        """Train to the end, reporting each iteration."""
        while self.remaining > 0:
            yield self.step()

    def step(self) -> Iteration:
        started, used, before = perf_counter(), self.used, self.used.steps
        metrics = self._iterate()
        for monitor in self.monitors.values():
            metrics |= monitor.after(before, used.steps)
        used.seconds += perf_counter() - started
        row = {"steps": used.steps, "seconds": used.seconds, **metrics}
        expected = round(used.steps / (1 - self.remaining))
        return Iteration(used.iterations, used.steps, expected, used.seconds, row)

    def run(
        self, writer: RunWriter, callbacks: Sequence[Callback], result: Callable[[], NetworkPolicy]
    ) -> None:
        """Train in a run folder. `result` gives the policy that the folder should hold."""
        keep = Checkpoints(self, writer, result)
        with deferred_interrupts() as interrupted:
            keep.save()
            for report in self:
                writer.append_metrics(report.metrics)
                for callback in callbacks:
                    callback(report)
                keep.save_if_due()
                if report.stopped or interrupted.is_set():
                    break
            keep.save()
        if interrupted.is_set():
            raise KeyboardInterrupt

    def _iterate(self) -> dict[str, float]:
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
        used.iterations += 1
        used.episodes = source.episodes if source else 0
        # Without rollouts, an iteration counts as many steps as one would have had.
        used.steps += (
            source.steps - steps_before if source and waits else iteration_steps(self.settings)
        )
        return {
            **(source.metrics() if source else {"return_mean": math.nan}),
            **own_metrics,
            **{name: sum(values) / len(values) for name, values in terms.items()},
            "lr": lr,
            "collect_seconds": sum(waits, 0.0),
            "update_seconds": perf_counter() - started - sum(waits),
        }

    def snapshot(self) -> Tree:
        return {
            "used": asdict(self.used),
            "rng": self.rng.bit_generator.state,
            "parts": {name: part.snapshot() for name, part in self.parts.items()},
        }

    def restore(self, saved: Tree) -> None:
        self.used = Used(**saved["used"])
        self.rng.bit_generator.state = saved["rng"]
        for name, part in self.parts.items():
            if name in saved["parts"] or name not in self.monitors:  # a monitor may be new
                part.restore(saved["parts"][name])


class Checkpoints:
    def __init__(self, loop: Loop, writer: RunWriter, result: Callable[[], NetworkPolicy]) -> None:
        self.loop, self.writer, self.result = loop, writer, result
        self.saved_at, self.before = loop.used.seconds, replace(loop.used)

    def save(self) -> None:
        self.writer.save_checkpoint(self.loop.snapshot())
        save_policy(self.result(), self.writer.run.policy_path)
        self.saved_at = self.loop.used.seconds

    def save_if_due(self) -> None:
        """After each iteration. It is due if the end of the next would be too late."""
        now, log = self.loop.used, self.loop.settings.log
        if passes_multiple(self.before.steps, now.steps, log.keep_every):
            self.writer.save_checkpoint(self.loop.snapshot(), kept_at=now.steps)
        if 2 * now.seconds - self.before.seconds - self.saved_at >= log.checkpoint_seconds:
            self.save()
        self.before = replace(now)

"""The one loop: gather → teach → report → checkpoint."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Protocol

import numpy as np

from distill.arrays import Tree
from distill.envs.base import Envs
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.runs.writer import RunWriter
from distill.settings.schema import Settings, StudentSettings
from distill.training.collector import Collector, Pilot
from distill.training.engine import Engine
from distill.training.interrupt import deferred_interrupts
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


class Loop:
    def __init__(
        self,
        method: Method,
        envs: Envs | None,
        engine: Engine,
        rng: np.random.Generator,
        settings: Settings,
        monitors: Mapping[str, Monitor] | None = None,
    ) -> None:
        """`envs` may be None for a method that collects nothing."""
        self.method, self.engine, self.rng, self.settings = method, engine, rng, settings
        self.monitors, self.collector = monitors or {}, None
        self.parts: dict[str, Stateful] = {**method.parts, **self.monitors}
        if envs is not None:
            forward = engine.forward(method.policy)
            self.collector = Collector(envs, method.policy, forward, rng, settings.log.window)
            self.parts["collector"] = self.collector
        self.iterations, self.steps, self.seconds = 0, 0, 0.0

    def __iter__(self) -> Iterator[Iteration]:
        """Train to the end, reporting each iteration."""
        total, origin = planned_steps(self.settings), perf_counter() - self.seconds
        while self.steps < total:
            before = self.steps
            metrics = self._iterate(remaining=1 - self.steps / total)
            for monitor in self.monitors.values():
                metrics |= monitor.after(before, self.steps)
            self.seconds = perf_counter() - origin
            row = {"steps": self.steps, "seconds": self.seconds, **metrics}
            yield Iteration(self.iterations, self.steps, total, self.seconds, row)

    def run(
        self, writer: RunWriter, callbacks: Sequence[Callback], result: Callable[[], NetworkPolicy]
    ) -> None:
        """Train in a run folder. `result` gives the policy that the folder should hold."""

        def checkpoint() -> None:
            writer.save_checkpoint(self.snapshot())
            save_policy(result(), writer.run.policy_path)

        with deferred_interrupts() as interrupted:
            checkpoint()
            saved_at = before = self.seconds
            for report in self:
                writer.append_metrics(report.metrics)
                for callback in callbacks:
                    callback(report)
                if report.stopped or interrupted.is_set():
                    break
                # Save now if the end of the next iteration would be too late.
                if 2 * self.seconds - before - saved_at >= self.settings.log.checkpoint_seconds:
                    checkpoint()
                    saved_at = self.seconds
                before = self.seconds
            checkpoint()
        if interrupted.is_set():
            raise KeyboardInterrupt

    def _iterate(self, remaining: float) -> dict[str, float]:
        started, waits = perf_counter(), list[float]()

        def collect(sample: bool, pilot: Pilot | None) -> Rollout:
            assert self.collector is not None
            asked = perf_counter()
            rollout = self.collector.collect(self.settings.rollout.steps, sample, pilot)
            waits.append(perf_counter() - asked)
            return rollout

        lr = self.method.begin(self.steps, remaining)
        self.method.gather(collect)
        terms: dict[str, list[float]] = {}
        for lessons in self.method.epochs():
            for name, value in self.engine.teach(lessons, lr).items():
                terms.setdefault(name, []).append(value)
        own_metrics = self.method.finish()
        self.iterations += 1
        # Without rollouts, an iteration counts as many steps as one would have had.
        self.steps += max(1, len(waits)) * iteration_steps(self.settings)
        return {
            **(self.collector.metrics() if self.collector else {"return_mean": math.nan}),
            **own_metrics,
            **{name: sum(values) / len(values) for name, values in terms.items()},
            "lr": lr,
            "collect_seconds": sum(waits, 0.0),
            "update_seconds": perf_counter() - started - sum(waits),
        }

    def snapshot(self) -> Tree:
        return {
            "counters": [self.iterations, self.steps, self.seconds],
            "rng": self.rng.bit_generator.state,
            "parts": {name: part.snapshot() for name, part in self.parts.items()},
        }

    def restore(self, saved: Tree) -> None:
        self.iterations, self.steps, self.seconds = saved["counters"]
        self.rng.bit_generator.state = saved["rng"]
        for name, part in self.parts.items():
            part.restore(saved["parts"][name])


def iteration_steps(settings: Settings) -> int:
    return settings.rollout.envs * settings.rollout.steps


def whole_iterations(steps: int, settings: Settings) -> int:
    """`steps`, rounded up."""
    return math.ceil(steps / iteration_steps(settings)) * iteration_steps(settings)


def planned_steps(settings: Settings) -> int:
    more = settings.finetune.steps if isinstance(settings, StudentSettings) else 0
    return whole_iterations(settings.steps, settings) + whole_iterations(more, settings)

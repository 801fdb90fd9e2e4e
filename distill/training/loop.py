"""The one loop: collect → prepare → teach → report → checkpoint."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from distill.arrays import Tree
from distill.envs.base import Envs
from distill.maths.schedules import SCHEDULES
from distill.policies.file import save_policy
from distill.runs.writer import RunWriter
from distill.settings.schema import Settings
from distill.training.collector import Collector
from distill.training.engine import Engine
from distill.training.interrupt import deferred_interrupts
from distill.training.method import Method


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


class Loop:
    def __init__(
        self,
        method: Method,
        envs: Envs,
        engine: Engine,
        rng: np.random.Generator,
        settings: Settings,
    ) -> None:
        self.method, self.engine, self.rng, self.settings = method, engine, rng, settings
        forward = engine.forward(method.policy)
        self.collector = Collector(envs, method.policy, forward, rng, settings.log.window)
        self.parts = {"collector": self.collector, **method.parts}
        self.iterations, self.steps, self.seconds = 0, 0, 0.0

    def __iter__(self) -> Iterator[Iteration]:
        """Train to the end, reporting each iteration."""
        total, origin = planned_steps(self.settings), perf_counter() - self.seconds
        while self.steps < total:
            metrics = self._iterate(remaining=1 - self.steps / total)
            self.seconds = perf_counter() - origin
            row = {"steps": self.steps, "seconds": self.seconds, **metrics}
            yield Iteration(self.iterations, self.steps, total, self.seconds, row)

    def run(self, writer: RunWriter, callbacks: Sequence[Callback] = ()) -> None:
        """Train in a run folder."""
        with deferred_interrupts() as interrupted:
            self._checkpoint(writer)
            saved_at = before = self.seconds
            for report in self:
                writer.append_metrics(report.metrics)
                for callback in callbacks:
                    callback(report)
                if report.stopped or interrupted.is_set():
                    break
                # Save now if the end of the next iteration would be too late.
                if 2 * self.seconds - before - saved_at >= self.settings.log.checkpoint_seconds:
                    self._checkpoint(writer)
                    saved_at = self.seconds
                before = self.seconds
            self._checkpoint(writer)
        if interrupted.is_set():
            raise KeyboardInterrupt

    def _iterate(self, remaining: float) -> dict[str, float]:
        optim = self.settings.optim
        lr = optim.lr * SCHEDULES[optim.schedule](remaining)
        started = perf_counter()
        rollout = self.collector.collect(self.settings.rollout.steps, self.method.samples_actions)
        collected = perf_counter()
        self.method.prepare(rollout)
        epochs = [self.engine.teach(lessons, lr) for lessons in self.method.epochs()]
        own_metrics = self.method.finish()
        self.iterations += 1
        self.steps += self.settings.rollout.envs * self.settings.rollout.steps
        return {
            **self.collector.metrics(),
            **own_metrics,
            **{name: sum(epoch[name] for epoch in epochs) / len(epochs) for name in epochs[0]},
            "lr": lr,
            "collect_seconds": collected - started,
            "update_seconds": perf_counter() - collected,
        }

    def _checkpoint(self, writer: RunWriter) -> None:
        writer.save_checkpoint(self.snapshot())
        save_policy(self.method.policy, writer.run.policy_path)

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


def planned_steps(settings: Settings) -> int:
    """`steps`, rounded up to whole iterations."""
    per_iteration = settings.rollout.envs * settings.rollout.steps
    return math.ceil(settings.steps / per_iteration) * per_iteration

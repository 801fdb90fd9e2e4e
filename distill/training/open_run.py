"""A run while it trains: its metrics, its checkpoints, stopping it safely, and its summary."""

import platform
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import version
from threading import Event
from time import perf_counter

from distill import __version__
from distill.policies.file import save_policy
from distill.runs.folder import Run
from distill.runs.writer import RunWriter
from distill.training.interrupt import deferred_interrupts
from distill.training.job import Job, Training
from distill.training.loop import Callback, Iteration
from distill.training.progress import passes_multiple

_TRAINING_PER_SAVE = 20  # the least time between checkpoints, in multiples of a save's duration
_LONGEST_UNSAVED = 15.0  # seconds, in a job whose iterations are long, however slow a save is
_PACKAGES = ("torch", "numpy", "numba", "gymnasium", "mujoco")


class OpenRun:
    """Every rank takes part in each checkpoint; only rank 0 has a `writer`."""

    def __init__(
        self, job: Job, training: Training, writer: RunWriter | None, callbacks: Sequence[Callback]
    ) -> None:
        self.job, self.training, self.writer, self.callbacks = job, training, writer, callbacks
        self.group, self.previous = training.engine.group, replace(training.progress)
        self.saved_at = training.progress.seconds
        self.save_seconds = 0.0  # how long the last periodic save took on rank 0

    def train(self) -> None:
        """To the end, or until a callback or a signal on any rank says to stop."""
        at_once, signals = self.job.has_long_iterations, 0.0
        with nullcontext(Event()) if at_once else deferred_interrupts() as interrupted:
            self.save()
            for iteration in self.training:
                self.record(iteration)
                stops, signals = self.group.barrier(iteration.stopped, interrupted.is_set())
                self.save_if_due()
                if stops or signals:
                    break
            self.save()
        self.group.disband()
        if signals or interrupted.is_set():
            raise KeyboardInterrupt

    def record(self, iteration: Iteration) -> None:
        if self.writer is None:
            return
        rows = self.job.metrics_rows(self.training, iteration)
        for row in rows:
            self.writer.append_metrics(row)
        for callback in self.callbacks:
            callback(iteration)

    def save(self, kept_at: int | None = None) -> None:
        snapshot = self.training.snapshot()
        if self.writer is not None:
            self.writer.save_checkpoint(snapshot)
            policy = self.job.best_so_far(self.training)
            if policy:
                save_policy(policy, self.writer.run.policy_path)
            if kept_at is not None:
                self.writer.save_checkpoint(snapshot, kept_at)
        self.saved_at = self.training.progress.seconds

    def save_if_due(self) -> None:
        """Save if waiting one more iteration would exceed the interval, unless saves are slow."""
        now, settings = self.training.progress, self.job.settings.log
        unsaved, iteration = now.seconds - self.saved_at, now.seconds - self.previous.seconds
        is_late = self.job.has_long_iterations or unsaved + iteration >= settings.checkpoint_seconds
        is_affordable = unsaved >= _TRAINING_PER_SAVE * self.save_seconds
        is_affordable |= self.job.has_long_iterations and unsaved >= _LONGEST_UNSAVED
        if not self.job.has_unsaved_work(self.training):
            return
        if passes_multiple(self.previous.steps, now.steps, settings.keep_every):
            self.save(kept_at=now.steps)
        elif not settings.checkpoint_seconds or (is_late and is_affordable):
            started = perf_counter()
            self.save()
            # All ranks take rank 0's time, so that they agree on when the next save is due.
            self.save_seconds = self.group.barrier(
                0 if self.group.rank else perf_counter() - started
            )[0]
        self.previous = replace(now)

    def finish(self) -> Run:
        """On rank 0: write the result and summary.json."""
        assert self.writer is not None
        run, done = self.writer.run, self.training.progress
        policy, results = self.job.conclude(self.training, run)
        if self.job.has_long_iterations:  # its conclusion takes long too, and must not be lost
            self.writer.write_settings(self.job.settings)
            self.save()
        save_policy(policy, run.policy_path)
        summary = {
            "run": str(run.path),
            "env": policy.env,
            "steps": done.steps,
            "seconds": round(done.seconds, 3),
            "parameters": policy.parameters,
            "eval_seed": self.job.settings.eval.seed,
            **results,
            "versions": {
                "python": platform.python_version(),
                "distill": __version__,
                **{name: version(name) for name in _PACKAGES},
            },
        }
        self.writer.write_summary(summary)
        return run

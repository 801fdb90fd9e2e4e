"""The loop in a run folder: its metrics, its checkpoints, and stopping it safely."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter

from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.runs.writer import RunWriter
from distill.training.interrupt import deferred_interrupts
from distill.training.limits import passes_multiple
from distill.training.loop import Callback, Loop

_TRAINING_PER_SAVE = 20  # the least time between checkpoints, in multiples of a save's duration


class Checkpoints:
    """Every rank takes part in each; only rank 0 has a `writer`."""

    def __init__(
        self, loop: Loop, writer: RunWriter | None, result: Callable[[], NetworkPolicy]
    ) -> None:
        """`result` gives the policy that the folder should hold."""
        self.loop, self.writer, self.result = loop, writer, result
        self.saved_at, self.before = loop.used.seconds, replace(loop.used)
        self.save_seconds = 0.0  # how long the last periodic save took on rank 0

    def save(self, kept_at: int | None = None) -> None:
        snapshot = self.loop.snapshot()
        if self.writer is not None:
            self.writer.save_checkpoint(snapshot)
            save_policy(self.result(), self.writer.run.policy_path)
            if kept_at is not None:
                self.writer.save_checkpoint(snapshot, kept_at)
        self.saved_at = self.loop.used.seconds

    def save_if_due(self) -> None:
        """After each iteration."""
        now, team = self.loop.used, self.loop.engine.team
        if passes_multiple(self.before.steps, now.steps, self.loop.settings.log.keep_every):
            self.save(kept_at=now.steps)
        elif self._is_due():
            started = perf_counter()
            self.save()
            # All ranks take rank 0's time, so that they agree on when the next save is due.
            self.save_seconds = team.meet(0 if team.rank else perf_counter() - started)[0]
        self.before = replace(now)

    def _is_due(self) -> bool:
        """If the end of the next iteration would be too late, unless saves are slow."""
        now, interval = self.loop.used.seconds, self.loop.settings.log.checkpoint_seconds
        unsaved, iteration = now - self.saved_at, now - self.before.seconds
        return not interval or (
            unsaved + iteration >= interval and unsaved >= _TRAINING_PER_SAVE * self.save_seconds
        )


def train_and_save(keep: Checkpoints, callbacks: Sequence[Callback]) -> None:
    """Train to the end, or until a callback or a signal on any rank says to stop."""
    loop, team = keep.loop, keep.loop.engine.team
    with deferred_interrupts() as interrupted:
        keep.save()
        signals = 0.0
        for report in loop:
            if keep.writer is not None:
                keep.writer.append_metrics(report.metrics)
            for callback in callbacks:
                callback(report)
            stops, signals = team.meet(report.stopped, interrupted.is_set())
            keep.save_if_due()
            if stops or signals:
                break
        keep.save()
    team.disband()
    if signals or interrupted.is_set():
        raise KeyboardInterrupt

"""Progress: a live display on a terminal, plain lines in a log."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import TYPE_CHECKING

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from distill.cli.output import Output
from distill.reports.numbers import amount, duration, short

if TYPE_CHECKING:
    from distill.runs.sweep import SweepProgress
    from distill.training.loop import Iteration

_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 5.0


class Display:
    def __init__(self, output: Output) -> None:
        self.output = output
        is_live = output.console.is_terminal and not output.console.is_dumb_terminal
        self.live = Live(console=output.console, auto_refresh=False) if is_live else None
        self.interval = _REDRAW_SECONDS if is_live else _LOG_SECONDS
        self.recent: deque[tuple[float, int]] = deque(maxlen=30)  # seconds and steps
        self.shown_at = -float("inf")

    def __call__(self, now: "Iteration") -> None:
        if not (now.status and self.recent):  # a search's pace varies, so all of it is averaged
            self.recent.append((now.seconds, now.steps))
        is_last = now.steps >= now.total_steps
        if now.seconds - self.shown_at < self.interval and not is_last:
            return
        self.shown_at = now.seconds
        kl = now.metrics.get("kl_ts", now.metrics.get("kl_update"))
        place = (
            f"{now.steps / now.total_steps:4.0%}  {short(now.steps)}/{short(now.total_steps)} steps"
        )
        quality = f"return {amount(now.metrics.get('return_mean', math.nan))}"
        if "held_out_error" in now.metrics:
            quality = f"held-out error {now.metrics['held_out_error']:.3g}"
        figures = now.status or f"{quality}{'' if kl is None else f'  KL {kl:.3g}'}"
        # The first iteration may have compiled kernels, so its pace says nothing of the rest.
        seconds, steps = self.recent[0]
        if now.steps > steps:
            rate = (now.steps - steps) / (now.seconds - seconds)
            place += f"  {duration((now.total_steps - now.steps) / rate)} left"
            figures += f"  {short(rate)} steps/s"
        self._show(now.steps / now.total_steps, place, figures, is_last)

    def watch_sweep(self, now: "SweepProgress") -> None:
        seconds, is_last = perf_counter(), now.ended == now.runs
        if seconds - self.shown_at < self.interval and not is_last:
            return
        self.shown_at, self.recent = seconds, self.recent or deque([(seconds, now.steps)])
        share, (began, steps) = now.steps / now.total_steps, self.recent[0]
        place = f"{share:4.0%}  {short(now.steps)}/{short(now.total_steps)} steps"
        if steps < now.steps < now.total_steps:
            left = (now.total_steps - now.steps) / (now.steps - steps) * (seconds - began)
            place += f"  {duration(left)} left"
        self._show(share, place, f"{now.ended} of {now.runs} runs done", is_last)

    def _show(self, share: float, place: str, figures: str, is_last: bool) -> None:
        if self.live is None:
            self.output.say(f"{place}  {figures}")
            return
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(1, share, width=30), place)
        self.live.start()
        self.live.update(Group(line, figures), refresh=True)
        if is_last:
            self.live.stop()


@contextmanager
def progress(output: Output) -> Iterator[Callable[["Iteration"], None] | None]:
    display = Display(output)
    try:
        yield None if output.quiet else display
    finally:
        if display.live is not None:
            display.live.stop()

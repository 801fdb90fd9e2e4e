"""Where a command's output goes, and its exit status."""

import json
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from rich.console import Console, RenderableType
from rich.text import Text

from distill.arrays import Tree
from distill.errors import InputError, LeaderStopped, RunError


class Output(logging.Handler):
    """Notes and results go to standard output; with --json, to standard error."""

    def __init__(self, as_json: bool, quiet: bool) -> None:
        super().__init__(logging.WARNING if quiet else logging.INFO)
        self.as_json, self.quiet = as_json, quiet
        self.console = Console(stderr=as_json, highlight=False, soft_wrap=True)
        self.missed: str | None = None  # why it exits 1, if --keep or --min-score was missed
        self.answer: Tree | None = None
        self._warnings: set[str] = set()  # each is printed once

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            self.say(message)
        elif message not in self._warnings:
            self._warnings.add(message)
            print(f"warning: {message}", file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        self.console.print(Text(text))

    def note(self, text: str) -> None:
        if not self.quiet:
            self.say(text)

    def result(self, answer: Tree, shown: RenderableType) -> None:
        self.answer = answer
        if not (self.as_json and self.quiet):
            self.console.print(shown)


@contextmanager
def command_output(as_json: bool, quiet: bool, is_follower: bool = False) -> Iterator[Output]:
    output, log = Output(as_json, quiet), logging.getLogger("distill")
    with ExitStack() as undo:
        log.addHandler(output)
        undo.callback(log.removeHandler, output)
        undo.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR if is_follower else logging.INFO)
        log.propagate = False
        undo.callback(setattr, log, "propagate", True)
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        undo.callback(signal.signal, signal.SIGTERM, before)
        if as_json:
            undo.enter_context(_stdout_to_stderr())
        with _exit_statuses():
            yield output
    if as_json:
        print(json.dumps(_finite(output.answer)))
    if output.missed:
        print(output.missed, file=sys.stderr)
        raise SystemExit(1)


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        try:
            yield
        except ImportError as error:  # how a compiled module passes on Ctrl-C as it loads
            if isinstance(error.__cause__, KeyboardInterrupt):
                raise error.__cause__ from None
            raise
    except LeaderStopped as stop:  # it has said why
        raise SystemExit(stop.status) from None
    except (InputError, RunError, MemoryError, KeyboardInterrupt) as error:
        match error:
            case KeyboardInterrupt():
                message, status = "Interrupted.", 130
            case MemoryError():
                message, status = f"error: out of memory. Use smaller settings. {error}", 1
            case _:
                message, status = f"error: {error}", 2 if isinstance(error, InputError) else 1
        print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        raise SystemExit(status) from None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Whatever a simulator prints, in Python or in C, must stay out of the JSON."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if os.name == "posix":
            import ctypes

            ctypes.CDLL(None).fflush(None)
        os.dup2(original, 1)
        os.close(original)


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)

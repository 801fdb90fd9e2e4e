"""A process that trains the runs that a sweep sends it, one at a time.

The two exchange pickles through its standard input and output. When its input ends, as it does if
the sweep is interrupted or killed, it saves the run that it has, and stops.
"""

import _thread
import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock, Thread
from typing import IO, Any, NamedTuple

from distill.errors import InputError, RunError

_MAIN = "import sys; sys.path[:] = sys.argv[1:]; from distill.sweeps.worker import serve; serve()"


class Trained(NamedTuple):
    steps: int


class Warned(NamedTuple):
    text: str


class Ended(NamedTuple):
    error: str | None


Message = Trained | Warned | Ended


class Worker:
    """The sweep's end. It puts (itself, each message) in the `inbox`, and last (itself, None)."""

    def __init__(self, cpus: int, inbox: "SimpleQueue[tuple[Worker, Message | None]]") -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _MAIN, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"LOKY_MAX_CPU_COUNT": str(cpus)},  # which `available_cpus` reads
            start_new_session=True,  # so that Ctrl-C reaches it only through the sweep
        )
        Thread(target=self._forward, args=[inbox], daemon=True).start()

    def send(self, packed: bytes) -> None:
        assert self.process.stdin is not None
        with suppress(OSError):  # it has died, which its last message says
            pickle.dump(packed, self.process.stdin)
            self.process.stdin.flush()

    def dismiss(self) -> None:
        assert self.process.stdin is not None
        with suppress(OSError):
            self.process.stdin.close()

    def _forward(self, inbox: "SimpleQueue[tuple[Worker, Message | None]]") -> None:
        assert self.process.stdout is not None
        with self.process.stdout as messages:
            _read_all(messages, lambda message: inbox.put((self, message)))
        inbox.put((self, None))


def why_it_failed(error: Exception) -> str:
    """An error that is not distill's own may come from a user's code, and needs its traceback."""
    if isinstance(error, InputError | RunError):
        return str(error)
    error.__notes__ = []  # of how to resume this one run
    return "".join(traceback.format_exception(error)).strip()


def serve() -> None:
    gc.set_threshold(50_000)  # as in cli/main.py
    inbox, outbox, lock = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), Lock()
    os.dup2(2, 1)  # what a simulator prints must stay out of the messages
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)

    def tell(message: Message) -> None:
        with lock, suppress(OSError):
            pickle.dump(message, outbox)
            outbox.flush()

    def listen() -> None:
        _read_all(inbox, jobs.put)
        _thread.interrupt_main()
        jobs.put(b"")  # only to wake the main thread, which then meets that interrupt

    jobs = SimpleQueue[bytes]()
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: tell(Warned(record.getMessage()))  # type: ignore[method-assign]
    logging.getLogger("distill").addHandler(handler)
    with suppress(KeyboardInterrupt):
        from distill.sweeps.packing import train_packed  # torch loads while the sweep prepares

        Thread(target=listen, daemon=True).start()
        while True:
            try:
                train_packed(jobs.get(), lambda iteration: tell(Trained(iteration.steps)))
                tell(Ended(None))
            except Exception as error:
                tell(Ended(why_it_failed(error)))
    sys.stdout.flush()
    os._exit(0)  # a thread is still reading, and torch takes half a second to unload


def _read_all(stream: IO[bytes], take: Callable[[Any], None]) -> None:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            take(pickle.load(stream))

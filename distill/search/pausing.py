"""Long work that pauses often, so that the search can save a checkpoint in the middle of it."""

import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")

Pausable = Generator[None, None, T]  # yields wherever its state may be saved, and returns a T

SECONDS_BETWEEN_PAUSES = 15.0


def in_slices(works: Sequence[Pausable[Any]], threads: int) -> Iterator[None]:
    """Do all the work. Now and then, stop every part of it at its next yield, and yield too."""
    abandoned = threading.Event()

    def finishes(work: Pausable[Any], deadline: float) -> bool:
        return not any(abandoned.is_set() or perf_counter() >= deadline for _ in work)

    with ExitStack() as opened:
        for work in works:
            opened.enter_context(closing(work))
        pool = opened.enter_context(ThreadPoolExecutor(threads))
        opened.callback(abandoned.set)
        while works:
            deadline, active = perf_counter() + SECONDS_BETWEEN_PAUSES, works[:threads]
            # Users' environments may need the main thread.
            apply = pool.map if threads > 1 else map
            finished = list(apply(finishes, active, [deadline] * len(active)))
            going = [work for work, done in zip(active, finished, strict=True) if not done]
            works = [*going, *works[threads:]]
            if works:
                yield

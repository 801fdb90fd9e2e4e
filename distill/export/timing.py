"""Timing a call that takes microseconds."""

from collections.abc import Callable
from statistics import median
from time import perf_counter

_TIMING_SECONDS = 0.15


def microseconds_per_call(function: Callable[[], object]) -> float:
    """The median time of a call, after one call to warm up."""
    function()
    times: list[float] = []
    end = perf_counter() + _TIMING_SECONDS
    while len(times) < 3 or perf_counter() < end:
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return 1e6 * median(times)

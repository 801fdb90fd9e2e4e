"""How many CPUs this process may use: its affinity mask, capped by its container's quota."""

import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

from loky import cpu_count as available_cpus  # type: ignore[import-untyped]


class Binding(NamedTuple):
    """Where a process may run."""

    host: str
    cpus: Sequence[int]

    @classmethod
    def own(cls) -> "Binding":
        has_mask = hasattr(os, "sched_getaffinity")
        cpus = os.sched_getaffinity(0) if has_mask else range(os.cpu_count() or 1)
        return cls(socket.gethostname(), sorted(cpus))


def ranks_sharing(own: Binding, every: Sequence[Binding]) -> int:
    """How many ranks compete for this one's CPUs. srun and mpirun may bind each to its own."""
    here = [each for each in every if each.host == own.host]
    if available_cpus() < len(own.cpus):  # a container's quota, which is for all of them together
        return len(here)
    return sum(not set(own.cpus).isdisjoint(each.cpus) for each in here)


def thread_count(requested: int, sharers: int = 1) -> int:
    """The threads to use for a `threads` setting, in which 0 asks for a fair share of the CPUs."""
    return min(requested, available_cpus()) if requested else max(1, available_cpus() // sharers)

"""How many CPUs this process may really use."""

import math
import os
from pathlib import Path


def available_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The CPUs in this process's affinity mask, capped by its container's quota."""
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    else:
        allowed = os.cpu_count() or 1
    return max(1, math.floor(min(allowed, _quota(cgroup))))


def thread_count(requested: int, ranks_here: int = 1) -> int:
    """The threads to use for a `threads` setting, in which 0 asks for a fair share of the CPUs."""
    return min(requested, available_cpus()) if requested else max(1, available_cpus() // ranks_here)


def _quota(cgroup: Path) -> float:
    layouts = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1
    for names in layouts:
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            return int(quota) / int(period) if int(quota) > 0 else math.inf
        except (OSError, ValueError):  # no such layout, or the word "max"
            continue
    return math.inf

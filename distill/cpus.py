"""How many CPUs this process may use: its affinity mask, capped by its container's quota."""

from loky import cpu_count as available_cpus  # type: ignore[import-untyped]


def thread_count(requested: int, ranks_here: int = 1) -> int:
    """The threads to use for a `threads` setting, in which 0 asks for a fair share of the CPUs."""
    return min(requested, available_cpus()) if requested else max(1, available_cpus() // ranks_here)

"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Numba checks only a kernel's own file, and would miss a change in one that it calls.
_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))

# Enough to vectorise sums and divisions; NaN and infinity keep their meaning, so we can see them.
_FAST_MATH = {"contract", "reassoc", "nsz"}


def kernel(function: F) -> F:
    function.__qualname__ += f"_{_SOURCES:08x}"
    options = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(function, cache=True, **options))
    except RuntimeError:  # nowhere to write a cache: compile in each process
        return cast(F, numba.njit(function, **options))

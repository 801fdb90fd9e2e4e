"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

# Numba checks only a kernel's own file, and would miss a change in one that it calls.
_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: F) -> F:
    """No fast maths: Numba optimises a callee again inside each caller, and a process that
    compiles runs other copies than one that loads the cache. Their bits would differ.
    """
    function.__qualname__ += f"_{_SOURCES:08x}"
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(function, cache=True, **options))
    except RuntimeError:  # nowhere to write a cache: compile in each process
        return cast(F, numba.njit(function, **options))


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c in float32, rounded once."""
    single = numba.float32
    return single(single, single, single), lambda _, builder, __, values: builder.fma(*values)

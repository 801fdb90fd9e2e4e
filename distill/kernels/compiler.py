"""Compiling kernels with Numba, and caching them."""

import threading
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

from llvmlite import ir
from numba import float32, int64, types, void
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from distill.maths.compiled import F, compiled

# Numba checks only a kernel's own file, and would miss a change in one that it calls.
_PACKAGE = Path(__file__).parents[1]
_INPUTS = ("kernels/*.py", "maths/compiled.py", "maths/tanh.py", "policies/heads.py")
_SOURCES = zlib.crc32(
    b"".join(path.read_bytes() for name in _INPUTS for path in sorted(_PACKAGE.glob(name)))
)
_MATRIX, _VECTOR = float32[:, ::1], float32[::1]
_LOSS = void(_MATRIX, _MATRIX, int64[::1], _VECTOR, _MATRIX, _MATRIX)
_LOCK = threading.Lock()  # of two copies made at once, the cache would keep only one alive


def kernel(function: F) -> F:
    """Compiles a function that Python calls."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    return compiled(function)


def inner(function: F) -> F:
    """Marks a function that only kernels call. With no wrapper for Python, it compiles sooner."""
    return cast(F, register_jitable(error_model="numpy")(function))


def address(loss: Callable[..., None]) -> int:
    """The compiled loss's address. Kernels call it by that, so only losses in use are compiled."""
    with _LOCK:
        return int(_c_function(loss).address)


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Calls a loss by its address: Numba's own function values take 0.3 ms to pass in."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arrays = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.VoidType(), [array.type for array in arrays])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), arrays)

    return void(address, types.Tuple(_LOSS.args)), build


@cache
def _c_function(loss: Callable[..., None]) -> Any:
    loss.__qualname__ += f"_{_SOURCES:08x}"
    return compiled(loss, _LOSS)

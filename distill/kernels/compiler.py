"""Compiling kernels with Numba, and caching them.

Numba optimises a function again inside each of its callers, and that is most of a first run's wait.
So kernels call a loss, an activation or a head by its address: it is compiled once, if it is used.
"""

import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from llvmlite import ir
from numba import float32, int64, njit, types, void
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from distill.maths.compiled import F, compiled

# Numba checks only a kernel's own file, and would miss a change in one that it calls.
_PACKAGE = Path(__file__).parents[1]
_INPUTS = ("kernels/*.py", "maths/compiled.py", "maths/tanh.py", "policies/heads.py")
_SOURCES = zlib.crc32(
    b"".join(path.read_bytes() for name in _INPUTS for path in sorted(_PACKAGE.glob(name)))
)
MATRIX, VECTOR, INTEGERS = float32[:, ::1], float32[::1], int64[::1]
_LOCK = threading.Lock()  # of two copies made at once, the cache would keep only one alive


def kernel(function: F) -> F:
    """Compiles a function that Python calls."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    return compiled(function)


def inner(function: F) -> F:
    """Marks a function that only kernels call. With no wrapper for Python, it compiles sooner."""
    return cast(F, register_jitable(error_model="numpy")(function))


def inlined(function: F) -> F:
    """As `inner`, for a large function: it is optimised only as a part of its caller."""
    return cast(F, njit(inline="always")(function))


class Interface:
    """The arguments of functions that kernels call by address, as `call(address, arguments)`."""

    def __init__(self, *arguments: Any) -> None:
        self._signature, self._compiled = void(*arguments), dict[Any, Any]()

        @intrinsic
        def call(_: Any, address: Any, given: Any) -> Any:
            """Numba's own function values take 0.3 ms to pass in."""
            return void(address, types.Tuple(arguments)), _call

        self.call = call

    def address(self, function: Callable[..., None]) -> int:
        with _LOCK:
            if function not in self._compiled:
                function.__qualname__ += f"_{_SOURCES:08x}"
                self._compiled[function] = compiled(function, self._signature)
            return int(self._compiled[function].address)


def _call(context: Any, builder: Any, signature: Any, values: Any) -> None:
    arguments = cgutils.unpack_tuple(builder, values[1])
    kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
    builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)


@intrinsic
def view(_: Any, flat: Any, start: Any, shape: Any) -> Any:
    """`flat[start:]` in this shape, without the checks of slicing and reshaping, or their code."""
    result = flat.copy(ndim=len(shape))

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = context.make_array(flat)(context, builder, values[0])
        part, sizes = (
            context.make_array(result)(context, builder),
            cgutils.unpack_tuple(builder, values[2]),
        )
        strides = [whole.itemsize]
        for size in reversed(sizes[1:]):
            strides.insert(0, builder.mul(size, strides[0]))
        data = builder.gep(whole.data, [values[1]])
        context.populate_array(
            part,
            data=data,
            shape=sizes,
            strides=strides,
            itemsize=whole.itemsize,
            meminfo=whole.meminfo,
        )
        context.nrt.incref(builder, result, part._getvalue())
        return part._getvalue()

    return result(flat, types.intp, types.UniTuple(types.intp, len(shape))), build

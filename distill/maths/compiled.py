"""How functions are compiled and cached."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F, signature: Any = None) -> F:
    """Compile with Numba, and cache the result. With a `signature`, as a C function.

    No fast maths: Numba optimises a callee again inside each caller, and a process that compiles
    runs other copies than one that loads the cache. Their bits would differ.
    """
    if signature is None:
        jit = partial(numba.njit, nogil=True, no_cfunc_wrapper=True)
    else:
        jit = partial(numba.cfunc, signature)
    try:
        return cast(F, jit(cache=True, error_model="numpy")(function))
    except RuntimeError:  # nowhere to write a cache: compile in each process
        return cast(F, jit(error_model="numpy")(function))

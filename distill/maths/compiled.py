"""How functions are compiled and cached."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.core import event

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])


class _Notice(event.Listener):
    """Says once why the run has paused. Numba runs no pass for a function that it has cached."""

    is_given = False

    def on_start(self, started: Any) -> None:
        if not self.is_given and started.data["module"].startswith("distill."):
            self.is_given = True
            log.info("Compiling for this CPU, which takes some seconds. Later runs skip it.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:run_pass", _Notice())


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

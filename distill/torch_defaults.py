"""Keeping torch's process-wide defaults apart for distill's code and for the user's.

Genesis sets a default device and dtype, and Isaac Lab and mjlab turn on TF32. distill computes in
full float32 whatever they are, and the user's simulator or teacher still finds its own defaults.
torch is imported only where it is needed, since worker processes do without it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class _Thread(threading.local):
    # While distill's own code runs: what puts the caller's defaults back.
    undo: ExitStack | None = None
    differ = False  # the caller's defaults are not distill's


_thread = _Thread()


@contextmanager
def own_defaults() -> Iterator[None]:
    """For each public function: new tensors are float32 on the CPU, and products are exact."""
    if _thread.undo is not None:
        yield
        return
    _take_over()
    try:
        yield
    finally:
        _hand_back()


@contextmanager
def callers_defaults() -> Iterator[None]:
    """For the user's code, within `own_defaults`. Any defaults that it sets become the caller's."""
    if _thread.undo is None:
        yield
        return
    _hand_back()
    try:
        yield
    finally:
        _take_over()


def call_users_code(function: Callable[..., T], *args: Any) -> T:
    """As `callers_defaults`, for code that runs at every step, and sets no defaults itself."""
    if not _thread.differ:
        return function(*args)
    with callers_defaults():
        return function(*args)


def _take_over() -> None:
    import torch

    undo, dtype = ExitStack(), torch.get_default_dtype()
    has_other_device = torch.get_default_device().type != "cpu"
    if has_other_device:
        undo.enter_context(torch.device("cpu"))
    if dtype != torch.float32:
        torch.set_default_dtype(torch.float32)
        undo.callback(torch.set_default_dtype, dtype)
    was_inexact = _make_products_exact(undo)
    _thread.undo = undo
    _thread.differ = has_other_device or dtype != torch.float32 or was_inexact


def _hand_back() -> None:
    assert _thread.undo is not None
    _thread.undo.close()
    _thread.undo, _thread.differ = None, False


def _make_products_exact(undo: ExitStack) -> bool:
    """Turn off TF32 and bfloat16 in matrix products. Returns whether either was on."""
    import torch

    # torch 2.9 added a switch for each back end, beside the older one for all.
    backends: list[Any] = [torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", 0)]
    newer = [(each, each.fp32_precision) for each in backends if hasattr(each, "fp32_precision")]
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:  # a newer switch has been set, and contradicts it
        older = "highest"
    if older == "highest" and all(precision in ("none", "ieee") for _, precision in newer):
        return False
    for backend, precision in newer:
        undo.callback(setattr, backend, "fp32_precision", precision)
    undo.callback(torch.set_float32_matmul_precision, older)
    torch.set_float32_matmul_precision("highest")  # which sets the newer ones too
    return True

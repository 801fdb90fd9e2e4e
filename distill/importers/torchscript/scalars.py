"""torch's operators on numbers, text and lists, and those that ask only for a tensor's shape."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from distill.importers.chain import NotAChain
from distill.importers.torchscript.values import Constant, Tensor

FLOAT32, FLOAT64 = 6, 7  # torch's codes


def dtype_of(x: Tensor) -> int:
    """Every tensor is held as floats here, which would hide a conversion to an integer's type."""
    if isinstance(x, Constant) and not (x.stored and x.stored.is_float):
        raise NotAChain("it uses the type of a tensor that may not hold floats")
    return FLOAT32


def _flat(value: Any) -> Any:
    """A list may hold another many times over, so to compare nested ones could take for ever."""
    items = value if isinstance(value, list) else [value]
    if len(items) > 64 or not all(isinstance(each, int | float | str | None) for each in items):
        raise TypeError
    return value


def _comparison(function: Callable[..., bool]) -> Callable[..., bool]:
    return lambda a, b: function(_flat(a), _flat(b))


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*numbers: Any) -> Any:
        if not all(isinstance(each, int | float) for each in numbers):
            raise TypeError
        result = function(*numbers)
        if isinstance(result, int) and abs(result) > 2**63:
            raise OverflowError
        return result

    return apply


def _is(a: Any, b: Any) -> bool:
    if a is not None and b is not None:
        raise TypeError
    return a is b


def _raise(message: Any = "", kind: Any = None) -> NoReturn:
    words = " ".join(message[:200].split()) if isinstance(message, str) else ""
    raise NotAChain(f"for one observation it raises an error ({words!r})")


SCALARS: dict[str, Callable[..., Any]] = {
    **{name: _comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{
        name: _arithmetic(getattr(operator, name))
        for name in ("add", "sub", "mul", "floordiv", "neg", "__and__", "__or__")
    },
    "div": _arithmetic(operator.truediv),
    "int": _arithmetic(int),
    "float": _arithmetic(float),
    "bool": _arithmetic(bool),
    "__not__": _arithmetic(operator.not_),
    "__contains__": _comparison(operator.contains),
    "__getitem__": lambda items, index: list.__getitem__(items, index),
    "slice": lambda items, start=None, end=None, step=1: _flat(items)[start:end:step],
    "len": len,
    "list": _flat,
    "format": lambda text, *values: text,
    "RaiseException": _raise,
    "warn": lambda *_, **__: None,
    "is_grad_enabled": lambda: False,
    "set_grad_enabled": lambda enabled: None,
}
# These take tensors too.
QUERIES: dict[str, Callable[..., Any]] = {
    "__is__": _is,
    "__isnot__": lambda a, b: not _is(a, b),
    "unchecked_unwrap_optional": lambda x: x,
    "dim": lambda x: x.array.ndim,
    "size": lambda x, dim=None: list(x.array.shape) if dim is None else x.array.shape[dim],
    "numel": lambda x: x.array.size,
    "dtype": dtype_of,
    "device": lambda x: "cpu",
}

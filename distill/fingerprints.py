"""Telling a user's functions apart, though lambdas, partials and closures share their names."""

import zlib
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType
from typing import Any

_PLAIN = (bool, int, float, str, type(None))
_MOST_NESTED = 4  # functions within functions


def own_name(function: Any) -> str:
    """With the numbers that a partial gives it, as in `mix(w=0.1)`."""
    if not isinstance(function, partial):
        return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
    numbers = [f"{k}={v:g}" for k, v in function.keywords.items() if isinstance(v, int | float)]
    return own_name(function.func) + (f"({', '.join(numbers)})" if numbers else "")


def fingerprint(function: Any) -> str:
    """Of its code, and of the numbers, texts and functions that it holds or names."""
    return f"{zlib.crc32(repr(list(_parts(function, _MOST_NESTED))).encode()):08x}"


def _parts(thing: Any, depth: int) -> Iterator[Any]:
    if isinstance(thing, _PLAIN):
        yield thing
    elif isinstance(thing, CodeType):
        yield thing.co_code, thing.co_names
        for constant in thing.co_consts:
            yield from _parts(constant, depth)
    elif depth:
        yield getattr(thing, "__qualname__", type(thing).__qualname__)
        for held in _held_by(thing):
            yield from _parts(held, depth - 1)


def _held_by(thing: Any) -> list[Any]:
    """Nothing of a list or a dict, which a function may change as it is called."""
    if isinstance(thing, tuple):
        return list(thing)
    if isinstance(thing, partial):
        return [thing.func, thing.args, *thing.keywords.items()]
    if isinstance(thing, FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        named = [thing.__globals__.get(name) for name in thing.__code__.co_names]
        defaults = thing.__defaults__, *(thing.__kwdefaults__ or {}).items()
        return [thing.__code__, *defaults, *cells, *named]
    if callable(thing) and not isinstance(thing, type):
        return [type(thing).__call__, *getattr(thing, "__dict__", {}).items()]
    return []

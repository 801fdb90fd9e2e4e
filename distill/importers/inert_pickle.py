"""Reading a pickle as data.

`pickle` itself calls what a file tells it to, and even a restricted unpickler lets a file ask for
any amount of memory. Here nothing is imported or called: every object becomes an inert `Record`.
"""

import pickletools
from dataclasses import dataclass, field
from itertools import count, islice
from typing import IO, Any

import numpy as np

from distill.arrays import Array
from distill.files import OverLimit

MAX_OPERATIONS = 1_000_000
DAMAGED = (ValueError, LookupError, TypeError, AttributeError)  # raised by a malformed pickle

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = ("INT", "LONG", "FLOAT", "STRING", "BYTE", "UNICODE")


@dataclass(eq=False, repr=False)
class Record:
    """A class or function that the pickle names, or the object that it would make from one."""

    name: str
    arguments: Any = ()
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.name.rpartition(".")[2]


def read_pickle(stream: IO[bytes] | bytes) -> Any:
    """The next pickle in `stream`, with a `Record` in place of each object."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def pop(count: int | None = None) -> list[Any]:
        start = marks.pop() if count is None else len(stack) - count
        taken, stack[start:] = stack[start:], []
        return taken

    for opcode, argument, _ in islice(pickletools.genops(stream), MAX_OPERATIONS):
        name = opcode.name
        match name:
            case "STOP":
                return stack.pop()
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case "MARK":
                marks.append(len(stack))
            case "POP" | "POP_MARK":
                pop(1 if name == "POP" else None)
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument or 0])
            case "EMPTY_LIST" | "EMPTY_SET" | "EMPTY_DICT":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop(int(name[-1]))))
            case "TUPLE" | "FROZENSET":
                stack.append(tuple(pop()))
            case "LIST" | "DICT":
                stack.append(pop() if name == "LIST" else _pairs(pop()))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = pop(1 if name == "APPEND" else None)
                if isinstance(stack[-1], list):
                    stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                pairs = _pairs(pop(2 if name == "SETITEM" else None))
                mapping(stack[-1]).update(pairs)
            case "GLOBAL" | "STACK_GLOBAL":
                words = str(argument).split(" ") if name == "GLOBAL" else pop(2)
                stack.append(Record(".".join(word[:200] for word in words)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                maker, arguments, *_ = pop(3 if name == "NEWOBJ_EX" else 2)
                stack.append(Record(getattr(maker, "name", ""), arguments))
            case "BINPERSID":
                stack.append(Record("persistent", stack.pop()))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Record):
                    stack[-1].state = state
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if any(word in name for word in _LITERALS):
                stack.append(argument)
            case _:
                raise ValueError(f"its pickle uses the operation {name}")
    raise OverLimit(f"its pickle is longer than the limit of {MAX_OPERATIONS:,} operations")


def mapping(value: Any) -> dict[Any, Any]:
    """The items of a dict, or of an OrderedDict's record."""
    if isinstance(value, Record):
        return value.items
    if not isinstance(value, dict):
        raise TypeError(f"a {type(value).__name__} stands where a dict should")
    return value


def plain(value: Any, limit: int) -> Any:
    """`value` as dicts, lists and scalars, at most `limit` of them. Objects become their names.

    A pickle may refer to one list many times, so a short one can stand for a vast tree.
    """
    counter = count(1)

    def convert(item: Any) -> Any:
        if next(counter) > limit:
            raise ValueError(f"it has more than the limit of {limit:,} values")
        match item:
            case dict() | Record(kind="OrderedDict" | "defaultdict"):
                return {key: convert(each) for key, each in mapping(item).items()}
            case list() | tuple():
                return [convert(each) for each in item]
            case Record(kind="scalar"):
                return array(item).item()
            case Record():
                return item.name
            case str() | bytes():
                return item[:200]
        return item

    return convert(value)


def array(value: Any) -> Array:
    """An array from a number, a list of numbers, or the record of a NumPy or JAX array."""
    match value:
        case Record(
            kind="_reconstruct_array" | "reconstruct_device_array",
            arguments=(Record(name=name), arguments, state, *_),
        ):  # JAX wraps what NumPy would pickle
            return array(Record(name, arguments, state))
        case bool() | int() | float():
            return np.array(value)
        case list() | tuple() if all(isinstance(item, int | float) for item in value):
            return np.array(value)
        case Record(kind="_reconstruct", state=(_, shape, kind, is_fortran, content)):
            order = "F" if is_fortran else "C"
        case Record(kind="_frombuffer", arguments=(content, kind, shape, order, *_)):
            pass
        case Record(kind="scalar", arguments=(kind, content)):
            shape, order = (), "C"
        case _:
            raise TypeError("an array is missing")
    if isinstance(content, Record):  # protocol 2 holds bytes as Latin-1 text
        content = content.arguments[0].encode("latin1") if content.arguments else b""
    return np.frombuffer(content, dtype(kind)).reshape(shape, order=order).copy()  # type: ignore[call-overload]


def dtype(value: Any) -> np.dtype[Any]:
    match value:
        case Record(kind="dtype", arguments=(str(code), *_), state=(_, str(order), *_)):
            if len(code) == 2 and code[0] in "biuf" and order in ("<", ">", "|", "="):
                return np.dtype(order + code)
    raise TypeError("an array is not numeric")


def _pairs(items: list[Any]) -> dict[Any, Any]:
    # Hashing a tuple that is nested a million deep would overflow the C stack.
    pairs = zip(items[::2], items[1::2], strict=True)
    return {key: value for key, value in pairs if isinstance(key, str | int)}

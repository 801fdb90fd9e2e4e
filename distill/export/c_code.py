"""Writing C: what the float and integer targets share. `$` stands for the header's prefix."""

import re
import textwrap
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from distill.arrays import Array
from distill.export import operations as ops
from distill.policies.history import History

STATE = "state->values"
_TYPES = {"int8": "int8_t", "uint8": "uint8_t", "int16": "int16_t", "int32": "int32_t"}


class Vector(NamedTuple):
    """A vector as an expression, so that elementwise operations need no stack of their own."""

    element: str  # the C expression for element i
    size: int
    array: str = ""  # a local array of this size that may be overwritten with the elements


class CWriter(ops.Target[Vector]):
    kind: str  # the C type of its vectors

    def __init__(self, definitions: dict[str, str] | None = None) -> None:
        self.definitions = dict(definitions or {})  # constant arrays and functions, by name
        self.body: list[str] = []  # of the function

    def pick(self, op: ops.Pick, x: Vector) -> Vector:
        indices = np.array(op.indices)
        place = f"({index(op.indices[0])})"
        if (np.diff(indices) != 1).any():
            kind = (
                np.uint8
                if indices.max() < 2**8
                else np.int16
                if indices.max() < 2**15
                else np.int32
            )
            place = self._each("places", indices.astype(kind))
        return Vector(re.sub(r"\bi\b", place, x.element), len(indices))

    def keep_mask(self, op: ops.KeepMask, x: Vector) -> Vector:
        flags = self.pick(ops.Pick(op.indices), x)
        allowed = f"({self.kind})({flags.element} > {self._each('threshold', op.thresholds)})"
        self._mask = self._store(Vector(allowed, flags.size))
        return x

    def apply_mask(self, op: ops.ApplyMask, x: Vector) -> Vector:
        lowest = self._each("lowest", op.lowest)
        return x._replace(element=f"({self._mask.element} > 0 ? {x.element} : {lowest})")

    def argmax(self, op: ops.Argmax, x: Vector) -> Vector:
        firsts = self._each("firsts", np.cumsum([0, *op.groups[:-1]]))
        group = f"""
            const {self.kind} *logits = {self._store(x).array} + {firsts};
            int best = 0;
            for (int j = 1; j < {self._each("sizes", np.array(op.groups))}; ++j)
                if (logits[j] > logits[best]) best = j;
            action[i] = {self._each("starts", np.array(op.starts))} + best;"""
        self._loop(0, len(op.groups), group)
        return part("action", 0, len(op.groups))

    def threshold(self, op: ops.Threshold, x: Vector) -> Vector:
        self._copy(Vector(f"{x.element} > 0", x.size), "action")
        return part("action", 0, x.size)

    def remember_action(self, op: ops.RememberAction, x: Vector) -> Vector:
        remembered = x
        if op.one_hot:
            places, values = (self._each("one_hot", each) for each in np.transpose(op.one_hot))
            remembered = Vector(f"action[{places}] == {values}", len(op.one_hot))
        self._copy(
            Vector(f"({self.kind})({remembered.element})", remembered.size), STATE, op.state_at
        )
        return x

    def _shift_history(self, h: History, out: str) -> None:
        """`out` has the observation and its change. Add the earlier ones, and update the state."""
        self._copy(part(STATE, 1 + h.observed, h.state_size), out, 2 * h.observed)
        self.body.append(f"{STATE}[0] = 1;")
        self._copy(part(out, 0, h.actions_at - 1), STATE, 1)
        older_actions = part(out, h.width - h.steps * h.acted, h.width - h.acted)
        self._copy(older_actions, STATE, h.actions_at + h.acted)

    def _store(self, x: Vector) -> Vector:
        if x.element == f"{x.array}[i]":
            return x
        array = x.array or self._declare(x.size)
        for start, stop in self._ranges(x.size):
            self._loop(start, stop, f"{array}[i] = {x.element};")
        return Vector(f"{array}[i]", x.size, array)

    def _ranges(self, size: int) -> list[tuple[int, int]]:
        """The loops in which to store a vector."""
        return [(0, size)]

    def _copy(self, x: Vector, array: str, at: int = 0) -> None:
        self._loop(0, x.size, f"{array}[{index(at)}] = {x.element};")

    def _loop(self, start: int, stop: int, body: str) -> None:
        if "\n" in body:
            body = f"{{\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n}}"
        if start < stop:
            self.body.append(f"for (int i = {start}; i < {stop}; ++i) {body}")

    def _declare(self, size: int, kind: str = "", zeroed: bool = False) -> str:
        name = f"x{len(self.body)}"
        self.body.append(f"{kind or self.kind} {name}[{size}];")
        if zeroed:  # not by `= {0}`, for which a compiler calls memset
            self._loop(0, size, f"{name}[i] = 0;")
        return name

    def _each(self, role: str, values: Array | float) -> str:
        """Element i of a constant array, or a literal if one value serves for all."""
        array = np.ravel(values)
        if array.size > 1:
            once = ops.without_repeats(array)
            place = "i" if once.size == array.size else f"i % {once.size}"
            return f"$$READ({c_type(array)}, {self._table(role, once)}[{place}])"
        return number(array[0]) if array.dtype.kind == "f" else f"({array[0]})"

    def _table(self, role: str, values: ArrayLike, attribute: str = "") -> str:
        """Equal tables are stored once. Each element is read through the macro READ."""
        text = constant_array(values, "@", attribute)
        for name, definition in self.definitions.items():
            if definition.replace(name, "@") == text:
                return name
        name = f"${role}{len(self.definitions)}"
        self.definitions[name] = text.replace("@", name)
        return name


def number(value: float) -> str:
    """The shortest C literal that gives back the same float."""
    return f"{np.float32(value)!s}f"


def c_type(array: Array) -> str:
    return "float" if array.dtype.kind == "f" else _TYPES.get(array.dtype.name, "int")


def constant_array(
    values: ArrayLike, name: str, attribute: str = "", memory: str = " $$ROM"
) -> str:
    array = np.ravel(values)
    kind = c_type(array)
    words = ", ".join(map(number if kind == "float" else str, array.tolist()))
    lines = textwrap.indent(textwrap.fill(words, 92, break_on_hyphens=False), "    ")
    return f"static const {kind} {name}[{array.size}]{attribute}{memory} = {{\n{lines}\n}};"


def part(array: str, start: int, stop: int) -> Vector:
    return Vector(f"{array}[{index(start)}]", stop - start)


def index(offset: int) -> str:
    return f"{offset} + i" if offset else "i"

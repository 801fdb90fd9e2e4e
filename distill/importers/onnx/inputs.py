"""Which of an ONNX graph's inputs are observations and which are state, and their shapes."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distill.arrays import Array
from distill.errors import InputError
from distill.importers.mlp import USE_A_FUNCTION
from distill.policies.assumptions import Assumptions
from distill.policies.signature import BATCH

_TYPES = {"float": "f4", "double": "f8", "float16": "f2", "bool": "?"}
_TYPES |= {name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")}
# From a state's input name to its output name: h_in, in_h, h0, and torch's hidden_state.1.
_RENAMINGS = (
    (r"(^|_)in(put)?(s?)(?=$|[_\d])", r"\1out\2\3"),
    (r"^(h|c)(_?)0$", r"\1\2n"),
    (r"^(h|c)(_?)0$", r"\g<1>\g<2>1"),
    (r"\.1$", ""),
    (r"^prev_", ""),
    *((r"^(prev_)?", prefix) for prefix in ("next_", "new_", "out_")),
    *((r"$", suffix) for suffix in ("_out", "_next", "_new")),
)


@dataclass(frozen=True)
class Port:
    """One of the graph's inputs."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of one row
    batch_axis: int | None
    batch: int | None  # the rows that it must be given, if that is fixed

    @classmethod
    def of(cls, path: Path, node: Any, is_state: bool, sizes: Mapping[str, int]) -> "Port":
        """`node` is ONNX Runtime's description. A symbolic axis that `sizes` lacks has size 1."""
        kind = node.type.removeprefix("tensor(").removesuffix(")")
        if kind not in _TYPES:
            raise InputError(
                f"{path} takes a {node.type} as {node.name!r}; distill can feed only tensors of "
                f"numbers. {USE_A_FUNCTION}"
            )
        dims, axis = axes_of(node), _batch_axis(axes_of(node), is_state)
        batch = 1 if axis is None else dims.pop(axis)
        shape = tuple(dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in dims)
        fixed = batch if isinstance(batch, int) else None
        return cls(node.name, np.dtype(_TYPES[kind]), shape, axis, fixed)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> tuple[int | str, ...]:
        at = self.batch_axis
        return self.shape if at is None else (*self.shape[:at], BATCH, *self.shape[at:])

    def tensor(self, rows: Array) -> Array:
        """From [batch, size] to what the graph takes."""
        with np.errstate(invalid="ignore", over="ignore"):
            cast = rows.astype(self.dtype).reshape(len(rows), *self.shape)
        if self.dtype.kind != "f":
            is_changed = cast.reshape(rows.shape) != rows
            if is_changed.any():
                raise InputError(
                    f"the graph's input {self.name!r} takes {self.dtype} values, and an "
                    f"observation gives it {rows[is_changed][0]:g}. Check --env, and its wrappers."
                )
        return cast[0, ...] if self.batch_axis is None else np.moveaxis(cast, 0, self.batch_axis)

    def rows(self, tensor: Array, batch: int) -> Array:
        """The inverse of `tensor`."""
        moved = np.moveaxis(tensor, self.batch_axis, 0) if self.batch_axis else tensor
        return moved.reshape(batch, self.size)


def axes_of(node: Any) -> list[int | str]:
    """The size of each axis, or its name if the file leaves the size open."""
    return [f"{node.name}[{i}]" if dim is None else dim for i, dim in enumerate(node.shape)]


def _batch_axis(dims: list[int | str], is_state: bool) -> int | None:
    if len(dims) < 2:
        return 0 if dims and isinstance(dims[0], str) else None
    is_torch_layout = is_state and len(dims) == 3 and isinstance(dims[0], int)  # [layers, batch, n]
    return int(is_torch_layout and (isinstance(dims[1], str) or dims[1] == 1 or dims[0] != 1))


def pair_states(
    inputs: Collection[str], outputs: Collection[str], assumptions: Assumptions
) -> dict[str, str]:
    """Each input that is state, with the output that gives its next value."""
    if len(inputs) < 2:
        return {}
    given = assumptions.lookup("state")
    if given is None:
        renamed = ((name, re.sub(*rule, name, count=1)) for rule in _RENAMINGS for name in inputs)
        pairs = {name: new for name, new in renamed if new in outputs and new != name}
        # The first input is an observation, even beside an output such as next_obs.
        is_observation = re.compile(r"obs|input(\.1|_?\d*)$").match
        return {name: pairs[name] for name in inputs if name in pairs and not is_observation(name)}
    pairs = dict(item.strip().partition("=")[::2] for item in given.split(",") if given != "none")
    if not (pairs.keys() < set(inputs) and set(pairs.values()) < set(outputs)):
        raise InputError(
            f"--assume state={given} must be `none`, or pairs such as state=h_in=h_out,c_in=c_out. "
            f"The inputs are {', '.join(inputs)}, and the outputs {', '.join(outputs)}."
        )
    return {name: pairs[name] for name in inputs if name in pairs}


def open_axes(nodes: Collection[Any]) -> dict[str, bool]:
    """The observations' symbolic axes apart from the batch, and whether each is a last axis."""
    return {
        dim: number == len(dims) - 1
        for dims in map(axes_of, nodes)
        for number, dim in enumerate(dims)
        if number and isinstance(dim, str) and dim != dims[0] and "batch" not in dim.lower()
    }


def axis_sizes(path: Path, axes: Mapping[str, bool], assumptions: Assumptions) -> dict[str, int]:
    """The sizes that --assume gives to open axes. An inner one without any is guessed to be 1."""
    if not axes:
        return {}
    inner = [name for name, is_last in axes.items() if not is_last]
    if inner:
        reason = (
            f"{path} leaves the size of its input's axis {' and '.join(inner)} open, so 1 is taken."
        )
        text = assumptions.guess("axes", ",".join(f"{name}=1" for name in inner), reason)
    else:
        text = assumptions.lookup("axes") or ""
    sizes = dict(item.strip().rpartition("=")[::2] for item in filter(None, text.split(",")))
    if not all(name in axes and re.fullmatch(r"[1-9]\d{0,6}", n) for name, n in sizes.items()):
        raise InputError(
            f"--assume axes={text} must give sizes, as in axes={next(iter(axes))}=4. "
            f"The open axes are {', '.join(axes)}."
        )
    return {name: int(size) for name, size in sizes.items()}

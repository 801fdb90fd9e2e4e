"""torch's operators that only rearrange or pick elements, on NumPy arrays.

Their parameters have torch's names, since the code may pass them by name.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from distill.arrays import Array

_END = 2**63 - 1  # of a slice that has none


def _slice(
    x: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    # Code that was written for an observation with no batch axis must not pass for a batch of one.
    if step < 1 or (x.shape[dim] == 1 and end not in (None, 1, _END)):
        raise ValueError
    return x[(slice(None),) * (dim % x.ndim) + (slice(start, end, step),)]


def _select(x: Array, dim: int, index: int) -> Array:
    return np.moveaxis(x, dim, 0)[int(index), ...]


def _squeeze(x: Array, dim: int | None = None) -> Array:
    return x.squeeze(dim) if dim is None or x.shape[dim] == 1 else x


def _flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    axes = range(x.ndim)
    return x.reshape(*x.shape[: axes[start_dim]], -1, *x.shape[axes[end_dim] + 1 :])


def _unflatten(x: Array, dim: int, sizes: list[int], names: None = None) -> Array:
    axis = range(x.ndim)[dim]
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def _expand(x: Array, size: list[int], implicit: bool = False) -> Array:
    """Only to a shape of the same size, as traced code does before it copies."""
    return np.broadcast_to(x, x.reshape(*size).shape)


def _expand_as(x: Array, other: Any) -> Array:
    if x.size < other.array.size:  # as a norm is, before values are divided by it
        return np.broadcast_to(x, other.array.shape)
    return _expand(x, list(other.array.shape))


def _split(x: Array, split_size: int | list[int], dim: int = 0) -> list[Array]:
    if isinstance(split_size, int):
        split_size = [split_size] * min(-(-x.shape[dim] // split_size), 65)
    if not 1 < len(split_size) <= 64 or not all(isinstance(each, int) for each in split_size):
        raise ValueError
    return np.split(x, np.cumsum(split_size[:-1]), dim)


def _chunk(x: Array, chunks: int, dim: int = 0) -> list[Array]:
    return _split(x, -(-x.shape[dim] // chunks), dim)


def _unbind(x: Array, dim: int = 0) -> list[Array]:
    return [part.squeeze(dim) for part in (_split(x, 1, dim) if x.shape[dim] > 1 else [x])]


VIEWS: dict[str, Callable[..., Any]] = {
    "slice": _slice,
    "narrow": lambda x, dim, start, length: _slice(x, dim, start, start + length or None),
    "select": _select,
    "squeeze": _squeeze,
    "unsqueeze": lambda x, dim: np.expand_dims(x, int(dim)),
    "flatten": _flatten,
    "unflatten": _unflatten,
    "view": lambda x, size: x.reshape(*size),
    "reshape": lambda x, shape: x.reshape(*shape),
    "expand": _expand,
    "expand_as": _expand_as,
    "t": lambda x: x.T,
    "numpy_T": lambda x: x.T,
    "transpose": lambda x, dim0, dim1: x.swapaxes(dim0, dim1),
    "permute": lambda x, dims: x.transpose(*dims),
    "split": _split,
    "split_with_sizes": _split,
    "chunk": _chunk,
    "unbind": _unbind,
    "detach": lambda x: x,
    "data": lambda x: x,
    "alias": lambda x: x,
}

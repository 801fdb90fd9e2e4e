"""The spaces in a Stable-Baselines3 file, from Gym's or Gymnasium's pickles."""

import base64
import io
import math
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from distill.arrays import Array, Tree
from distill.envs.spaces import MAX_SIZE, flat_size
from distill.importers.inert_pickle import array, mapping, read_pickle

_MAX_PARTS = 1000


def read_space(entry: Tree) -> Space:
    """A Dict keeps the file's order of keys, which is the order that its network expects."""
    try:
        record = read_pickle(io.BytesIO(base64.b64decode(entry[":serialized:"])))
        space = _from_record(record, count())
    except (ValueError, LookupError, TypeError, AttributeError):
        space = _from_text(entry)
    if flat_size(space) > MAX_SIZE:
        raise ValueError(f"a space has more than the limit of {MAX_SIZE:,} numbers")
    return space


def _from_record(record: Any, parts: Iterator[int]) -> Space:
    state = mapping(record.state)
    if next(parts) > _MAX_PARTS:
        raise ValueError(f"a space has more than the limit of {_MAX_PARTS} parts")
    match record.kind:
        case "Box":
            return _box(array(state["low"]), array(state["high"]))
        case "Discrete":
            return spaces.Discrete(int(array(state["n"])), start=int(array(state.get("start", 0))))
        case "MultiDiscrete":
            start = array(state["start"]) if "start" in state else None
            return spaces.MultiDiscrete(array(state["nvec"]), start=start)
        case "MultiBinary":
            return spaces.MultiBinary(array(state["n"]).tolist())
        case "Dict":
            members = mapping(state["spaces"]).items()
            return spaces.Dict([(key, _from_record(member, parts)) for key, member in members])
    raise TypeError(f"it has a space of type {record.kind}")


def _from_text(entry: Tree) -> Space:
    """The readable copy is rounded, and abridged for large boxes, so it is the second choice."""
    if entry[":type:"].endswith(".Discrete'>"):
        return spaces.Discrete(int(entry["n"]), start=int(entry.get("start", 0)))
    if not entry[":type:"].endswith(".Box'>"):
        raise ValueError(f"its space {entry[':type:']} cannot be read")
    shape = entry.get("_shape") or entry["shape"]
    low, high = (
        entry[side].replace("[", " ").replace("]", " ").split() for side in ("low", "high")
    )
    if len(low) != math.prod(map(int, shape)):
        raise ValueError("the bounds of a space cannot be read")
    return _box(
        *(np.array(side, float).astype(entry["dtype"]).reshape(shape) for side in (low, high))
    )


def _box(low: Array, high: Array) -> spaces.Box:
    return spaces.Box(low, high, dtype=low.dtype.type)


def keyed_columns(space: Space) -> dict[str | None, Array]:
    """The network's input columns, by the key of a Dict's part; under None for any other space."""
    members = space.spaces if isinstance(space, spaces.Dict) else {None: space}
    sizes = [flat_size(member) for member in members.values()]
    return dict(zip(members, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))


def is_image(space: Space) -> bool:
    """As Stable-Baselines3 decides it; it divides those by 255 and puts their channels first."""
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) == 3
        and space.dtype == np.uint8
        and bool((space.low == 0).all() and (space.high == 255).all())
    )

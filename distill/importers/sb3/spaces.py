"""The spaces in a Stable-Baselines3 file, from Gym's or Gymnasium's pickles."""

import base64
import math
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from distill.arrays import Array, Tree
from distill.envs.spaces import flat_size, within_size_limit
from distill.importers.inert_pickle import DAMAGED, array, mapping, read_pickle

_MAX_SUBSPACES = 1000


def read_serialized(entry: Any) -> Any:
    """The value of an entry in a model's `data`, which holds it as a pickle in base64."""
    return read_pickle(base64.b64decode(entry[":serialized:"]))


def read_space(entry: Tree) -> Space:
    """The space in an entry of `data`. A Dict keeps the file's key order, as the network needs."""
    try:
        space = _from_record(read_serialized(entry), count())
    except DAMAGED:
        space = _from_text(entry)
    return within_size_limit(space)


def _from_record(record: Any, counter: Iterator[int]) -> Space:
    state = mapping(record.state)
    if next(counter) > _MAX_SUBSPACES:
        raise ValueError(f"a space has more than the limit of {_MAX_SUBSPACES} subspaces")
    match record.kind:
        case "Box":
            low, high = array(state["low"]), array(state["high"])
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "Discrete":
            return spaces.Discrete(int(array(state["n"])), start=int(array(state.get("start", 0))))
        case "MultiDiscrete":
            start = array(state["start"]) if "start" in state else None
            return spaces.MultiDiscrete(array(state["nvec"]), start=start)
        case "MultiBinary":
            return spaces.MultiBinary(array(state["n"]).tolist())
        case "Dict":
            members = mapping(state["spaces"]).items()
            return spaces.Dict([(key, _from_record(member, counter)) for key, member in members])
    raise TypeError(f"it has a space of type {record.kind}")


def _from_text(entry: Tree) -> Space:
    """The space from its printed form: a second choice, as bounds are rounded or abridged."""
    if entry[":type:"].endswith(".Discrete'>"):
        return spaces.Discrete(int(entry["n"]), start=int(entry.get("start", 0)))
    if not entry[":type:"].endswith(".Box'>"):
        raise ValueError(f"its space {entry[':type:']} cannot be read")
    shape = entry.get("_shape") or entry["shape"]
    low, high = (re.findall(r"[^\s\[\]]+", entry[side]) for side in ("low", "high"))
    if len(low) != math.prod(map(int, shape)):
        raise ValueError("the bounds of a space cannot be read")
    bounds = np.array([low, high], float).astype(entry["dtype"]).reshape(2, *shape)
    return spaces.Box(bounds[0, ...], bounds[1, ...], dtype=bounds.dtype.type)


def keyed_spaces(space: Space) -> dict[Any, Space]:
    """A Dict's subspaces by key; any other space under the key None."""
    return space.spaces if isinstance(space, spaces.Dict) else {None: space}


def keyed_columns(space: Space) -> dict[str | None, Array]:
    """The network's input columns for each of `keyed_spaces`."""
    members = keyed_spaces(space)
    sizes = [flat_size(member) for member in members.values()]
    return dict(zip(members, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))


def is_image(space: Space) -> bool:
    """Whether Stable-Baselines3 treats the space as an image, which it scales and transposes."""
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) == 3
        and space.dtype == np.uint8
        and bool((space.low == 0).all() and (space.high == 255).all())
    )

"""Gymnasium's spaces in the JSON that Minari stores."""

import math
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from distill.arrays import Tree
from distill.envs.spaces import within_size_limit


def space_from_json(tree: Tree) -> Space | None:
    """Without any text in it, which no policy here observes. None if that leaves nothing."""
    space: Space
    match tree["type"]:
        case "Box":
            dtype = _number_type(tree["dtype"])
            low, high = (np.array(tree[end], dtype) for end in ("low", "high"))
            if low.size != math.prod(map(int, tree["shape"][:32])):
                raise ValueError("a Box's bounds do not have its shape")
            space = Box(low, high, dtype=dtype)
        case "Discrete":
            space = Discrete(tree["n"], start=tree.get("start", 0))
        case "MultiDiscrete":
            dtype = _number_type(tree["dtype"])
            space = MultiDiscrete(tree["nvec"], dtype, start=tree.get("start"))
        case "MultiBinary":
            space = MultiBinary(tree["n"])
        case "Dict":
            pairs = [(key, space_from_json(each)) for key, each in tree["subspaces"].items()]
            kept = [(key, each) for key, each in pairs if each is not None]
            return within_size_limit(Dict(kept)) if kept else None
        case "Tuple":
            members = [space_from_json(each) for each in tree["subspaces"]]
            # Without its text a tuple is keyed by number, so that the others keep their places.
            numbered = [(str(i), each) for i, each in enumerate(members) if each is not None]
            if not numbered:
                return None
            is_whole = len(numbered) == len(members)
            space = Tuple([each for _, each in numbered]) if is_whole else Dict(numbered)
        case "Text":
            return None
        case other:
            raise ValueError(f"it has a space of the unknown type {other}")
    return within_size_limit(space)


def space_as_json(space: Space) -> Tree:
    fields: Tree
    match space:
        case Box():
            fields = {"shape": space.shape, "low": space.low.tolist(), "high": space.high.tolist()}
        case Discrete():
            fields = {"n": int(space.n), "start": int(space.start)}
        case MultiDiscrete():
            fields = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        case MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case Dict():
            members = {key: space_as_json(each) for key, each in space.spaces.items()}
            return {"type": "Dict", "subspaces": members}
        case Tuple():
            return {"type": "Tuple", "subspaces": [space_as_json(each) for each in space.spaces]}
        case _:
            raise TypeError(f"cannot describe {space}")
    name = next(kind for kind in (Box, Discrete, MultiDiscrete) if isinstance(space, kind)).__name__
    return {"type": name, "dtype": str(space.dtype), **fields}


def _number_type(name: str) -> Any:
    dtype = np.dtype(str(name))
    if dtype.kind not in "fiub":
        raise ValueError(f"it has a space of {dtype}")
    return dtype.type

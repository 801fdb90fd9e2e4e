"""Gymnasium spaces: flattening their values, and describing them in a file."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from distill.arrays import Array, Flags, Floats, Tree
from distill.errors import InputError
from distill.names import element_names, named, names_of, words
from distill.settings.schema import MAX_SIZE, CaseName

# A wider box is taken to mean "unbounded" rather than to give the size of useful actions.
_WIDEST_SCALED_BOX = 2e4


def subspaces(space: Dict | Tuple) -> list[tuple[Any, Space]]:
    """The keys and subspaces in the order that they are flattened: a Dict's sorted by key."""
    if isinstance(space, Dict):
        return sorted(space.spaces.items(), key=lambda item: str(item[0]))
    return list(enumerate(space.spaces))


def with_cases(space: Space, cases: Sequence[str]) -> Tuple:
    """The observation of a policy that is told its case: the environment's, then the case."""
    both = Tuple([space, Discrete(len(cases))])
    names = (*_names_within(space, "observation"), *(f"case.{each}" for each in cases))
    both.element_names, both.cases = names, tuple(cases)  # type: ignore[attr-defined]
    return both


def cases_of(space: Space) -> tuple[str, ...]:
    return getattr(space, "cases", ())


def with_masks(space: Space, choices: int) -> Tuple:
    """An environment's observation, and then its action mask."""
    both = Tuple([space, MultiBinary(choices)])
    names = (*_names_within(space, "observation"), *element_names("action_mask", range(choices)))
    both.element_names, both.has_masks = names, True  # type: ignore[attr-defined]
    return both


def without_masks(space: Space) -> Space:
    """An environment's own observation space."""
    return space[0] if isinstance(space, Tuple) and mask_span(space) else space


def mask_span(space: Space) -> range:
    """The elements of a flat observation that are its action mask. Empty if it has none."""
    if isinstance(space, Tuple) and cases_of(space):
        return mask_span(space[0])
    if isinstance(space, Tuple) and getattr(space, "has_masks", False):
        return range(flat_size(space[0]), flat_size(space))
    return range(0)


def _names_within(space: Space, term: str) -> Sequence[str]:
    if not isinstance(space, Dict):
        return names_of(space) or element_names(term, range(flat_size(space)))
    keys, members = zip(*subspaces(space), strict=True)
    pairs = zip(words(keys), members, strict=True)
    return [name for key, each in pairs for name in element_names(key, range(flat_size(each)))]


def group_sizes(space: Discrete | MultiDiscrete) -> list[int]:
    return np.ravel(space.n if isinstance(space, Discrete) else space.nvec).tolist()


def flat_size(space: Space) -> int:
    match space:
        case Box() | MultiBinary():
            return math.prod(space.shape)
        case Discrete() | MultiDiscrete():
            return sum(group_sizes(space))
        case Dict() | Tuple():
            return sum(flat_size(sub) for _, sub in subspaces(space))
    raise InputError(
        f"observations of type {type(space).__name__} are not supported. Wrap the environment so "
        "that it gives a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
    )


def continuous(space: Space) -> Flags:
    """Which elements of a flat observation are real numbers."""
    return _in_boxes(space, "f")


def numeric(space: Space) -> Flags:
    """Which elements of a flat observation are quantities, whole or not, and not categories."""
    return _in_boxes(space, "fiu")


def integer_bounds(space: Space) -> tuple[Flags, Array, Array]:
    """Which elements of a flat observation are whole quantities, and their bounds."""
    boxes = [each for each in _leaves(space) if isinstance(each, Box) and each.dtype.kind in "iu"]
    low, high = ([x for box in boxes for x in getattr(box, end).flat] for end in ("low", "high"))
    return _in_boxes(space, "iu"), np.array(low), np.array(high)


def as_only_a_clip(box: Box) -> Box:
    """Marks actions whose limit, often 100, does not say how large useful ones are."""
    box.is_only_a_clip = True  # type: ignore[attr-defined]
    return box


def is_only_a_clip(space: Space) -> bool:
    return getattr(space, "is_only_a_clip", False)


def actor_group(space: Space) -> str:
    """The key that rsl_rl gives to an actor whose settings name none, or "" if there is none."""
    keys = space.spaces if isinstance(space, Dict) else {}
    return next((key for key in ("actor", "policy") if key in keys), "")


def span(box: Box) -> tuple[Array, Array]:
    """Each element's middle and half-width; where it is unbounded, its nearest to 0, and 1."""
    low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
    bounded = (high / 2 - low / 2 <= _WIDEST_SCALED_BOX / 2) & (high > low)
    middle, half = np.clip(0.0, low, high), np.ones(len(low))
    middle[bounded] = (low[bounded] + high[bounded]) / 2
    half[bounded] = (high[bounded] - low[bounded]) / 2
    return middle, np.minimum(half, 1) if is_only_a_clip(box) else half


def _leaves(space: Space) -> list[Space]:
    if isinstance(space, Dict | Tuple):
        return [leaf for _, sub in subspaces(space) for leaf in _leaves(sub)]
    return [space]


def _in_boxes(space: Space, kinds: str) -> Flags:
    """Which elements of a flat observation come from a Box with one of these kinds of dtype."""
    leaves = _leaves(space)
    flags = [isinstance(each, Box) and each.dtype.kind in kinds for each in leaves]
    return np.repeat(flags, list(map(flat_size, leaves)))


def flatten(space: Space, batch: Any) -> Floats:
    """A fresh [batch, flat_size] array. Discrete values become one-hot."""
    match space:
        case Dict() | Tuple():
            return np.concatenate(
                [flatten(sub, batch[key]) for key, sub in subspaces(space)], axis=1
            )
        case Discrete() | MultiDiscrete():
            sizes = np.array(group_sizes(space))
            indices = np.reshape(batch, (-1, len(sizes))).astype(np.int64) - np.ravel(space.start)
            if ((indices < 0) | (indices >= sizes)).any():
                raise InputError(f"an observation lies outside its space, {space}.")
            flat = np.zeros((len(indices), sizes.sum()), np.float32)
            np.put_along_axis(flat, indices + sizes.cumsum() - sizes, 1.0, axis=1)
            return flat
    return as_floats(batch).reshape(-1, flat_size(space))


@np.errstate(over="ignore")
def as_floats(values: Any) -> Floats:
    """A copy. A value that is too large becomes infinite, which callers then refuse."""
    return np.array(values, np.float32, order="C")


def unflatten(space: Space, flat: Floats) -> Any:
    """The inverse of `flatten`, for one observation or a batch."""
    shape = (*flat.shape[:-1], *(space.shape or ()))
    match space:
        case Dict() | Tuple():
            keys, members = zip(*subspaces(space), strict=True)
            pieces = np.split(flat, np.cumsum([flat_size(member) for member in members])[:-1], -1)
            values = tuple(map(unflatten, members, pieces))
            return dict(zip(keys, values, strict=True)) if isinstance(space, Dict) else values
        case Discrete() | MultiDiscrete():
            groups = np.split(flat, np.cumsum(group_sizes(space))[:-1], -1)
            indices = np.stack([group.argmax(-1) for group in groups], -1).reshape(shape)
            return np.asarray(indices + space.start, space.dtype)[()]
    return flat.astype(space.dtype).reshape(shape)


def with_indices(space: Space) -> Space:
    """The space with a Box in place of each Discrete or MultiDiscrete, for `as_indices`."""
    match space:
        case Dict():
            return Dict({key: with_indices(sub) for key, sub in subspaces(space)})
        case Tuple():
            return Tuple(map(with_indices, space.spaces))
        case Discrete() | MultiDiscrete():
            return Box(-np.inf, np.inf, space.shape or (1,))
    return space


def as_indices(space: Space, flat: Floats) -> Floats:
    """Flat observations with each discrete value as one number, and not one-hot."""
    return flatten(with_indices(space), unflatten(space, flat))


def batch_shape(space: Space, value: Any) -> tuple[int, ...]:
    """() for one value of the space, (n,) for a batch of n; anything else is refused."""
    if isinstance(space, Dict | Tuple):
        try:
            shapes = {batch_shape(sub, value[key]) for key, sub in subspaces(space)}
        except (KeyError, IndexError, TypeError):
            shapes = set()
        if len(shapes) != 1:
            raise InputError(f"the observation does not have the structure of {outline(space)}.")
        return shapes.pop()
    shape = np.shape(value)
    if space.shape not in (shape, shape[1:]):
        raise InputError(
            f"expected an observation of shape {space.shape}, or a batch of them, not {shape}."
        )
    return () if shape == space.shape else shape[:1]


def outline(space: Space) -> str:
    """The space as text, without its bounds. Spaces with the same outline flatten alike."""
    match space:
        case Dict():
            return "Dict(" + ", ".join(f"{k}: {outline(sub)}" for k, sub in subspaces(space)) + ")"
        case Tuple():
            return "Tuple(" + ", ".join(outline(sub) for sub in space.spaces) + ")"
        case Box() | MultiBinary():
            return f"{type(space).__name__}({', '.join(map(str, space.shape))})"
        case Discrete() | MultiDiscrete():
            start = f", start={np.asarray(space.start).tolist()}" if np.any(space.start) else ""
            sizes = space.n if isinstance(space, Discrete) else space.nvec.tolist()
            return f"{type(space).__name__}({sizes}{start})"
    return str(space)


def describe(space: Space) -> Tree:
    match space:
        case Box():
            names = {"names": list(names_of(space))} if names_of(space) else {}
            return {"type": "Box", "low": space.low, "high": space.high, **names}
        case Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case MultiBinary():
            return {"type": "MultiBinary", "shape": space.shape}
        case Dict():
            return {"type": "Dict", "parts": [[key, describe(p)] for key, p in subspaces(space)]}
        case Tuple():
            more: Tree = {"masks": True} if mask_span(space) else {}
            if cases_of(space):
                more = {"cases": list(cases_of(space))}
            return {"type": "Tuple", "parts": [describe(sub) for sub in space.spaces], **more}
    raise TypeError(f"cannot describe {space}")


def rebuild(description: Tree) -> Space:
    space: Space
    match description:
        case {"type": "Box", "low": np.ndarray() as low, "high": np.ndarray() as high}:
            names = msgspec.convert(description.get("names", []), list[str])
            space = named(Box(low, high, dtype=low.dtype.type), names)
        case {"type": "Discrete", "n": int(n), "start": int(start)}:
            space = Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": np.ndarray() as nvec, "start": starts}:
            space = MultiDiscrete(nvec, dtype=nvec.dtype.type, start=starts)
        case {"type": "MultiBinary", "shape": shape}:
            space = MultiBinary(shape[0] if len(shape) == 1 else shape)
        case {"type": "Dict", "parts": members}:
            space = Dict([(key, rebuild(sub)) for key, sub in members])
        case {"type": "Tuple", "parts": [observation, _], "cases": cases}:
            space = with_cases(rebuild(observation), msgspec.convert(cases, list[CaseName]))
        case {"type": "Tuple", "parts": [observation, mask], "masks": True}:
            choices = flat_size(within_size_limit(rebuild(mask)))
            space = with_masks(rebuild(observation), choices)
        case {"type": "Tuple", "parts": members}:
            space = Tuple([rebuild(sub) for sub in members])
        case _:
            raise ValueError("it describes an unknown space")
    return within_size_limit(space)


def check_size(name: str, observations: Space) -> None:
    """Refuse an environment whose observations no policy file could describe."""
    size = flat_size(observations)
    if size > MAX_SIZE:
        raise InputError(
            f"{name} observes {size:,} numbers. The limit is {MAX_SIZE:,}: observe fewer, or "
            "scale images down."
        )


def within_size_limit(space: Space) -> Space:
    if flat_size(space) > MAX_SIZE:
        raise ValueError(f"a space has more than the limit of {MAX_SIZE:,} numbers")
    return space


def first_non_finite(values: Array) -> tuple[int, ...] | None:
    finite = np.isfinite(values)
    is_finite = np.count_nonzero(finite) == finite.size  # on few values, quicker than all()
    return None if is_finite else tuple(np.argwhere(~finite)[0].tolist())

"""Which elements of an observation a policy sees: `--observe 0:8,12,goal`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from distill.envs.spaces import flat_size, mask_span, outline, subspaces
from distill.errors import InputError, did_you_mean
from distill.names import names_of, spans, terms
from distill.settings.schema import SensorSettings

_RANGE = re.compile(r"(-?\d{1,12})?\s*(:)?\s*(-?\d{1,12})?")


def parse_view(text: str, space: Space, flag: str = "--observe") -> tuple[int, ...] | None:
    """Indices into the flat observation, in the order given; None for all of it."""
    if not text.strip():
        return None
    keys, size, indices = _keys(space), flat_size(space), list[int]()
    for item in filter(None, map(str.strip, text.split(","))):
        if len(indices) > size:  # some are named twice, and a file could name millions
            break
        key, _, inner = item.removesuffix("]").partition("[")
        if item in keys:
            indices += keys[item]
        elif key in keys and item.endswith("]"):
            indices += _pick(inner, keys[key], item, key, flag)
        elif _RANGE.fullmatch(item):
            indices += _pick(item, range(size), item, outline(space), flag)
        else:
            listed = ", ".join(terms(names_of(space)) or keys)
            known = f"Its keys are {listed}." if keys else "Write indices, as in 0:8,12."
            raise InputError(
                f"{flag} names {item!r}, which is not a key of {outline(space)}."
                f"{did_you_mean(key, keys)} {known}"
            )
    if not indices:
        raise InputError(f"{flag} {text!r} names nothing. Write indices, as in 0:8,12.")
    twice = [index for index, count in Counter(indices).items() if count > 1]
    if twice:
        raise InputError(f"{flag} {text} names element {twice[0]} twice. Name each once.")
    return tuple(indices)


def view_of(sensors: SensorSettings, space: Space) -> tuple[int, ...] | None:
    """What `observe` names, less what `without` does; None for the whole observation.

    Any action mask is always part of it.
    """
    view, mask = _named_view(sensors, space), mask_span(space)
    if view is None or not mask:
        return view
    return (*(i for i in view if i < mask.start), *mask, *(i for i in view if i >= mask.stop))


def _named_view(sensors: SensorSettings, space: Space) -> tuple[int, ...] | None:
    view = parse_view(sensors.observe, space)
    lacking = set(parse_view(sensors.without, space, "--without") or ())
    if not lacking:
        return view
    left = tuple(i for i in view or range(flat_size(space)) if i not in lacking)
    if not left:
        raise InputError(f"--without {sensors.without} leaves the student nothing to observe.")
    return left


def describe_view(indices: tuple[int, ...], space: Space) -> list[str]:
    """The indices as ranges and keys, in the form that `parse_view` reads."""
    leaves = _keys(space)
    if names_of(space):
        return _fewest_names(indices, leaves)
    runs: list[tuple[str, int, int]] = []
    for index in indices:
        within = (key for key in leaves if index in leaves[key])
        key = min(within, key=lambda key: len(leaves[key]), default="")
        if runs and runs[-1][0] == key and runs[-1][2] == index:
            runs[-1] = (key, runs[-1][1], index + 1)
        else:
            runs.append((key, index, index + 1))
    words = []
    for key, start, stop in runs:
        first = leaves[key][0] if key else 0
        span = f"{start - first}:{stop - first}" if stop > start + 1 else f"{start - first}"
        is_whole = key and range(start, stop) == leaves[key]
        words.append(key if is_whole else f"{key}[{span}]" if key else span)
    return words


def _fewest_names(indices: tuple[int, ...], keys: Mapping[str, Sequence[int]]) -> list[str]:
    """For a space whose elements have names: a term's own name where all of it follows."""
    starting: dict[int, list[str]] = {}
    for key, span in keys.items():  # a term comes before its elements
        starting.setdefault(span[0], []).append(key)
    words, at = [], 0
    while at < len(indices):
        ahead = starting.get(indices[at], ())
        fits = (key for key in ahead if indices[at : at + len(keys[key])] == tuple(keys[key]))
        word = next(fits, str(indices[at]))
        words.append(word)
        at += len(keys.get(word, range(1)))
    return words


def members(space: Space, path: str = "", start: int = 0) -> Iterator[tuple[str, Space, range]]:
    """The space and all those within it, with their paths (`.a.b`) and their flat indices."""
    yield path, space, range(start, start + flat_size(space))
    if isinstance(space, Dict | Tuple):
        for key, part in subspaces(space):
            yield from members(part, f"{path}.{key}", start)
            start += flat_size(part)


def _keys(space: Space) -> Mapping[str, Sequence[int]]:
    """Each key's flat indices. Nested keys are joined by dots; an outer Tuple has no keys."""
    names = names_of(space)
    if names:
        return spans(names)
    depth = 1 if isinstance(space, Dict) else 2
    return {path[1:]: span for path, _, span in members(space) if path.count(".") >= depth}


def _pick(text: str, elements: Sequence[int], item: str, owner: str, flag: str) -> Sequence[int]:
    size, match = len(elements), _RANGE.fullmatch(text.strip())
    if match and (match[2] or (match[1] and not match[3])):
        start, stop = (None if end is None else int(end) for end in (match[1], match[3]))
        start = (start or 0) + size * ((start or 0) < 0)
        stop = start + 1 if not match[2] else size if stop is None else stop + size * (stop < 0)
        if 0 <= start < stop <= size:
            return elements[start:stop]
        if start < size and 0 <= stop <= start:
            raise InputError(f"{flag} {item} is empty: a range a:b runs from a up to b − 1.")
        raise InputError(
            f"{flag} {item} is out of range: {owner} has {size} elements, 0 to {size - 1}."
        )
    raise InputError(f"{flag} {item} is not an index or a range. Write 3, or 0:8 for 0 to 7.")

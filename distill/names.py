"""Names for the elements of a Box, such as `gravity.z`: a term, a dot, and its element."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from gymnasium import Space
from gymnasium.spaces import Box

from distill.errors import listed


def named(box: Box, names: Sequence[str]) -> Box:
    """The box, with a name for each element. It stays a plain Box for every other tool."""
    if names:
        if len(names) != box.low.size:
            raise ValueError(f"a space of {box.low.size} numbers has {len(names)} names")
        box.element_names = tuple(names)  # type: ignore[attr-defined]
    return box


def names_of(space: Space) -> tuple[str, ...]:
    return getattr(space, "element_names", ())


def words(names: Iterable[object]) -> list[str]:
    """Distinct names, without the dots, commas and brackets that --observe reads."""
    seen, found = Counter[str](), []
    for name in names:
        word = re.sub(r"[^\w/-]+", "_", str(name))
        seen[word] += 1
        found.append(word if seen[word] == 1 else f"{word}_{seen[word]}")
    return found


def as_macro(name: str) -> str:
    """A case's name as the end of a C macro's."""
    return re.sub(r"\W", "_", name).upper()


def element_names(term: str, elements: Sequence[object]) -> list[str]:
    return [term] if len(elements) == 1 else [f"{term}.{word}" for word in words(elements)]


def spans(names: Sequence[str]) -> dict[str, list[int]]:
    """The indices of each name, and of each of its dotted prefixes.

    In a history of whole frames, a term's indices do not lie together.
    """
    found: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        parts = name.split(".", 3)
        for key in (".".join(parts[: n + 1]) for n in range(len(parts))):
            found.setdefault(key, []).append(index)
    return found


def in_words(names: Sequence[str], indices: Sequence[int]) -> str:
    """A few of these elements: by name if they have names, and a whole term by its own."""
    chosen = set(indices)
    whole = {i: term for term, span in terms(names).items() if chosen >= set(span) for i in span}
    found = list(dict.fromkeys(whole.get(i, names[i] if names else str(i)) for i in indices))
    return listed(found, 8)


def terms(names: Sequence[str]) -> dict[str, list[int]]:
    return {key: span for key, span in spans(names).items() if "." not in key}

"""The texts in nested lists and tables, such as settings and summaries."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any


def texts_in(tree: Any) -> Iterator[str]:
    """Every string and path among the tree's values."""
    if isinstance(tree, str | os.PathLike):
        yield os.fspath(tree)
    elif isinstance(tree, Mapping):
        yield from texts_in(list(tree.values()))
    elif isinstance(tree, list | tuple):
        for item in tree:
            yield from texts_in(item)


def map_texts(tree: Any, change: Callable[[str], str]) -> Any:
    """A copy of the tree in which `change` is applied to every string among the values."""
    if isinstance(tree, str):
        return change(tree)
    if isinstance(tree, Mapping):
        return {key: map_texts(value, change) for key, value in tree.items()}
    if isinstance(tree, list):
        return [map_texts(item, change) for item in tree]
    if isinstance(tree, tuple):
        return tuple(map_texts(item, change) for item in tree)
    return tree

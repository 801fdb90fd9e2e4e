"""Taking this machine's folders out of a page that others will read."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class Paths:
    """A path in the working directory becomes relative, and any other just its file's name."""

    def __init__(self, *trees: Any) -> None:
        """The paths to hide are the strings in these trees that are absolute ones."""
        here, paths = Path.cwd(), map(Path, filter(os.path.isabs, _strings(trees)))
        is_inside = here != here.parent
        folders = {here if is_inside and here in each.parents else each.parent for each in paths}
        prefixes = sorted(
            (str(each).rstrip(os.sep) + os.sep for each in folders), key=len, reverse=True
        )
        listed = "|".join(map(re.escape, prefixes)) or "(?!)"
        self._pattern = re.compile(rf"(?<![\w./])(?:{listed})(?=\S)")

    def hidden(self, tree: Any) -> Any:
        match tree:
            case str():
                return self._pattern.sub("", tree)
            case dict():
                return {key: self.hidden(value) for key, value in tree.items()}
            case list() | tuple():
                return list(map(self.hidden, tree))
        return tree


def _strings(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, dict | list | tuple):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _strings(item)

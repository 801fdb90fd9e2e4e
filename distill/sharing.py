"""What an export, a report or a plot may hold: files' names, but no folder and no argument's value.

The arguments of an environment and of its wrappers may be keys or addresses, and folders name
people and projects. These files are made to be handed on, so both are taken out.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from distill.trees import map_texts, texts_in

WITHHELD = "<withheld>"  # stands for an argument's value

_SHORTEST_SECRET = 4  # characters; a shorter value would be found in ordinary words
_START = r"(?<![^\s'\"`=(\[{,])"  # where a path can begin in a sentence or a command
# A folder's name may hold spaces, but a word that ends a clause or a file's name ends the path.
_WORD = r"(?![^\s/]*(?:[.,;:'\"]|\.[A-Za-z]\w*(?::\w+)?) )[^\s/]+ (?!--)"
_ABSOLUTE = rf"{_START}(?:~|\.\.?|[A-Za-z]:)?/(?:(?:{_WORD}){{0,8}}[^\s/]+/)+"
_RELATIVE = rf"{_START}(?:[^\s/'\"`=(\[{{,:]+/)+(?=[^\s/]*\.[A-Za-z])"
_FOLDERS = re.compile(f"{_ABSOLUTE}|{_RELATIVE}")
_ARGUMENT_FLAG = re.compile(
    r"'(env_kwargs(?:\.[\w.-]+)?|env_wrappers)=(?:[^']|'\"'\"')*'(?!\"'\")"  # as shlex quotes it
    r"|\b(env_kwargs\.[\w.-]+)=[^\s,]+"
)


def shareable(value: Any, *context: Any) -> Any:
    """`value`, a text or a tree of JSON values, without folders and without arguments' values.

    In a tree, the values under `env_kwargs` and `env_wrappers` become `WITHHELD`; their keys and
    the wrappers' names stay. `context` holds further trees, such as a run's settings or a
    policy's files. They say exactly which paths and values to look for in sentences.
    """
    trees = [value, *context]
    values = {text for text in _argument_texts(trees) if len(text) >= _SHORTEST_SECRET}
    secrets = re.compile(rf"(?<!\w)(?:{_any_of(values)})(?!\w)")
    folders = _folders_of(trees)

    def cleaned(text: str) -> str:
        text = _ARGUMENT_FLAG.sub(lambda found: f"'{found[1] or found[2]}={WITHHELD}'", text)
        if " " in text:  # a single word is a name or a label, which may equal a value by chance
            text = secrets.sub(WITHHELD, text)
        return _FOLDERS.sub("", folders.sub("", text))

    return map_texts(_without_arguments(value), cleaned)


def without_folders(value: Any, *context: Any) -> Any:
    """As `shareable`, but the arguments stay."""
    folders = _folders_of([value, *context])
    return map_texts(value, lambda text: _FOLDERS.sub("", folders.sub("", text)))


def with_texts_withheld(source: Mapping[str, Any], keeps: Callable[[str], bool]) -> dict[str, Any]:
    """An environment's description, in whose arguments only those texts stay that it `keeps`."""

    def withheld(value: Any) -> Any:
        return map_texts(value, lambda text: text if keeps(text) else WITHHELD)

    result = dict(source)
    if "env_kwargs" in source:
        result["env_kwargs"] = withheld(source["env_kwargs"])
        result["env_wrappers"] = [
            withheld(each) | {"name": each["name"]} if isinstance(each, Mapping) else each
            for each in source["env_wrappers"]
        ]
    return result


def is_withheld(value: Any) -> bool:
    """Whether an argument, or a wrapper, that was read from a shared file lacks a value."""
    return WITHHELD in texts_in(value)


def _without_arguments(tree: Any) -> Any:
    if isinstance(tree, list | tuple):
        return [_without_arguments(item) for item in tree]
    if not isinstance(tree, Mapping):
        return tree
    result: dict[Any, Any] = {}
    for key, value in tree.items():
        if key == "env_kwargs":
            result[key] = dict.fromkeys(value, WITHHELD)
        elif str(key).startswith("env_kwargs."):
            result[key] = WITHHELD
        elif key == "env_wrappers":
            result[key] = [_without_wrapper_arguments(wrapper) for wrapper in value]
        elif key == "task" and isinstance(value, Mapping):  # a task file, as env_kwargs changed it
            changed = tree.get("env_kwargs", ())
            result[key] = {k: v for k, v in value.items() if not _is_under(k, changed)}
        else:
            result[key] = _without_arguments(value)
    return result


def _without_wrapper_arguments(wrapper: Any) -> Any:
    """Those of AtariWrapper are only sizes, which distill itself may have filled in."""
    if not isinstance(wrapper, Mapping) or wrapper.get("name") == "AtariWrapper":
        return wrapper
    return {key: value if key == "name" else WITHHELD for key, value in wrapper.items()}


def _is_under(key: str, names: Any) -> bool:
    return any(key == name or key.startswith((f"{name}.", f"{name}[")) for name in names)


def _argument_texts(tree: Any) -> Iterator[str]:
    if isinstance(tree, list | tuple):
        for item in tree:
            yield from _argument_texts(item)
    elif isinstance(tree, Mapping):
        for key, value in tree.items():
            if str(key).partition(".")[0] == "env_kwargs":
                yield from texts_in(value)
            elif key == "env_wrappers":
                tables = (wrapper for wrapper in value if isinstance(wrapper, Mapping))
                yield from texts_in(
                    [[v for k, v in each.items() if k != "name"] for each in tables]
                )
            else:
                yield from _argument_texts(value)


def _folders_of(trees: Any) -> re.Pattern[str]:
    """Matches the folders of those texts that are paths, whatever characters they hold."""
    folders = set()
    for text in texts_in(trees):
        path = re.sub(r"(?<=\.py):[\w.]+$", "", text)
        if Path(path).is_absolute() or os.path.exists(path):  # noqa: PTH110  (never raises)
            for spelling in (Path(path), Path(path).absolute()):
                folders |= {f"{each}{os.sep}" for each in spelling.parents if each.name}
    quoted = {folder.replace("'", "'\"'\"'") for folder in folders}  # as in an advised command
    return re.compile(rf"{_START}(?:{_any_of(folders | quoted)})(?:[^\s/]+/)*")


def _any_of(texts: set[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"

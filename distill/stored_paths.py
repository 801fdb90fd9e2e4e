"""Paths are absolute in memory, and relative in the files that distill stores.

A project can then be renamed or handed on, and its files do not say where it lay. A stored path
begins with ./ or ../, and starts from the folder of the file that holds it.
"""

# os.path's functions never raise, whatever text a file holds.
# ruff: noqa: PTH110, PTH111, PTH118

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from distill.arrays import Tree
from distill.user_code import file_of

log = logging.getLogger(__name__)

MARK = "relative_paths"  # the key with which a stored table says that it has any
_RELATIVE = ("./", "../")
_ESCAPE = "././"  # put before a user's own text that begins as a stored path does
# The keys whose values are files, in settings, summaries and policy files.
_FILE_KEYS = {
    *("env", "env_wrappers", "name", "algo", "teacher", "teachers", "held_out", "normalizer"),
    *("file", "dataset", "demos", "policy", "discriminator", "loss", "network"),
}
_USERS_TABLES = {"env_kwargs", "assume", "known"}  # whose values may be paths or anything else


def to_stored(tree: Tree, folder: Path, *, is_private: bool = False) -> Tree:
    """The tree as a file in `folder` holds it.

    The way from a folder outside the project would spell out where the project lies. With
    `is_private` such a path starts from the working directory, or is the file's name alone.
    """
    base, has_any = Path(os.path.realpath(folder)), False

    def stored(text: str, is_file: bool) -> str:
        nonlocal has_any
        if text.startswith(_RELATIVE):
            has_any = True
            return _ESCAPE + text
        file = file_of(text)
        if not (Path(file).is_absolute() and os.path.normpath(file) == file):
            return text
        way = _way_to(Path(file), base, is_file, is_private)
        if way is None:
            return text
        has_any = True
        return (way if way.startswith("../") else f"./{way}") + text.removeprefix(file)

    result = dict(_mapped(tree, stored))
    return {MARK: True} | result if has_any else result


def from_stored(tree: Tree, folder: Path, known: Callable[[], Iterable[str]] = tuple) -> Tree:
    """The tree that was read from a file in `folder`, with absolute paths.

    `known` gives the paths of that file's run, among which a missing file is looked for first.
    """
    if tree.get(MARK) is not True:
        return tree
    base = Path(os.path.realpath(folder))

    def restored(text: str, is_file: bool) -> str:
        if text.startswith(_ESCAPE):
            return text.removeprefix(_ESCAPE)
        if not is_stored_path(text):
            return text
        file = file_of(text)
        return _find(file, base, known) + text.removeprefix(file)

    return dict(_mapped({key: tree[key] for key in tree if key != MARK}, restored))


def is_missing(text: str) -> bool:
    """Whether a setting's value is an absolute path, or file.py:name, whose file is gone."""
    file = file_of(text)
    return Path(file).is_absolute() and not os.path.exists(file)


def is_stored_path(text: str) -> bool:
    return text.startswith(_RELATIVE) and not text.startswith(_ESCAPE)


def _way_to(target: Path, base: Path, is_file: bool, is_private: bool) -> str | None:
    """The relative path to store, or None to keep the value as it is."""
    if target.anchor != base.anchor:  # another drive
        return None
    shared = Path(os.path.commonpath([target, base]))
    if not is_file and shared in (shared.parent, target):  # such as /dev/ttyUSB0, or /tmp
        return None
    if is_file and is_private:
        here, home = Path.cwd(), Path(os.path.expanduser("~"))
        if target.is_relative_to(here) and not base.is_relative_to(here):
            shared = base = here
        names_home = target.is_relative_to(home) and shared in home.parents
        if names_home or shared == shared.parent:
            return target.name
    return Path(os.path.relpath(target, base)).as_posix()


def _find(way: str, base: Path, known: Callable[[], Iterable[str]]) -> str:
    """Where a stored path leads. Its run or file may have been moved without the project."""
    expected = os.path.normpath(os.path.join(base, way))
    tail = [part for part in Path(way).parts if part != ".."]
    if not tail or (way.startswith("../") and os.path.exists(expected)):
        return expected
    matches = {file for file in map(file_of, known()) if [*Path(file).parts[-len(tail) :]] == tail}
    if len(matches) == 1 and Path(*matches).is_absolute():
        return matches.pop()
    if os.path.exists(expected):
        return expected
    here = Path.cwd()
    # A bare name is weak evidence, except of a task file, whose values are checked on loading.
    is_telling = len(tail) > 1 or tail[0].endswith(".toml")
    starts = [here, *base.parents, *here.parents] if is_telling else [here]
    for start in starts:
        found = os.path.join(start, *tail)
        # A folder such as /tmp may hold a stranger's file of the same name.
        if os.path.exists(found) and (start == here or _have_one_owner(Path(found), base)):
            _say_once(expected, found)
            return os.path.realpath(found)
    return expected


def _have_one_owner(one: Path, other: Path) -> bool:
    return one.stat().st_uid == other.stat().st_uid


@cache
def _say_once(expected: str, found: str) -> None:
    log.info("There is no %s, so %s is taken in its place.", expected, found)


def _mapped(
    node: Any, change: Callable[[str, bool], str], is_file: bool = False, is_users: bool = False
) -> Any:
    """`change` gets each text, and whether its key says that it is a file."""
    if isinstance(node, str):
        return change(node, is_file and not is_users)
    if isinstance(node, list | tuple):
        return [_mapped(item, change, is_file, is_users) for item in node]
    if isinstance(node, Mapping):
        return {
            key: _mapped(
                item,
                change,
                str(key).rpartition(".")[2] in _FILE_KEYS,
                is_users or str(key).partition(".")[0] in _USERS_TABLES,
            )
            for key, item in node.items()
        }
    return node

"""Setting a task file's values in its text, so that its comments and its layout stay."""

import os
import re
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import to_builtins
from tomlkit.items import Array, InlineTable, Item

from distill.arrays import Tree
from distill.robots.schema import TaskFile, TermTable

_WIDTH = 96  # of the values in a line of a long list


def set_value(document: Any, key: str, value: Any, comment: str) -> None:
    """`key` is dotted. A value of None removes it."""
    section, _, name = key.rpartition(".")
    table = document.setdefault(section, {}) if section else document
    if value is None:
        table.pop(name, None)
        return
    table[name] = item = _item(value)
    if comment and not isinstance(table, InlineTable):
        item.comment(one_line(comment))


def set_terms(document: Any, terms: list[tuple[Tree, str]]) -> None:
    """Each term's table, with a comment or an empty text."""
    array = tomlkit.array()
    for table, comment in terms:
        inline = tomlkit.inline_table()
        inline.update({key: _tidied(value) for key, value in table.items()})
        array.add_line(inline, indent="    ", comment=one_line(comment) or None)
    array.add_line(indent="")
    document["observation"] = array


def change_terms(document: Any, was: list[TermTable], now: list[TermTable]) -> None:
    """Terms that stay in their places are changed there, which keeps every comment."""
    tables = document["observation"]
    is_reordered = any(new != old and new in was for old, new in zip(was, now, strict=False))
    if len(was) == len(now) and not is_reordered:
        for table, old, new in zip(tables, map(term_table, was), map(term_table, now), strict=True):
            for key in old.keys() - new.keys():
                del table[key]
            table.update({key: _tidied(x) for key, x in new.items() if old.get(key) != x})
        return
    comments = [_comment_of(tables, was.index(term)) if term in was else "" for term in now]
    if not isinstance(tables, Array):  # [[observation]] tables lie further down
        del document["observation"]
    set_terms(document, list(zip(map(term_table, now), comments, strict=True)))


def _comment_of(terms: Any, number: int) -> str:
    """What follows the term's inline table on its line."""
    if not isinstance(terms, Array):
        return ""
    after = terms.as_string().partition(terms.item(number).as_string())[2]
    found = re.match(r"[ \t,]*# ?(.*)", after)
    return found[1].strip() if found else ""


def term_table(entry: TermTable) -> Tree:
    """Without the keys that have their defaults."""
    defaults = to_builtins(TermTable(""))
    return {key: value for key, value in to_builtins(entry).items() if value != defaults[key]}


def dotted(keys: TaskFile) -> Tree:
    """By dotted key. The observation and the reward are each one value."""
    flat = by_dotted_key(to_builtins(keys), apart_from="reward")
    return flat | {"observation": list(map(term_table, keys.observation))}


def by_dotted_key(table: Tree, apart_from: str = "") -> Tree:
    """The keys of its tables become such as `command.x`."""
    flat: Tree = {}
    for name, value in table.items():
        if isinstance(value, dict) and name != apart_from:
            flat |= {f"{name}.{key}": each for key, each in value.items()}
        else:
            flat[name] = value
    return flat


def relative(path: Path, folder: Path) -> str:
    """As a task file in `folder` names it. Links are resolved, since `..` would follow them."""
    return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()


def moved_code(name: str, source: Path, folder: Path) -> str:
    """A term's or a reward's name, with any relative file.py starting from `folder` instead."""
    place, _, function = name.rpartition(":")
    if not place.endswith(".py") or Path(place).is_absolute():
        return name
    return f"{relative(source / place, folder)}:{function}"


def one_line(text: str) -> str:
    """Names come from other people's files, and must not end a comment."""
    return "".join(each if each.isprintable() else " " for each in text)


def _item(value: Any) -> Item:
    if not isinstance(value, list) or len(str(_tidied(value))) < _WIDTH:
        item: Item = tomlkit.item(_tidied(value))
        return item
    values, array = _tidied(value), tomlkit.array()
    in_a_line = max(1, _WIDTH // max(len(repr(each)) + 2 for each in values))
    for start in range(0, len(values), in_a_line):
        array.add_line(*values[start : start + in_a_line], indent="    ")
    array.add_line(indent="")
    return array


def _tidied(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_tidied, value))
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e9
    return int(value) if is_whole else value

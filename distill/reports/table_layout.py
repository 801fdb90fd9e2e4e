"""The two layouts of a terminal's tables: rows under a header, and names beside values."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from distill.arrays import Tree

_MOST_NUMBERS = 6


def grid(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for i, name in enumerate(header):
        table.add_column(name, justify="right" if i else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def facts_table(facts: Tree) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in facts.items():
        words = " → ".join(map(str, value)) if name == "layers" and value else value_words(value)
        table.add_row(Text(name.replace("_", " ")), Text(words))
    return table


def value_words(value: Any) -> str:
    match value:
        case None | []:
            return "none"
        case dict():
            return "\n".join(f"{name}: {value_words(item)}" for name, item in value.items())
        case [str(), *_]:
            return "\n".join(value)
        case list():
            more = ", …" if len(value) > _MOST_NUMBERS else ""
            return ", ".join(map(value_words, value[:_MOST_NUMBERS])) + more
        case float():
            return f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)

"""Tables of numbers in text files: CSV as spreadsheets save it, or columns between spaces."""

import csv
import logging
import math
import re
from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import multimode

import numpy as np

from distill.arrays import Array, Floats
from distill.errors import InputError
from distill.files import MIB, read_text

log = logging.getLogger(__name__)

MAX_BYTES = 512 * MIB
_LARGEST = float(np.finfo(np.float32).max)
_SAMPLED_LINES = 200
_TYPOGRAPHY = str.maketrans(
    {"−": "-", "\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\x1a": None}
)


@dataclass(frozen=True)
class TextTable:
    path: Path
    names: list[str]  # empty if it has no header
    values: Array  # NaN where a cell is no finite number
    lines: Array  # each row's line number in the file
    bad_cells: dict[int, tuple[int, str]]  # the line and text of each column's first NaN
    has_index: bool = False  # the file's first column has no name, and is left out of `values`

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def label(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column {column + 1 + self.has_index}"

    def unused(self, used: Collection[int]) -> list[str]:
        """The labels of all the file's other columns."""
        others = [self.label(column) for column in range(self.width) if column not in used]
        if self.has_index:
            return ["column 1 (no name, so taken for row numbers)", *others]
        return others

    def numbers(self, columns: Sequence[int]) -> Floats:
        """These columns as float32. A cell in them that is no finite number is refused."""
        bad = [(*cell, column) for column, cell in self.bad_cells.items() if column in columns]
        if bad:
            line, text, column = min(bad)
            name = f" ({self.names[column]})" if self.names else ""
            content = f"holds {text[:40]!r}, which is not a finite number" if text else "is empty"
            part = "line" if np.isfinite(self.values[:, column]).any() else "column"
            remedy = f"Mend or delete that {part}."
            if text.startswith("["):
                remedy = "Give each number of a list its own column, as in action.0, action.1."
            raise InputError(
                f"{self.path}, line {line}, column {column + 1 + self.has_index}{name} "
                f"{content}. {remedy}"
            )
        return self.values[:, list(columns)].astype(np.float32)


def read_table(path: Path) -> TextTable:
    text = read_text(path, MAX_BYTES).translate(_TYPOGRAPHY)
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;|"')]
    layout = _Layout.of([line for _, line in lines if not _is_comment(line)])
    header, start = _header(lines, layout)
    if len(lines) > start + 1 and _is_totals(*(layout.cells(line) for _, line in lines[-2:])):
        log.warning("%s, line %d is a row of totals, and is left out.", path, lines.pop()[0])
    width = len(header) or layout.width
    values, numbers, bad_cells = array("d"), array("q"), dict[int, tuple[int, str]]()
    for number, line in lines[start:]:
        cells = layout.cells(line, width)
        if _is_comment(line) or cells == header:  # a header again, in files joined end to end
            continue
        if len(cells) != width:
            raise InputError(
                f"{path}, line {number} has {len(cells)} columns, and the other rows have {width}. "
                "Mend or delete that line."
            )
        for column, cell in enumerate(cells):
            value = layout.number(cell)
            if value is None or not abs(value) <= _LARGEST:
                bad_cells.setdefault(column, (number, cell))
                value = math.nan
            values.append(value)
        numbers.append(number)
    if not numbers:
        raise InputError(f"{path} holds no rows of numbers. Check that it is the right file.")
    table = np.frombuffer(values).reshape(len(numbers), width)
    has_index = bool(header and not header[0])
    if has_index:  # a data frame's row numbers
        bad_cells = {column - 1: bad_cell for column, bad_cell in bad_cells.items() if column}
        header, table = header[1:], table[:, 1:]
    return TextTable(path, header, table, np.array(numbers), bad_cells, has_index)


@dataclass(frozen=True)
class _Layout:
    separator: str | None  # None stands for any run of spaces
    decimal_comma: bool
    width: int = 0  # the number of cells in most rows
    padded_width: int = 0  # the same, counting empty cells at the ends of the rows

    @classmethod
    def of(cls, lines: list[str]) -> "_Layout":
        sample = lines[len(lines) // 2 :][:_SAMPLED_LINES]
        separator = _separator(sample)
        decimal_comma = separator != "," and any(re.search(r"\d,\d", line) for line in sample)
        layout = cls(separator, decimal_comma)
        width, padded_width = (
            max(multimode(len(layout.cells(line, min_cells)) for line in sample), default=0)
            for min_cells in (0, math.inf)
        )
        return replace(layout, width=width, padded_width=padded_width)

    def cells(self, line: str, min_cells: float = 0) -> list[str]:
        """The line's cells. Empty ones at the end are dropped, as long as `min_cells` remain."""
        if self.separator is None:
            cells = line.replace('"', " ").split()
        elif '"' in line and len(line) < csv.field_size_limit():
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        else:
            cells = line.split(self.separator)
        cells = [cell.strip() for cell in cells]
        while len(cells) > min_cells and not cells[-1]:
            cells.pop()
        return cells

    def number(self, cell: str) -> float | None:
        if self.decimal_comma:
            if "." in cell:  # beside decimal commas, it might mark thousands
                return None
        elif "," in cell and re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
            return None  # between quotes in a CSV, "1,234" could mean either of two numbers
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            return {"true": 1.0, "false": 0.0}.get(cell.lower())

    def is_heading(self, cells: list[str]) -> bool:
        """Whether the cells are a title or a header, and not a row of data with a bad cell."""
        counted = [str(i) for i in range(len(cells))]
        if len(cells) > 2 and cells in (counted, ["", *counted[:-1]]):  # a data frame with no names
            return True
        words = sum(self.number(cell) is None for cell in cells if cell)
        return words > len(cells) / 2 or (words > 0 and not self.fits(cells))

    def fits(self, cells: list[str]) -> bool:
        return self.width <= len(cells) <= self.padded_width


def _header(lines: list[tuple[int, str]], layout: _Layout) -> tuple[list[str], int]:
    """The columns' names, if there are any, and where the rows begin."""
    header: list[str] = []
    for index, (_, line) in enumerate(lines):
        cells = layout.cells(line.lstrip("# ") if _is_comment(line) else line)
        if not layout.is_heading(cells):
            if not _is_comment(line):
                return header, index
        elif layout.fits(cells) and not (header and _are_units(cells)):
            header = cells
    return header, len(lines)


def _is_totals(before: list[str], last: list[str]) -> bool:
    """Whether `last` is a row of totals, which passes for data if its first column is unused."""
    is_label = r"(grand )?(totals?|sum|average|mean):?"
    return before[:1] != last[:1] and any(re.fullmatch(is_label, cell, re.I) for cell in last[:1])


def _is_comment(line: str) -> bool:
    """Whether the line starts with #, other than in a spreadsheet's error such as #DIV/0!."""
    return re.match(r"\s*#(?![A-Z/0]+[!?]|N/[AV]\b|NV\b)", line) is not None


def _separator(sample: list[str]) -> str | None:
    """The separator, or None for spaces. csv.Sniffer fails on decimal commas and uneven rows."""
    unquoted = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in sample]
    for separator in "\t;|":
        if sum(separator in line.rstrip("\t") for line in unquoted) > len(sample) / 2:
            return separator
    has_commas = sum("," in line for line in unquoted) > len(sample) / 2
    # In "0,5 1,25" the commas are decimal.
    are_decimal = any(" " in line for line in unquoted) and all(
        re.fullmatch(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?", word)
        for line in unquoted
        for word in line.split()
    )
    return "," if has_commas and not are_decimal else None


def _are_units(cells: list[str]) -> bool:
    """Whether the cells are a row of units under the header, and not the columns' names."""
    is_unit = (re.fullmatch(r"[\[(].*[\])]|\W+|m|s|rad|.{1,3}/s", cell) for cell in cells)
    return len(set(cells)) < len(cells) or any(is_unit)

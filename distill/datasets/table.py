"""Tables of numbers in text files: CSV as spreadsheets save it, or columns between spaces."""

import csv
import math
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from distill.arrays import Array, Floats
from distill.errors import InputError
from distill.files import MIB, read_text

MAX_BYTES = 512 * MIB
_LARGEST = float(np.finfo(np.float32).max)
_SAMPLED_LINES = 200
_TYPOGRAPHY = str.maketrans(
    {"−": "-", "\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\x1a": None}
)


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]  # empty if it has no header
    values: Array  # NaN where a cell is no finite number
    lines: Array  # of each row
    faults: dict[int, tuple[int, str]]  # by column: the line and text of its first such cell

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def numbers(self, columns: Sequence[int]) -> Floats:
        """Other columns may hold anything."""
        if faults := [
            (*self.faults[column], column) for column in columns if column in self.faults
        ]:
            line, text, column = min(faults)
            name = f" ({self.names[column]})" if self.names else ""
            content = f"holds {text[:40]!r}, which is not a finite number" if text else "is empty"
            raise InputError(
                f"{self.path}, line {line}, column {column + 1}{name} {content}. "
                "Mend or delete that line."
            )
        return self.values[:, list(columns)].astype(np.float32)


def read_table(path: Path) -> Table:
    text = read_text(path, MAX_BYTES).translate(_TYPOGRAPHY)
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;|"')]
    data = [line for _, line in lines if not line.lstrip().startswith("#")]
    sample = data[len(data) // 2 :][:_SAMPLED_LINES]
    separator = _separator(sample)
    widths = Counter(len(_cells(line, separator)) for line in sample)
    decimal_comma = separator != "," and any(re.search(r"\d,\d", line) for line in sample)
    header, values, numbers, faults = (
        list[str](),
        array("d"),
        array("q"),
        dict[int, tuple[int, str]](),
    )
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    for number, line in lines:
        is_comment = line.lstrip().startswith("#")
        cells = _cells(line.lstrip("# ") if is_comment else line, separator)
        row = [_number(cell, decimal_comma) for cell in cells]
        if is_comment or (not numbers and _is_heading(cells, row, width)):
            if not numbers and len(cells) == width and _is_heading(cells, row, width):
                header = header if header and not is_comment and _are_units(cells) else cells
            continue
        if cells == header:  # files joined end to end
            continue
        if len(cells) != width:
            raise InputError(
                f"{path}, line {number} has {len(cells)} columns, and the other rows have {width}. "
                "Mend or delete that line."
            )
        for column, value in enumerate(row):
            if value is None or not abs(value) <= _LARGEST:
                faults.setdefault(column, (number, cells[column]))
                value = math.nan
            values.append(value)
        numbers.append(number)
    if not numbers:
        raise InputError(f"{path} holds no rows of numbers. Check that it is the right file.")
    table = np.frombuffer(values).reshape(len(numbers), width)
    if header and not header[0] and len(header) == width:  # a data frame's row numbers
        faults = {column - 1: fault for column, fault in faults.items() if column}
        header, table = header[1:], table[:, 1:]
    return Table(
        path, header if len(header) == table.shape[1] else [], table, np.array(numbers), faults
    )


def _separator(sample: list[str]) -> str | None:
    """None stands for any run of spaces."""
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


def _cells(line: str, separator: str | None) -> list[str]:
    """Without the empty ones that a spreadsheet leaves at the end."""
    if separator is None:
        cells = line.replace('"', " ").split()
    elif '"' in line and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str, decimal_comma: bool) -> float | None:
    if decimal_comma and "." in cell:  # beside decimal commas, it might mark thousands
        return None
    # Between quotes in a CSV, "1,234" could mean either of two numbers.
    if "," in cell and not decimal_comma and re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
        return None
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.lower())


def _is_heading(cells: list[str], row: list[float | None], width: int) -> bool:
    """A title or a header, as against a row with a faulty cell."""
    counted = [str(i) for i in range(len(cells))]
    if len(cells) > 2 and cells in (counted, ["", *counted[:-1]]):  # a data frame with no names
        return True
    words = sum(value is None and bool(cell) for cell, value in zip(cells, row, strict=True))
    return words > len(cells) / 2 or (words > 0 and len(cells) != width)


def _are_units(cells: list[str]) -> bool:
    """A second header row, which must not replace the first."""
    return any(re.fullmatch(r"[\[(].*[\])]|m|s|rad|.{1,3}/s", cell) for cell in cells)

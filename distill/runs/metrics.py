"""metrics.csv: a row per iteration."""

import csv
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from distill.arrays import Array
from distill.errors import InputError
from distill.files import MIB, read_text

MAX_BYTES = 1024 * MIB
_MOST = 1e15  # steps, or seconds


def format_number(value: float) -> str:
    """A CSV cell. It is empty for NaN, such as the return before any episode has ended."""
    if isinstance(value, int) or (float(value).is_integer() and abs(value) < 1e15):
        return str(int(value))
    return "" if math.isnan(value) else f"{value:.8g}"


def format_row(values: Iterable[float]) -> str:
    return ",".join(map(format_number, values)) + "\n"


def format_table(names: list[str], columns: Mapping[str, Array]) -> str:
    """A header and rows. A name that has no column gets empty cells."""
    empty = np.full(len(columns.get("steps", ())), np.nan)
    rows = np.transpose([columns.get(name, empty) for name in names]).tolist()
    return ",".join(names) + "\n" + "".join(map(format_row, rows))


def read_metrics(path: Path) -> dict[str, Array]:
    """Columns by name. A last line that is still being written is left out."""
    return parse_metrics(read_text(path, MAX_BYTES) if path.exists() else "", path)


def parse_metrics(text: str, path: Path) -> dict[str, Array]:
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;")]
    if len(lines) < 2:
        return {}
    separator = max(",;\t", key=lines[0][1].count)  # a spreadsheet may have saved it again
    try:
        header, *rows = csv.reader((line for _, line in lines), delimiter=separator)
    except csv.Error as error:
        raise _damaged(path, 1, str(error)) from None
    names = [name.strip() for name in header]
    if "steps" not in names or "seconds" not in names:
        raise _damaged(path, lines[0][0], "it does not name the columns steps and seconds")
    values, steps, seconds = [], names.index("steps"), names.index("seconds")
    for (number, _), cells in zip(lines[1:], rows, strict=False):
        try:
            if len(cells) != len(names):
                raise ValueError(f"it has {len(cells)} cells, and the header {len(names)}")
            row = [float(cell.strip().replace(",", ".") or "nan") for cell in cells]
            if not (1 <= row[steps] < _MOST and 0 <= row[seconds] < _MOST):
                raise ValueError(f"its steps and seconds are {row[steps]:g} and {row[seconds]:g}")
            values.append(row)
        except ValueError as error:
            if number != lines[-1][0] or text.endswith("\n"):
                raise _damaged(path, number, str(error)) from None
    return dict(zip(names, np.array(values).T, strict=True)) if values else {}


def _damaged(path: Path, line: int, cause: str) -> InputError:
    return InputError(f"{path}, line {line}: {cause}. Mend or delete that line.")

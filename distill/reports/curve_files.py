"""Curves as PNG, SVG or CSV."""

from pathlib import Path

from distill.files import csv_text, prepare_output, replacing, write_text
from distill.reports.curves import Curves
from distill.runs.metrics import format_number


def save(curves: Curves, path: Path) -> None:
    prepare_output(path, (".png", ".svg", ".csv"))
    if path.suffix.lower() == ".csv":
        write_text(path, _table(curves))
        return
    from distill.reports.figure import draw  # matplotlib is slow to import

    with replacing(path) as partial:
        draw(curves).savefig(partial, format=path.suffix[1:].lower(), dpi=130)


def _table(curves: Curves) -> str:
    suffixes = {"mean": "", "low": "_min", "high": "_max"}
    columns = [name + suffix for name in curves.metrics for suffix in suffixes.values()]
    rows: list[list[object]] = [
        ["run", "seeds", curves.axis, *map(_as_text, columns), "teacher_return_mean"]
    ]
    for group in curves.groups:
        teacher = "" if group.teacher_return is None else format_number(group.teacher_return)
        for i, x in enumerate(group.x.tolist()):
            cells = [
                format_number(getattr(group.bands[name], field)[i]) if name in group.bands else ""
                for name in curves.metrics
                for field in suffixes
            ]
            place = format_number(x)
            rows.append([_as_text(group.label), len(group.runs), place, *cells, teacher])
    return csv_text(rows)


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

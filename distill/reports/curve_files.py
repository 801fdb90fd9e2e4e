"""Curves as PNG, SVG or CSV."""

from pathlib import Path

from distill import outputs
from distill.files import csv_text, replacing, write_text
from distill.reports.curves import Curves
from distill.runs.metrics import format_number


def save(curves: Curves, path: Path, overwrite: bool = False) -> None:
    runs = [run for group in curves.groups for run in group.runs]
    outputs.check_output(path, outputs.CURVES, runs, overwrite=overwrite)
    if path.suffix.lower() == ".csv":
        write_text(path, _table(curves))
        return
    from distill.reports.figure import draw  # matplotlib is slow to import

    kind = path.suffix[1:].lower()
    maker = {"Software" if kind == "png" else "Creator": outputs.PLOT_MARK}
    with replacing(path) as partial:
        draw(curves).savefig(partial, format=kind, dpi=130, metadata=maker)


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

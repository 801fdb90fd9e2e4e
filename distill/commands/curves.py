"""Draw runs' training curves."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from distill import outputs
from distill.errors import InputError
from distill.files import replacing, write_text
from distill.reports.curve_files import curves_csv
from distill.reports.curves import Curves, gather
from distill.runs.folder import StrPath
from distill.runs.places import latest_run
from distill.runs.sweep import runs_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

Size = str | tuple[float, float] | None
_SMALLEST, _LARGEST = 2, 50  # inches


def curves(
    runs: StrPath | Iterable[StrPath] | None = None,
    *,
    metric: str | Sequence[str] = (),
    x: str = "steps",
    smooth: int = 1,
    label: str | Sequence[str] = (),
    title: str | None = None,
    size: Size = None,
    out: StrPath | None = None,
    overwrite: bool = False,
) -> "Figure":
    """The curves of some runs, or of folders of them, or of the latest, as a Matplotlib figure.

    Runs that differ only in their seed are one line, with its 95% confidence interval. `label` has
    a text for each line, `smooth` is the iterations to average, and `size` is in inches. `out` is a
    .png, .pdf, .svg or .csv file to write too.
    """
    gathered = chosen_curves(runs, metric, x, smooth, label)
    if out is not None:
        save(gathered, Path(out).expanduser(), title, size, overwrite)
    return _figure(gathered, title, size)


def chosen_curves(
    runs: StrPath | Iterable[StrPath] | None = None,
    metric: str | Sequence[str] = (),
    x: str = "steps",
    smooth: int = 1,
    label: str | Sequence[str] = (),
) -> Curves:
    found = [latest_run()] if runs is None else runs_in(runs)
    if runs is None:
        log.info("The latest run is %s", found[0].path)
    gathered = gather(found, [metric] if isinstance(metric, str) else metric, x, smooth)
    if gathered.has_search:
        log.info("A search's curves include its failures. `distill report` draws the winner's.")
    if not label:
        return gathered
    labelled = gathered.with_labels([label] if isinstance(label, str) else label)
    pairs = zip(labelled.groups, gathered.groups, strict=True)
    for new, old in {new.label: old.label for new, old in pairs}.items():
        log.info("The label %s is for: %s", new, old)
    return labelled


def save(gathered: Curves, path: Path, title: str | None, size: Size, overwrite: bool) -> None:
    outputs.check_output(path, outputs.CURVES, list(gathered.tables), overwrite=overwrite)
    kind = path.suffix[1:].lower()
    if kind == "csv":
        write_text(path, curves_csv(gathered))
        return
    figure = _figure(gathered, title, size)
    maker = {"Software" if kind == "png" else "Creator": outputs.PLOT_MARK}
    with replacing(path) as partial:
        figure.savefig(partial, format=kind, dpi=130, metadata=maker)


def _figure(gathered: Curves, title: str | None, size: Size) -> "Figure":
    from distill.reports.figure import draw  # matplotlib is slow to import

    return draw(gathered, None if size is None else _inches(size), title)


def _inches(size: str | tuple[float, float]) -> tuple[float, float]:
    try:
        width, height = map(
            float, re.split("[x×,]", size.lower()) if isinstance(size, str) else size
        )
        if _SMALLEST <= width <= _LARGEST and _SMALLEST <= height <= _LARGEST:
            return width, height
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"--size is a width and a height from {_SMALLEST} to {_LARGEST} inches, as in 7x3, and "
        f"not {size!r}."
    )

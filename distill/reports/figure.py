"""Curves drawn by matplotlib."""

import io
from itertools import cycle, product
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import rc_context, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from distill.arrays import Tree
from distill.errors import InputError
from distill.reports.curves import TITLES, Curves, Group
from distill.reports.legend import Legend, shortened
from distill.reports.numbers import short

_MOST_COLUMNS = 3
_SMALLEST_FONT, _LARGEST_FONT = 6.0, 10.0  # points
_TITLE_LETTERS = 9  # per inch of the figure's width
_COLOURS = [f"C{i}" for i in (0, 1, 2, 3, 4, 5, 6, 8, 9, 7)]  # grey last, as unnamed runs are grey
_LINES = ("-", "-.")  # once the colours are used up
_DASHES = ("--", ":", "-.")
_ROOM_FOR_BANDS = 0.15  # beyond the runs' own values, as a share of their range
_Entries = dict[tuple[int, str], tuple[Artist, str]]  # of the legend, by their place in it


class PaperFigure(Figure):
    """Its files keep their text as text, and a notebook shows it without pyplot."""

    def savefig(self, fname: Any, **options: Any) -> None:
        with rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}):  # journals refuse Type 3
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def blank(
    panels: int, width: float = 4.3, height: float = 3.4, columns: int = _MOST_COLUMNS
) -> tuple[PaperFigure, list[Axes]]:
    columns = min(panels, columns)
    rows = -(-panels // columns)
    size = max(6.5, width * columns), 0.6 + height * rows
    figure = PaperFigure(figsize=size, layout="constrained")
    for number in range(panels):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(figure.axes)


def draw(
    curves: Curves, size: tuple[float, float] | None = None, title: str | None = None
) -> PaperFigure:
    """A row of panels for each task, unless there is one metric. `size` is in inches."""
    points = _LARGEST_FONT
    if size:  # small panels, as in a paper's column, get small print
        columns = min(_MOST_COLUMNS, len(curves.by_task()) * len(curves.metrics))
        points = min(points, max(_SMALLEST_FONT, 2 * size[0] / columns))
    with rc_context({"font.size": points, "xtick.labelsize": points, "ytick.labelsize": points}):
        figure = _drawn(curves, size, title)
    for axes in figure.axes:
        axes.tick_params(which="both", labelsize=points)  # for ticks that are made later
    return figure


def _drawn(curves: Curves, size: tuple[float, float] | None, title: str | None) -> PaperFigure:
    tasks, metrics = curves.by_task(), curves.metrics
    columns = len(metrics) if len(tasks) > 1 and len(metrics) > 1 else _MOST_COLUMNS
    figure, panels = blank(len(tasks) * len(metrics), columns=columns)
    if size:
        figure.set_size_inches(size)
    letters = int(figure.get_figwidth() * _TITLE_LETTERS * _LARGEST_FONT / rcParams["font.size"])
    if title is None and len(tasks) == 1:
        title = shortened(curves.title, letters)
    if title:
        figure.suptitle(literal(title))
    legends = [Legend.of(each, len(_COLOURS)) for each in tasks]
    labels = dict.fromkeys(group.label for each in legends for _, group in each.named)
    styles = dict(zip(labels, cycle(product(_LINES, _COLOURS)), strict=False))
    entries: _Entries = {}
    for ((task, legend), metric), axes in zip(
        product(zip(tasks, legends, strict=True), metrics), panels, strict=True
    ):
        if len(tasks) > 1:
            axes.set_title(literal(shortened(task.title, letters // columns)))
        entries = _panel(axes, task, metric, legend, styles) | entries
    if entries:
        notes = dict.fromkeys(line for each in legends for line in each.notes)
        heading = "\n".join(fill(line, letters * 4 // 3) if size else line for line in notes)
        _add_legend(figure, [entries[place] for place in sorted(entries)], heading, grows=not size)
    return figure


def _panel(
    axes: Axes, curves: Curves, metric: str, legend: Legend, styles: dict[str, tuple[str, str]]
) -> _Entries:
    entries: _Entries = {}
    axes.set(ylabel=literal(TITLES.get(metric, metric)), xlabel=curves.axis)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: short(x)))
    for group in legend.others:
        line = _mean_line(axes, group, metric, color="0.8", linewidth=0.6, zorder=0.5)
        if line:
            entries[len(styles), ""] = line, legend.others_label
    for label, group in legend.named:
        dashes, colour = styles[group.label]
        line = _mean_line(axes, group, metric, color=colour, linestyle=dashes)
        if line:
            entries[list(styles).index(group.label), label], band = (
                (line, label),
                group.bands[metric],
            )
            axes.fill_between(group.x, band.low, band.high, color=colour, alpha=0.2, lw=0)
    if not axes.lines:
        axes.text(0.5, 0.3, "no values yet", ha="center", transform=axes.transAxes)
    elif curves.is_logarithmic(metric):
        axes.set_yscale("log")
    for i, (label, value) in enumerate(legend.teachers_in(metric)):
        line = axes.axhline(value, color="0.3", linestyle=_DASHES[i], linewidth=1)
        margin = curves.margin_of(value)
        if margin:
            axes.axhspan(value - margin, value + margin, color="0.3", alpha=0.12, lw=0)
            label += ", with its 95% margin"
        entries[len(styles) + 1 + i, label] = line, label
    axes.set_xlim(0, max(group.x[-1] for group in curves.groups) * 1.02)
    _fit_to_the_runs(axes, curves, metric)
    return entries


def _fit_to_the_runs(axes: Axes, curves: Curves, metric: str) -> None:
    """With two or three seeds an interval can be vast, and must not squash the curves."""
    drawn = [np.asarray(line.get_ydata(), float) for line in axes.lines]
    values = np.concatenate(
        [
            [],
            *drawn,
            *(g.thinned().series[metric].ravel() for g in curves.groups if metric in g.series),
        ]
    )
    scale = axes.yaxis.get_transform()
    heights = scale.transform(values[np.isfinite(values)])
    if len(heights) and np.ptp(heights):
        room = _ROOM_FOR_BANDS * np.ptp(heights)
        low, high = scale.inverted().transform([heights.min() - room, heights.max() + room])
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, low), min(top, high))


def _mean_line(axes: Axes, group: Group, metric: str, **style: Any) -> Artist | None:
    band = group.bands.get(metric)
    known = 0 if band is None else np.isfinite(band.mean).sum()
    if band is None or not known:
        return None
    return axes.plot(group.x, band.mean, marker="o" if known == 1 else "", **style)[0]


def _add_legend(
    figure: Figure, entries: list[tuple[Artist, str]], heading: str, grows: bool
) -> None:
    """Add a legend below the panels, in as many columns as fit."""
    lines, labels = [line for line, _ in entries], [literal(label) for _, label in entries]
    style: Tree = {"title": literal(heading) or None, "loc": "outside lower center"}
    for columns in range(_MOST_COLUMNS + 1, 0, -1):
        figure.legends.clear()
        legend = figure.legend(lines, labels, ncols=columns, frameon=False, **style)
        box = legend.get_window_extent()
        if box.width <= figure.bbox.width:
            break
    if grows:
        width, height = figure.get_size_inches()
        figure.set_size_inches(max(width, box.width / figure.dpi), height + box.height / figure.dpi)
    elif box.width > figure.bbox.width or box.height > figure.bbox.height / 2:
        raise InputError(
            "the legend does not fit that --size. Give a larger one, or shorter words with --label."
        )


def literal(text: str) -> str:
    """Keep matplotlib from reading a user's text as a formula."""
    return text.replace("$", r"\$")

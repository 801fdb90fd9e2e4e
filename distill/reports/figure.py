"""Curves drawn by matplotlib."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from distill.arrays import Tree
from distill.reports.curves import TITLES, Curves, Group
from distill.reports.legend import Legend, shortened
from distill.reports.numbers import short

_MOST_COLUMNS = 3
_TITLE_LETTERS = 9  # per inch of the figure's width
_COLOURS = [f"C{i}" for i in (0, 1, 2, 3, 4, 5, 6, 8, 9, 7)]  # grey last, as unnamed runs are grey
_DASHES = ("--", ":", "-.")


def blank(panels: int, width: float = 4.3, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    columns = min(panels, _MOST_COLUMNS)
    rows = -(-panels // columns)
    figure = Figure(figsize=(max(6.5, width * columns), 0.6 + height * rows), layout="constrained")
    for number in range(panels):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(figure.axes)


def draw(curves: Curves) -> Figure:
    figure, panels = blank(len(curves.metrics))
    figure.suptitle(literal(shortened(curves.title, int(figure.get_figwidth() * _TITLE_LETTERS))))
    legend = Legend.of(curves, len(_COLOURS))
    entries: dict[int, tuple[Artist, str]] = {}  # by place in the legend
    for metric, axes in zip(curves.metrics, panels, strict=True):
        axes.set(title=literal(TITLES.get(metric, metric)), xlabel=curves.axis)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: short(x)))
        for group in legend.others:
            line = _mean_line(axes, group, metric, color="0.8", linewidth=0.6, zorder=0.5)
            if line:
                entries[len(legend.named)] = line, legend.others_label
        for i, (label, group) in enumerate(legend.named):
            line = _mean_line(axes, group, metric, color=_COLOURS[i])
            if line:
                entries[i], band = (line, label), group.bands[metric]
                axes.fill_between(group.x, band.low, band.high, color=_COLOURS[i], alpha=0.2, lw=0)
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
            entries[len(_COLOURS) + i] = line, label
        axes.set_xlim(0, max(group.x[-1] for group in curves.groups) * 1.02)
    if entries:
        _add_legend(figure, [entries[place] for place in sorted(entries)], legend.heading)
    return figure


def _mean_line(axes: Axes, group: Group, metric: str, **style: Any) -> Artist | None:
    band = group.bands.get(metric)
    known = 0 if band is None else np.isfinite(band.mean).sum()
    if band is None or not known:
        return None
    return axes.plot(group.x, band.mean, marker="o" if known == 1 else "", **style)[0]


def _add_legend(figure: Figure, entries: list[tuple[Artist, str]], heading: str) -> None:
    """Add a legend below the panels, in as many columns as fit. The figure grows to hold it."""
    lines, labels = [line for line, _ in entries], [literal(label) for _, label in entries]
    style: Tree = {"title": literal(heading) or None, "loc": "outside lower center"}
    for columns in range(_MOST_COLUMNS + 1, 0, -1):
        figure.legends.clear()
        legend = figure.legend(lines, labels, ncols=columns, frameon=False, **style)
        box = legend.get_window_extent()
        if box.width <= figure.bbox.width:
            break
    width, height = figure.get_size_inches()
    figure.set_size_inches(max(width, box.width / figure.dpi), height + box.height / figure.dpi)


def literal(text: str) -> str:
    """Keep matplotlib from reading a user's text as a formula."""
    return text.replace("$", r"\$")

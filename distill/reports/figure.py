"""Curves drawn by matplotlib."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from distill.reports.curves import RETURN, TITLES, Curves
from distill.reports.numbers import short

_MOST_COLUMNS = 3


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
    figure.suptitle(literal(curves.title))
    legend = {}
    for metric, axes in zip(curves.metrics, panels, strict=True):
        axes.set(title=literal(TITLES.get(metric, metric)), xlabel=curves.axis)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: short(x)))
        drawn = False
        for i, group in enumerate(group.thinned() for group in curves.groups):
            if (band := group.bands.get(metric)) and (known := np.isfinite(band.mean).sum()):
                marker, drawn = "o" if known == 1 else "", True
                (legend[group.legend],) = axes.plot(group.x, band.mean, f"C{i % 10}", marker=marker)
                axes.fill_between(group.x, band.low, band.high, color=f"C{i % 10}", alpha=0.2, lw=0)
        if not drawn:
            axes.text(0.5, 0.3, "no values yet", ha="center", transform=axes.transAxes)
        elif curves.is_logarithmic(metric):
            axes.set_yscale("log")
        if metric == RETURN:
            for (label, value), dashes in zip(
                curves.teacher_lines.items(), cycle(["--", ":", "-."])
            ):
                legend[label] = axes.axhline(value, color="0.3", linestyle=dashes, linewidth=1)
        axes.set_xlim(0, max(group.x[-1] for group in curves.groups) * 1.02)
    if legend:
        labels = [literal(label) for label in legend]
        figure.legend(
            legend.values(),
            labels,
            loc="outside lower center",
            ncols=min(len(panels), _MOST_COLUMNS) + 1,
            frameon=False,
        )
    return figure


def literal(text: str) -> str:
    """Keep matplotlib from reading a user's text as a formula."""
    return text.replace("$", r"\$")

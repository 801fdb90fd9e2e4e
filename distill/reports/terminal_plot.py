"""Curves drawn with characters."""

from itertools import cycle
from typing import Any

import numpy as np
import plotext

from distill.arrays import Array
from distill.reports.curves import RETURN, TITLES, Curves
from distill.reports.numbers import short

_COLOURS = ("cyan", "orange", "green", "magenta", "red", "blue")
_SYMBOLS = "•x+o*#"  # tell runs apart where there is no colour
_TALL, _SHORT = 18, 11


def draw(curves: Curves, width: int, colour: bool) -> str:
    markers = ["braille"] if colour or len(curves.groups) == 1 else _SYMBOLS
    styles = list(zip(curves.groups, cycle(markers), cycle(_COLOURS), strict=False))
    panels = [_panel(curves, metric, styles, width) for metric in curves.metrics]
    legend = [
        plotext.colorize(f"{'⠤⠤' if marker == 'braille' else marker * 2} ", shade).string()
        + group.legend
        for group, marker, shade in styles
    ]
    if RETURN in curves.metrics:
        legend += [f"-- {label}: {value:.5g}" for label, value in curves.teacher_lines.items()]
    text = "\n".join([*panels, "   ".join(legend)])
    return text if colour else plotext.uncolorize(text)


def _panel(curves: Curves, metric: str, styles: list[Any], width: int) -> str:
    bands = [(g, g.bands[metric], *style) for g, *style in styles if metric in g.bands]
    title = f"{curves.title}: {TITLES.get(metric, metric)} against {curves.axis}"
    if not any(np.isfinite(band.mean).any() for _, band, *_ in bands):
        return f"{title}: no values yet\n"
    logarithmic = curves.is_logarithmic(metric)
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.theme("simple")
    figure.plot_size(width, _TALL if metric == curves.metrics[0] else _SHORT)
    figure.title(title + " (log scale)" * logarithmic)
    end = max(group.x[-1] for group in curves.groups)
    heights: list[float] = []

    def trace(x: Array, y: Array, marker: str, shade: str, joined: bool = True) -> None:
        if (known := np.isfinite(y)).any():
            values = np.log10(y[known]) if logarithmic else y[known]
            heights.extend((values.min(), values.max()))
            pen = plotext.marker(marker, plotext.pixel(shade))
            figure.draw(figure.signal(x[known].tolist(), values.tolist(), marker=pen).lines(joined))

    for value in curves.teacher_lines.values() if metric == RETURN else ():
        trace(np.array([0, end]), np.full(2, value), "-", "default")
    for group, band, marker, shade in bands:
        for edge in (band.low, band.high) if len(group.runs) > 1 else ():
            trace(group.x, edge, "·", shade, joined=False)
        trace(group.x, band.mean, marker, shade)

    xs, ys = np.linspace(0, end, 5), np.unique(np.linspace(min(heights), max(heights), 4))
    figure.ruler("x").lim(0, end).ticks(xs.tolist(), [short(x) for x in xs])
    figure.ruler("y").ticks(ys.tolist(), [short(10**y if logarithmic else y).rjust(8) for y in ys])
    return "\n".join(line.rstrip() for line in figure.build().string().split("\n"))

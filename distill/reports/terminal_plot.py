"""Curves drawn with characters."""

from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import plotext

from distill.arrays import Array
from distill.reports.curves import RETURN, TITLES, Curves
from distill.reports.numbers import short

_COLOURS = ("cyan", "orange", "green", "magenta", "red", "blue")
_SYMBOLS = "•x+o*#"  # tell runs apart where there is no colour
_TALL, _SHORT = 18, 11


class Trace(NamedTuple):
    x: Array
    y: Array
    marker: str
    colour: str = "default"
    joined: bool = True


def draw(curves: Curves, width: int, colour: bool) -> str:
    markers = ["braille"] if colour or len(curves.groups) == 1 else _SYMBOLS
    styles = list(
        zip((g.thinned() for g in curves.groups), cycle(markers), cycle(_COLOURS), strict=False)
    )
    panels = [_panel(curves, metric, styles, width) for metric in curves.metrics]
    legend = [
        plotext.colorize(f"{'⠤⠤' if marker == 'braille' else marker * 2} ", shade).string()
        + group.legend
        for group, marker, shade in styles
    ]
    if RETURN in curves.metrics:
        legend += [f"-- {label}: {value:.5g}" for label, value in curves.teacher_lines.items()]
    text = "\n".join([*panels, "   ".join(legend)])
    return text if colour else plain(text)


def _panel(curves: Curves, metric: str, styles: list[Any], width: int) -> str:
    bands = [(g, g.bands[metric], *style) for g, *style in styles if metric in g.bands]
    title = f"{curves.title}: {TITLES.get(metric, metric)} against {curves.axis}"
    if not any(np.isfinite(band.mean).any() for _, band, *_ in bands):
        return f"{title}: no values yet\n"
    is_log = curves.is_logarithmic(metric)
    span = np.array([0, max(group.x[-1] for group in curves.groups)])
    lines = curves.teacher_lines.values() if metric == RETURN else ()
    traces = [Trace(span, np.full(2, value), "-") for value in lines]
    for group, band, marker, shade in bands:
        edges = (band.low, band.high) if len(group.runs) > 1 else ()
        traces += [Trace(group.x, edge, "·", shade, joined=False) for edge in edges]
        traces.append(Trace(group.x, band.mean, marker, shade))
    if is_log:
        traces = [trace._replace(y=np.log10(trace.y)) for trace in traces]
    size = width, _TALL if metric == curves.metrics[0] else _SHORT
    return chart(title + " (log scale)" * is_log, traces, span, size, log_y=is_log)


def chart(
    title: str,
    traces: list[Trace],
    span: Array,
    size: tuple[int, int],
    log_x: bool = False,
    log_y: bool = False,
) -> str:
    """On a logarithmic axis, the traces hold base-10 logarithms."""
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.theme("simple")
    figure.plot_size(*size)
    figure.title(title)
    heights: list[float] = []
    for x, y, marker, colour, joined in traces:
        if (known := np.isfinite(y)).any():
            heights += [y[known].min(), y[known].max()]
            pen = plotext.marker(marker, plotext.pixel(colour))
            figure.draw(
                figure.signal(x[known].tolist(), y[known].tolist(), marker=pen).lines(joined)
            )
    xs, ys = np.linspace(span[0], span[1], 5), np.unique(np.linspace(min(heights), max(heights), 4))
    figure.ruler("x").lim(*span.tolist()).ticks(
        xs.tolist(), [short(10**x if log_x else x) for x in xs]
    )
    figure.ruler("y").ticks(ys.tolist(), [short(10**y if log_y else y).rjust(8) for y in ys])
    return "\n".join(line.rstrip() for line in figure.build().string().split("\n"))


def plain(text: str) -> str:
    return str(plotext.uncolorize(text))

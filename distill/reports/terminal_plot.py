"""Curves drawn with characters."""

from typing import NamedTuple

import numpy as np
import plotext

from distill.arrays import Array
from distill.reports.curves import RETURN, TITLES, Curves
from distill.reports.legend import Legend, shortened
from distill.reports.numbers import short

_COLOURS = ("cyan", "orange", "green", "magenta", "red", "blue")
_SYMBOLS = "•x+o*#"  # tell runs apart where there is no colour
_OTHERS = (".", "gray")  # the marker and colour of the runs that the legend does not name
_LOG = " (log scale)"
_TALL, _SHORT = 18, 11


class Line(NamedTuple):
    x: Array
    y: Array
    marker: str
    colour: str = "default"
    joined: bool = True


def draw(curves: Curves, width: int, colour: bool) -> str:
    return "\n\n".join(_task(each, width, colour) for each in curves.by_task())


def _task(curves: Curves, width: int, colour: bool) -> str:
    legend = Legend.of(curves, len(_COLOURS))
    markers = ["braille"] * len(_COLOURS) if colour or len(curves.groups) == 1 else _SYMBOLS
    styles = list(zip(markers, _COLOURS, strict=True))
    panels = [_panel(curves, metric, legend, styles, width) for metric in curves.metrics]
    entries = [(label, *style) for (label, _), style in zip(legend.named, styles, strict=False)]
    if legend.others:
        entries.append((legend.others_label, *_OTHERS))
    words = [
        plotext.colorize(f"{'⠤⠤' if marker == 'braille' else marker * 2} ", shade).string() + label
        for label, marker, shade in entries
    ]
    if RETURN in curves.metrics:
        for label, value in legend.teachers:
            margin = curves.margin_of(value)
            words.append(f"-- {label}: {value:.5g}" + (f" ± {margin:.2g} (95%)" if margin else ""))
    elif any(map(legend.teachers_in, curves.metrics)):
        words.append("-- each case's teacher")
    heading = [f"{note}:" for note in legend.notes]
    text = "\n".join([*panels, *heading, *_in_lines(words, width)])
    return text if colour else plain(text)


def _in_lines(entries: list[str], width: int) -> list[str]:
    lines = entries[:1]
    for entry in entries[1:]:
        joined = f"{lines[-1]}   {entry}"
        if len(plain(joined)) <= width:
            lines[-1] = joined
        else:
            lines.append(entry)
    return lines


def _panel(
    curves: Curves, metric: str, legend: Legend, styles: list[tuple[str, str]], width: int
) -> str:
    is_log = curves.is_logarithmic(metric)
    subject = f": {TITLES.get(metric, metric)} against {curves.axis}"
    title = shortened(curves.title, max(12, width - len(subject + _LOG * is_log) - 12)) + subject
    traces = [
        Line(group.x, group.bands[metric].mean, *_OTHERS, joined=False)
        for group in legend.others
        if metric in group.bands
    ]
    for (_, group), (marker, shade) in zip(legend.named, styles, strict=False):
        band = group.bands.get(metric)
        if band:
            edges = (band.low, band.high) if len(group.runs) > 1 else ()
            traces += [Line(group.x, edge, "·", shade, joined=False) for edge in edges]
            traces.append(Line(group.x, band.mean, marker, shade))
    if not any(np.isfinite(trace.y).any() for trace in traces):
        return f"{title}: no values yet\n"
    span = np.array([0, max(group.x[-1] for group in curves.groups)])
    teachers = legend.teachers_in(metric)
    # Later traces cover earlier ones: the teachers go over the unnamed runs, and under the rest.
    unnamed = sum(metric in group.bands for group in legend.others)
    traces[unnamed:unnamed] = [Line(span, np.full(2, value), "-") for _, value in teachers]
    if is_log:
        traces = [trace._replace(y=np.log10(trace.y)) for trace in traces]
    size = width, _TALL if metric == curves.metrics[0] else _SHORT
    return chart(title + _LOG * is_log, traces, span, size, log_y=is_log)


def chart(
    title: str,
    traces: list[Line],
    span: Array,
    size: tuple[int, int],
    log_x: bool = False,
    log_y: bool = False,
) -> str:
    """One chart, as text. On a logarithmic axis, the traces hold base-10 logarithms."""
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.theme("simple")
    figure.plot_size(*size)
    figure.title(title)
    heights: list[float] = []
    for x, y, marker, colour, joined in traces:
        known = np.isfinite(y)
        if known.any():
            heights += [y[known].min(), y[known].max()]
            pen = plotext.marker(marker, plotext.pixel(colour))
            signal = figure.signal(x[known].tolist(), y[known].tolist(), marker=pen)
            figure.draw(signal.lines(joined))
    xs, ys = np.linspace(span[0], span[1], 5), np.unique(np.linspace(min(heights), max(heights), 4))
    x_labels = [short(10**x if log_x else x) for x in xs]
    figure.ruler("x").lim(*span.tolist()).ticks(xs.tolist(), x_labels)
    figure.ruler("y").ticks(ys.tolist(), [short(10**y if log_y else y).rjust(8) for y in ys])
    return "\n".join(line.rstrip() for line in figure.build().string().split("\n"))


def plain(text: str) -> str:
    return str(plotext.uncolorize(text))

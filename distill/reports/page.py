"""The report: one HTML page that needs nothing beside it."""

import base64
import io
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tomli_w
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from distill.arrays import Array, Tree
from distill.files import sha256
from distill.reports import commands, episode, figure, search
from distill.reports.curves import gather
from distill.reports.numbers import amount, short
from distill.reports.score_notes import (
    ability_notes,
    floor_note,
    held_out_notes,
    score_words,
    verdict_words,
)
from distill.reports.statistics import statistics_in
from distill.runs.folder import CONFIG, SUMMARY, Run
from distill.settings.resolve import flatten, read_toml
from distill.sharing import shareable

_WORST = 5
_COLOURS = {"teacher": "0.45", "student": "C0"}
_PREFIXES = {"teacher": "teacher_", "student": ""}  # of their keys


class ShownEpisode(NamedTuple):
    """An episode whose actions the page plots. Arrays are [step, action element]."""

    facts: Tree  # its condition and seed, both returns, and how the student's ended
    student: Array
    teacher: Array
    dt: float
    names: Sequence[str]
    film: bytes | str = ""  # a WebP, or why there is none


class ShownEpisodes(NamedTuple):
    calm: ShownEpisode
    worst: ShownEpisode
    on_ground: ShownEpisode | None = None  # a robot's worst, on the ground where it scores lowest


def render_page(
    run: Run,
    findings: Tree,
    episodes: ShownEpisodes,
    files: Sequence[str] = (),
    arguments: Sequence[Tree] = (),
) -> str:
    """`files` are those of the policies that played.

    `arguments` hold each environment's `env_kwargs` and `env_wrappers`, which the page leaves out.
    """
    templates = Environment(
        loader=PackageLoader("distill.reports", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters.update(amount=amount, short=short, image=_data_url, count="{:,}".format)
    summary, settings = run.summary if run.has(SUMMARY) else {}, flatten(run.settings)
    config = run.with_absolute_paths(read_toml(run.path / CONFIG), run.path)
    private = [settings, findings, summary, run.path / CONFIG, files, arguments]
    advice = findings["diagnosis"] or findings["robustness_gap"] or {"command": ""}
    findings, summary = shareable(findings, private), shareable(summary, private)
    gaps = np.subtract(findings["student"]["returns"], findings["teacher"]["returns"])
    calm, worst, on_ground = episodes
    return templates.get_template("page.html.j2").render(
        f=findings,
        verdict=verdict_words(findings),
        score_words=score_words,
        statistics=statistics_in(findings),
        command_headings=commands.HEADINGS,
        command_cells=commands.cells,
        prefixes=_PREFIXES.values(),
        is_command_cut=shareable(advice["command"], private) != advice["command"],
        is_paired=findings.get("paired", True),
        floor_note=floor_note(findings),
        held_out_notes=held_out_notes(findings),
        worst=np.argsort(gaps, kind="stable")[:_WORST].tolist(),
        fifth={who: float(np.percentile(findings[who]["returns"], 5)) for who in _COLOURS},
        curves=_curves(run, summary),
        input_lines=search.input_lines(summary),
        is_finetuned=search.is_finetuned(summary),
        search=search.draw_figure(summary) if summary.get("candidates") else None,
        returns=_returns(findings),
        robustness=_robustness(findings),
        calm=calm.facts | {"actions": _actions(calm, at_end=False)},
        lowest=_filmed(worst, private) | {"actions": _actions(worst, worst.facts["ended_early"])},
        on_ground=None if on_ground is None else _filmed(on_ground, private),
        ability_notes=ability_notes(findings),
        counts_differ=_counts_differ(findings),
        is_cut=max(len(calm.student), len(worst.student)) > episode.MOST_STEPS,
        most_steps=episode.MOST_STEPS,
        lacks_elements=calm.student.shape[1] > episode.MOST_ELEMENTS,
        most_elements=episode.MOST_ELEMENTS,
        samples_actions=settings["student.act"] == "sample",
        is_robust=settings["robust.enabled"],
        config=tomli_w.dumps(shareable(config, private)),
        checksums=[(Path(file).name, sha256(Path(file))) for file in files if Path(file).is_file()],
        versions=summary.get("versions", {}),
        date=time.strftime("%Y-%m-%d"),
    )


def _filmed(shown: ShownEpisode, private: Sequence[object]) -> Tree:
    if isinstance(shown.film, bytes):
        return shown.facts | {"film": shown.film}
    return shown.facts | {"film": None, "why_no_film": shareable(shown.film, private)}


def _counts_differ(findings: Tree) -> bool:
    return len({row["episodes"] for row in findings["conditions"]}) > 1


def _actions(shown: ShownEpisode, at_end: bool) -> Figure:
    return episode.draw_actions(shown.student, shown.teacher, shown.dt, shown.names, at_end)


def _curves(run: Run, summary: Tree) -> Figure | None:
    metrics = run.metrics
    if not metrics:
        return None
    curves = gather([run])
    (group,) = curves.groups
    # For a search, show only the winning candidate's training.
    if summary.get("candidates") and "candidate" in metrics:
        group = group.cropped(np.flatnonzero(metrics["candidate"] == summary["winner"]))
    return figure.draw(replace(curves, groups=[group]))


def _returns(findings: Tree) -> Figure:
    is_paired = findings.get("paired", True)
    drawing, (*scatter, ranked) = figure.blank(1 + is_paired, width=5.2, height=3.4)
    teacher, student = (np.array(findings[who]["returns"]) for who in _COLOURS)
    if is_paired:
        _scatter(scatter[0], teacher, student, np.array(findings["student"]["ended_early"]))
    for (who, colour), returns in zip(_COLOURS.items(), (teacher, student), strict=True):
        ranked.plot(np.arange(1, len(returns) + 1), np.sort(returns), ".-", color=colour, label=who)
    ranked.set(xlabel="episode, by rank", ylabel="return", title="From worst to best")
    for axes in (*scatter, ranked):
        axes.legend(frameon=False, fontsize=9)
    return drawing


def _scatter(scatter: Axes, teacher: Array, student: Array, ended: Array) -> None:
    for chosen, marker, colour, label in (
        (~ended, "o", "C0", "student ran to the limit"),
        (ended, "x", "C3", "student ended early"),
    ):
        if chosen.any():
            points = teacher[chosen], student[chosen]
            scatter.scatter(*points, s=18, c=colour, marker=marker, alpha=0.7, label=label)
    span = [min(teacher.min(), student.min()), max(teacher.max(), student.max())]
    scatter.plot(span, span, color="0.3", linestyle="--", linewidth=1, label="equal returns")
    scatter.set(xlabel="teacher's return", ylabel="student's return", title="The same episodes")


def _robustness(findings: Tree) -> Figure:
    rows = findings["conditions"]
    drawing, (scores, ends) = figure.blank(2, width=5.2, height=0.8 + 0.36 * len(rows))
    heights = np.arange(len(rows))
    for height, row in zip(heights, rows, strict=True):
        if row["score"] is not None:
            scores.plot(
                row["score_interval"] or [], [height] * len(row["score_interval"] or []), "C0"
            )
            scores.plot(row["score"], height, "C0o")
    bar = findings["min_score"]
    scores.axvline(bar, color="0.3", linestyle="--", linewidth=1)
    scores.set_xlabel(f"score, with its 95% interval; the dashed line is {bar:g}")
    episodes, most = 100 if _counts_differ(findings) else findings["robustness_episodes"], 0.0
    for (who, colour), shift in zip(_COLOURS.items(), (-0.18, 0.18), strict=True):
        counts = [episodes * row[f"{_PREFIXES[who]}early_ends"] / row["episodes"] for row in rows]
        bars = ends.barh(heights + shift, counts, 0.36, color=colour, label=who)
        ends.bar_label(bars, fmt="%.0f", padding=2, fontsize=8)
        most = max(most, *counts)
    ends.set_xlabel(f"early ends per {episodes} episodes")
    ends.set_xlim(0, max(4, 1.1 * most))
    if not most:
        ends.text(0.5, 0.5, "none, in any condition", ha="center", transform=ends.transAxes)
    ends.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axes, labels in ((scores, [row["description"] for row in rows]), (ends, [""] * len(rows))):
        axes.set_yticks(heights, labels)
        axes.set_ylim(len(rows) - 0.5, -0.5)
    drawing.legend(loc="outside upper right", ncols=2, frameon=False)
    return drawing


def _data_url(drawing: Figure | bytes) -> str:
    kind, content = "webp", drawing
    if isinstance(content, Figure):
        svg = io.BytesIO()
        content.savefig(svg, format="svg", metadata={"Date": None})
        kind, content = "svg+xml", svg.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"

"""The report: one HTML page that needs nothing beside it."""

import base64
import io
import time
from dataclasses import replace

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from distill.arrays import Tree
from distill.files import read_text
from distill.reports import figure, search
from distill.reports.curves import gather
from distill.reports.numbers import amount, short
from distill.reports.tables import idle_note, verdict_words
from distill.runs.folder import CONFIG, SUMMARY, Run
from distill.settings.resolve import flatten

_WORST = 5
_COLOURS = {"teacher": "0.45", "student": "C0"}


def render_page(run: Run, findings: Tree) -> str:
    templates = Environment(
        loader=PackageLoader("distill.reports", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters.update(amount=amount, short=short, image=_data_url, count="{:,}".format)
    summary = run.summary if run.has(SUMMARY) else {}
    gaps = np.subtract(findings["student"]["returns"], findings["teacher"]["returns"])
    return templates.get_template("page.html.j2").render(
        f=findings,
        verdict=verdict_words(findings),
        idle_note=idle_note(findings),
        worst=np.argsort(gaps, kind="stable")[:_WORST].tolist(),
        fifth={who: float(np.percentile(findings[who]["returns"], 5)) for who in _COLOURS},
        curves=_curves(run, summary),
        search=search.draw_figure(summary) if summary.get("candidates") else None,
        paired=_paired(findings),
        robustness=_robustness(findings),
        samples_actions=flatten(run.settings)["student.act"] == "sample",
        config=read_text(run.path / CONFIG),
        versions=summary.get("versions", {}),
        date=time.strftime("%Y-%m-%d"),
    )


def _curves(run: Run, summary: Tree) -> Figure | None:
    if not (metrics := run.metrics):
        return None
    curves = gather([run])
    # For a search, show only the winning candidate's training.
    if summary.get("candidates") and "candidate" in metrics:
        (group,) = curves.groups
        rows = np.flatnonzero(metrics["candidate"] == summary["winner"])
        curves = replace(curves, groups=[group.cropped(rows)])
    return figure.draw(curves)


def _paired(findings: Tree) -> Figure:
    drawing, (scatter, ranked) = figure.blank(2, width=5.2, height=3.4)
    teacher, student = (np.array(findings[who]["returns"]) for who in _COLOURS)
    ended = np.array(findings["student"]["ended_early"])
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
    for (who, colour), returns in zip(_COLOURS.items(), (teacher, student), strict=True):
        ranked.plot(np.arange(1, len(returns) + 1), np.sort(returns), ".-", color=colour, label=who)
    ranked.set(xlabel="episode, by rank", ylabel="return", title="From worst to best")
    for axes in (scatter, ranked):
        axes.legend(frameon=False, fontsize=9)
    return drawing


def _robustness(findings: Tree) -> Figure:
    rows = findings["robustness"]
    drawing, (axes,) = figure.blank(1, width=8.5, height=0.36 * len(rows))
    for (who, colour), shift in zip(_COLOURS.items(), (-0.14, 0.14), strict=True):
        means = [row[f"{who}_return_mean"] for row in rows]
        sigmas = [row[f"{who}_return_std"] for row in rows]
        heights = np.arange(len(rows)) + shift
        axes.errorbar(means, heights, xerr=sigmas, fmt="o", color=colour, label=who)
    axes.set_yticks(range(len(rows)), [row["condition"] for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel("return: mean ± σ of the episodes")
    drawing.legend(loc="outside right upper", frameon=False)
    return drawing


def _data_url(drawing: Figure) -> str:
    drawing.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

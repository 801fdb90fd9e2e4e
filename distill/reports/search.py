"""A search's candidates: score against parameters."""

import math
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from distill.arrays import Tree
from distill.errors import counted
from distill.files import csv_text, replacing, write_text
from distill.reports import terminal_plot
from distill.reports.numbers import short
from distill.runs.folder import CANDIDATES, SEARCH_PLOT, Run
from distill.runs.shapes import Candidate
from distill.sharing import without_folders

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ENDINGS = {
    "budget": "The search's budget has no room for another candidate. A smaller one may pass.",
    "seconds": "--seconds stopped the search early, so another machine may give another winner.",
    "callback": "A callback stopped the search early, so a smaller student may keep it too.",
}
FINETUNED = (
    "This student was fine-tuned on the reward, so it may act unlike its teacher. "
    "`--finetune 0` searches without the reward."
)
COST_WORDS = {
    "parameters": "parameters",
    "flash_bytes": "bytes of flash",
    "instructions": "instructions",
}

# By verdict: its words, a character, a matplotlib marker and a colour.
_STYLES = {
    "too costly": ("too costly", "$", "v", "C4"),
    "hopeless": ("hopeless", "·", "x", "0.6"),
    "short": ("short", "o", "o", "C1"),
    "promising": ("promising", "+", "o", "C0"),
    "rejected": ("rejected on fresh episodes", "x", "s", "C3"),
    "confirmed": ("confirmed on fresh episodes", "#", "D", "C2"),
}


def shape_words(hidden: Sequence[int]) -> str:
    return ",".join(map(str, hidden)) or "linear"


def _layer_words(hidden: Sequence[int]) -> str:
    layers = "one hidden layer" if len(hidden) == 1 else "hidden layers"
    return f"{layers} of {shape_words(hidden)}" if hidden else "no hidden layer"


def search_on(summary: Tree) -> str:
    """The command that takes a search further."""
    command = f"distill resume {shlex.quote(summary['run'])}"
    if summary.get("larger_budget"):
        return f"`{command} --set shrink.budget={summary['larger_budget']}`"
    return f"`{command} --seconds {math.ceil(summary['seconds'] / 5) * 10}`"


def candidate_words(candidate: Candidate) -> str:
    """Its shape and its costs, for a line of the log."""
    costs = f"{candidate.inputs} inputs, " if candidate.inputs else ""
    costs += f"{candidate.parameters:,} parameters"
    if candidate.instructions:
        costs += f", {candidate.flash_bytes:,} bytes, {candidate.instructions:,} instructions"
    return f"{shape_words(candidate.hidden):>10} ({costs})"


def verdict_words(candidate: Candidate) -> str:
    """Its score, with the case and the disturbance that gave it, and its verdict."""
    kind, case = candidate.worst_condition, candidate.worst_teacher
    words = f"score {candidate.score:.3f}"
    if candidate.verdict in ("confirmed", "rejected"):
        words += f" ({candidate.low:.3f} to {candidate.high:.3f})"
    if case:
        words += f" in {case}"
    if kind != "calm":
        words += f" with {kind.replace('_', ' ')}"
    if candidate.rounds:
        words += f", after {counted(candidate.rounds, 'round')} of PPO"
    words += f", {candidate.verdict}"
    return f"{words}: {candidate.shortfall}" if candidate.shortfall else words


def best_so_far_words(candidates: Sequence[Candidate], winner: int | None) -> str:
    passing = [each.parameters for each in candidates if each.passes]
    if winner is None:
        return "no student is confirmed yet"
    confirmed = candidates[winner].parameters
    words = f"best so far: {confirmed:,} parameters confirmed"
    return f"{words}, {min(passing):,} promising" if min(passing) < confirmed else words


def outcome_lines(summary: Tree) -> list[str]:
    """What the search has shown, what its winner does without, and if it used the reward."""
    lines = [*_size_lines(summary), *input_lines(summary)]
    return [*lines, FINETUNED] if is_finetuned(summary) else lines


def input_lines(summary: Tree) -> list[str]:
    unused, lacks = summary.get("unused_sensors"), []
    (frames, offered), (history, asked) = (
        summary.get("frames", (1, 1)),
        summary.get("history", (0, 0)),
    )
    if unused:
        lacks.append(f"It does without {', '.join(unused)}.")
    if frames < offered:
        newest = "frame" if frames == 1 else frames
        lacks.append(f"Of the observation's {offered} frames, it uses only the newest {newest}.")
    if lacks:
        lacks.append("Its exports still take all of that, unless you pass --used-input.")
    if history < asked:
        state = "a smaller state" if history else "no state"
        lacks.append(f"Its policy.history is {history} in place of {asked}, so it has {state}.")
    return lacks


def is_finetuned(summary: Tree) -> bool:
    """Whether the run is a search whose winner learned from the reward."""
    candidates = summary.get("candidates")
    return bool(candidates and candidates[summary["winner"]].get("finetuned"))


def _size_lines(summary: Tree) -> list[str]:
    keep = summary["keep"]
    shape = f"{_layer_words(summary['hidden'])} ({summary['parameters']:,} parameters)"
    if not summary["passed"]:
        which = "The best that fits" if summary.get("budgets") else "The best"
        shortfall = _only_fault(summary)
        if shortfall:
            return [
                f"{which}, which does NOT pass: {shape}.",
                f"Whatever its score, {shortfall}.",
                "If that does no harm, search with --set shrink.check_early_ends=false for early "
                "ends, or --set shrink.action_rate=0 for the action rate.",
            ]
        return [f"{which}, which does NOT keep {keep}: {shape}."]
    if summary["ended_by"] == "sizes":
        return [
            f"The {'cheapest' if summary.get('target') else 'smallest'} that keeps {keep}: {shape}."
        ]
    return [
        f"The winner, which keeps {keep}: {shape}.",
        f"{_ENDINGS[summary['ended_by']]} Search on with {search_on(summary)}.",
    ]


def _only_fault(summary: Tree) -> str | None:
    """Why the best student fails, such as for its falls, unless its score is too low as well."""
    score = summary["candidates"][summary["winner"]]["score"]
    return summary.get("shortfall") if score >= summary["keep"] else None


def save_search(run: Run, summary: Tree) -> None:
    columns = ["parameters", "effort", "score", "low", "high", "episodes", "verdict"]
    if summary.get("target"):
        columns += ["flash_bytes", "instructions"]
    columns += ["finetuned", "inputs"]
    # With a comma, a spreadsheet might take the widths for one number.
    rows = [
        [shape_words(each["hidden"]).replace(",", "x"), *(each[name] for name in columns)]
        for each in summary["candidates"]
    ]
    write_text(run.path / CANDIDATES, csv_text([["hidden", *columns], *rows]))
    with replacing(run.path / SEARCH_PLOT) as partial:
        draw_figure(summary).savefig(partial, format="png", dpi=130)


def draw_figure(summary: Tree) -> "Figure":
    from matplotlib.ticker import LogLocator, NullFormatter  # matplotlib is slow to import

    from distill.reports.figure import blank, literal

    figure, (axes,) = blank(1, width=7.5, height=4.2)
    cost = summary.get("objective", "parameters")
    for verdict, (words, _, marker, colour) in _STYLES.items():
        members = [each for each in summary["candidates"] if each["verdict"] == verdict]
        if members:
            x, y, low, high = (
                np.array([c[k] for c in members]) for k in (cost, "score", "low", "high")
            )
            bars = np.abs([y - low, high - y])
            axes.errorbar(
                x, y, bars, fmt=marker, color=colour, label=words, markersize=5, elinewidth=0.8
            )
    tuned = [each for each in summary["candidates"] if each.get("finetuned")]
    if tuned:
        x, y = (np.array([each[key] for each in tuned]) for key in (cost, "score"))
        words = "fine-tuned on the reward"
        axes.plot(x, y, "o", color="0.5", fillstyle="none", markersize=10, mew=0.5, label=words)
    keep = summary["keep"]
    axes.axhline(keep, color="0.3", linestyle="--", linewidth=1, label=f"keep {keep}")
    budget = summary.get("budgets", {}).get(cost)
    if budget:
        axes.axvline(budget, color="C4", linestyle=":", linewidth=1, label="budget")
    if summary["teacher_parameters"] and cost == "parameters":
        axes.plot(summary["teacher_parameters"], 1, "k*", markersize=11, label="teacher")
    winner = summary["candidates"][summary["winner"]]
    role = "winner" if summary["passed"] else "best"
    size = f"{role}: {winner[cost]:,} {COST_WORDS[cost]}, {_layer_words(winner['hidden'])}"
    axes.plot(winner[cost], winner["score"], "ko", markersize=14, fillstyle="none", label=size)
    axes.set(xscale="log", xlabel=COST_WORDS[cost], ylabel="score, with its 95% interval")
    axes.set_title(literal(without_folders(summary["env"])))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(lambda x, _: short(x))
    axes.legend(frameon=False, loc="lower right", fontsize=9)
    return figure


def draw_in_terminal(summary: Tree, width: int) -> str:
    cost = summary.get("objective", "parameters")
    sizes = np.log10([each[cost] for each in summary["candidates"]])
    scores = np.array([each["score"] for each in summary["candidates"]])
    verdicts = np.array([each["verdict"] for each in summary["candidates"]])
    span = np.array([sizes.min() - 0.05, sizes.max() + 0.05])
    traces = [terminal_plot.Line(span, np.full(2, summary["keep"]), "-")]
    legend = [f"-- keep {summary['keep']}"]
    for verdict, (words, symbol, _, _) in _STYLES.items():
        shown = verdicts == verdict
        if shown.any():
            traces.append(terminal_plot.Line(sizes[shown], scores[shown], symbol, joined=False))
            legend.append(f"{symbol} {words}")
    chart = terminal_plot.chart(
        f"score against {COST_WORDS[cost]}", traces, span, (width, 16), log_x=True
    )
    return terminal_plot.plain(chart) + "  ".join(legend)


def why_it_failed(summary: Tree) -> str:
    """What a search that confirmed no student says last, with how to go on."""
    if _only_fault(summary):
        return (
            f"No student was confirmed: {summary['shortfall']}. The best is saved. "
            f"Search on with {search_on(summary)}."
        )
    fitting, looser = "", "a lower --keep"
    if summary.get("budgets"):
        fitting, looser = " that fits the core", f"{looser}, or more --flash or --instructions"
    advice = f"Search on with {search_on(summary)}, or anew with {looser}."
    if summary["ended_by"] == "sizes":
        advice = f"No size is left to try, so search anew with {looser}."
    kept = f"No student{fitting} was confirmed to keep {summary['keep']}"
    return f"{kept}; the best is saved. {advice}"

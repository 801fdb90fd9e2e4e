"""A comparison across seeds as a table: for a terminal, and as Markdown, CSV and LaTeX."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from distill import outputs
from distill.arrays import Tree
from distill.files import csv_text, spreadsheet_text, write_text
from distill.reports.across_seeds import RETURN, SCORE, SUCCESS, GroupResult, SeedComparison
from distill.reports.groups import setting_words
from distill.reports.numbers import amount, short
from distill.reports.table_layout import grid

_STYLES: dict[str, Callable[[float], str]] = {
    SCORE: "{:z.3f}".format,
    RETURN: amount,
    SUCCESS: "{:.1%}".format,
}
_MOST_VERDICTS = 24
_IN_LATEX = {
    **{each: f"\\{each}" for each in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "–": "--", "\n": " "},
}


def in_terminal(comparison: SeedComparison) -> RenderableType:
    header, *rows = _cells(comparison)
    header = [name.replace(" to ", " to\n").replace(" rate", "\nrate") for name in header]
    names = 1 + _has_tasks(comparison)  # columns, which a narrow table has as one
    narrow = [[*map(_on_two_lines, [", ".join(row[:names]), *row[names:]])] for row in rows]
    short_header = ["", *(name.replace("parameters", "params") for name in header[names:])]
    table = _Fitted(grid(header, rows), grid(short_header, narrow))
    return Group(table, *map(Text, [*_key(comparison), "", *_verdicts(comparison)]))


def _on_two_lines(cell: str) -> str:
    return cell.replace(", ", ",\n").replace(" ± ", "\n± ").replace(" (", "\n(")


@dataclass(frozen=True)
class _Fitted:
    """The wide table if the terminal has room for it."""

    wide: Table
    narrow: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        needed = console.measure(self.wide, options=options.update_width(10_000)).maximum
        yield self.wide if needed <= options.max_width else self.narrow


def save(comparison: SeedComparison, path: Path) -> None:
    writers = {".md": _markdown, ".tex": _latex, ".csv": _csv}
    write_text(path, writers[path.suffix.lower()](comparison))


def listing(runs: Sequence[Tree]) -> RenderableType:
    rows = []
    for each in runs:
        result = "unfinished" if not each["finished"] else "–"
        if each["score"] is not None:
            result = f"score {each['score']:z.3f}"
        elif each["return_mean"] is not None:
            result = f"return {amount(each['return_mean'])}"
        rows.append([each["run"], each["env"], each["method"], result])
    table = grid(["run, newest first", "environment", "method", "result"], rows)
    return Group(table, Text("To compare some, name them or their folder: distill compare RUN..."))


def _cells(comparison: SeedComparison) -> list[list[str]]:
    """The header, and then a row for each group."""
    results = comparison.results
    measures = [each for each in _STYLES if any(each in result.values for result in results)]
    columns = {
        "environment": [each.group.task for each in results],
        "": [each.group.label for each in results],
        "seeds": [str(len(each.group.runs)) for each in results],
    }
    if not _has_tasks(comparison):
        del columns["environment"]
    for measure in measures:
        columns[measure.replace("_", " ")] = [_with_margin(each, measure) for each in results]
        if measure == measures[0]:
            means = (each.interquartile_mean(measure) for each in results)
            columns["IQM"] = ["–" if each is None else _STYLES[measure](each) for each in means]
    if any(each.steps_to_reach for each in results):
        columns[f"steps to {comparison.reach:g}"] = list(map(_steps, results))
    columns["parameters"] = [f"{each.parameters:,}" for each in results]
    columns["seconds"] = [f"{each.seconds:,.1f}" for each in results]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _has_tasks(comparison: SeedComparison) -> bool:
    return len({each.group.task for each in comparison.results}) > 1


def _with_margin(result: GroupResult, measure: str) -> str:
    mean, interval, words = result.mean(measure), result.interval(measure), _STYLES[measure]
    if mean is None:
        return "–"
    return words(mean) if interval is None else f"{words(mean)} ± {words(interval[1] - mean)}"


def _steps(result: GroupResult) -> str:
    if result.steps_to_reach is None:
        return "–"
    seeds, steps = len(result.steps_to_reach), result.median_steps
    words = "never" if steps is None else short(steps)
    return words if result.reached in (0, seeds) else f"{words} ({result.reached} of {seeds})"


def _key(comparison: SeedComparison) -> Iterator[str]:
    results = comparison.results
    yield "Each figure is the mean across seeds, ± its 95% confidence interval."
    yield "IQM is the mean without the lowest and the highest quarter of the seeds."
    if any(SCORE in each.values for each in results):
        yield "A score is 1 at the teacher's return, and 0 at random actions' or doing nothing's."
    if any(each.steps_to_reach for each in results):
        yield "Steps are the median seed's, until its training episodes first reach that score."


def _verdicts(comparison: SeedComparison) -> Iterator[str]:
    for each in comparison.differences[:_MOST_VERDICTS]:
        where = f"In {each.higher.task}, " if _has_tasks(comparison) else ""
        verdict = "more than chance" if each.is_significant else "which may be chance"
        p_value = "p < 0.001" if each.p_value < 0.001 else f"p = {each.p_value:.2g}"
        yield (
            f"{where}[{each.higher.label}] is above [{each.lower.label}] by "
            f"{_STYLES[each.measure](each.size)}, {verdict} ({p_value})."
        )
    count = len(comparison.differences)
    if count > _MOST_VERDICTS:
        yield f"--json has the other {count - _MOST_VERDICTS:,}."
    if count > 1:
        yield f"Each p allows for there being {count:,} comparisons."
    if any(len(each.group.runs) == 1 for each in comparison.results):
        yield "One seed gives no interval and no verdict. Train more, as with --seed 1,2,3."


def _markdown(comparison: SeedComparison) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~!#])", r"\\\1", " ".join(text.split()))

    header, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in _cells(comparison))
    names, count = 1 + _has_tasks(comparison), len(_cells(comparison)[0])
    rule = "|" + "---|" * names + "--:|" * (count - names)
    verdicts = [f"- {escaped(each)}" for each in _verdicts(comparison)]
    lines = [header, rule, *rows, "", *map(escaped, _key(comparison)), "", *verdicts]
    return "\n".join([f"<!-- {outputs.TABLE_MARK} -->", "", *lines, ""])


def _latex(comparison: SeedComparison) -> str:
    def escaped(cell: str) -> str:
        text = cell.translate(str.maketrans(_IN_LATEX))
        return f"$-${text[1:]}" if re.match(r"-\d", text) else text

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in _cells(comparison))
    names, count = 1 + _has_tasks(comparison), len(_cells(comparison)[0])
    notes = [
        outputs.TABLE_MARK,
        r"It needs \usepackage{booktabs}.",
        *_key(comparison),
        *_verdicts(comparison),
    ]
    lines = [
        *(f"% {' '.join(note.split())}" for note in notes),
        rf"\begin{{tabular}}{{{'l' * names}{'r' * (count - names)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join([*lines, ""])


def _csv(comparison: SeedComparison) -> str:
    rows: list[Tree] = []
    keys = dict.fromkeys(key for each in comparison.results for key in each.group.settings)
    measures = [m for m in _STYLES if any(m in each.values for each in comparison.results)]
    for result in comparison.results:
        group, settings = result.group, result.group.settings
        texts = {"group": group.label, "env": group.task}
        texts |= {
            key: setting_words(key, settings[key]) if key in settings else ""
            for key in keys
            if key != "env"
        }
        row: Tree = {key: spreadsheet_text(text) for key, text in texts.items()}
        row["seeds"] = len(group.runs)
        for measure in measures:
            low, high = result.interval(measure) or (None, None)
            figures = {
                "mean": result.mean(measure),
                "low": low,
                "high": high,
                "iqm": result.interquartile_mean(measure),
            }
            row |= {f"{measure}_{name}": value for name, value in figures.items()}
        row |= {"steps_to_reach": result.median_steps, "reached": result.reached}
        rows.append(row | {"parameters": result.parameters, "seconds": result.seconds})
    return csv_text([map(spreadsheet_text, rows[0]), *(each.values() for each in rows)])

"""Each command: call its function, and print the result.

Imports come late, so that --help does not wait for torch.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rich.text import Text

import distill
from distill.cli.output import Output
from distill.cli.progress import progress
from distill.errors import GateMissed
from distill.reports import tables
from distill.reports.table_layout import facts_table
from distill.settings.flags import Command


def train_teacher(output: Output, **given: Any) -> None:
    """Train a teacher with PPO, or another method."""
    _train(output, distill.train_teacher, given)


def student(output: Output, **given: Any) -> None:
    """Distil a student from a teacher."""
    _train(output, distill.train_student, given)


def shrink(output: Output, **given: Any) -> None:
    """Search for the smallest student that keeps a score."""
    _train(output, distill.shrink, given)


def resume(output: Output, **given: Any) -> None:
    """Continue a run from its last checkpoint."""
    _train(output, distill.resume, given)


def curves(output: Output, out: Path | None = None, overwrite: bool = False, **given: Any) -> None:
    """Draw return and KL, also of a run in progress."""
    from distill.reports import curve_files, terminal_plot
    from distill.reports.curves import gather
    from distill.runs.folder import Run
    from distill.runs.places import latest_run

    runs = list(map(Run.at, given.get("runs", ())))
    if not runs:
        runs = [latest_run()]
        output.note(f"The latest run is {runs[0].path}")
    gathered = gather(runs, given.get("metric", ()), given.get("x", "steps"))
    if gathered.has_search:
        gathered = replace(gathered, title=f"{gathered.title}: a search's candidates, in turn")
        output.note("A search's curves include its failures. `distill report` draws the winner's.")
    console = output.console
    if out is None:
        drawing = terminal_plot.draw(gathered, min(console.width, 110), bool(console.color_system))
    else:
        curve_files.save(gathered, out, overwrite)
    shown = Text(f"Wrote {out}") if out else Text.from_ansi(drawing)
    output.result(gathered.describe() | {"out": out and str(out)}, shown)


def evaluate(output: Output, **given: Any) -> None:
    """Play a policy and report its returns."""
    result = asdict(distill.evaluate(**given))
    if "video" in given:
        output.note(f"Wrote {given['video']}")
    output.result(result, tables.evaluation_table(result))


def check(output: Output, **given: Any) -> None:
    """Play a robot's policy; if it fails, find the mistake in its task file."""
    from distill.reports.commands import check_lines

    result = distill.check(**given)
    output.result(result, check_lines(result))
    if "video" in given:
        output.note(f"Wrote {given['video']}")
    if result["mends"]:
        remedy = f"Use {result['out']}." if result["out"] else "Add --out FILE.toml to keep it."
        output.missed = f"It works with the mend. {remedy}"
    elif not result["works"]:
        output.missed = "No mend was found."


def inspect(output: Output, **given: Any) -> None:
    """Show a policy's layers and statistics, or a task file's observation and joints."""
    from distill.commands.inspect import inspect

    facts = inspect(**given)
    output.result(facts, tables.task_tables(facts) if "joints" in facts else facts_table(facts))


def record(output: Output, **given: Any) -> None:
    """Save a policy's episodes, to learn from later."""
    from distill.commands.record import record

    facts = record(**given)
    output.result(facts, tables.recording_line(facts))


def generate(output: Output, **given: Any) -> None:
    """Sample molecules or graphs from a policy."""
    from distill.commands.generate import generate

    facts = generate(**given)
    output.result(facts, tables.samples_table(facts))


def export(output: Output, **given: Any) -> None:
    """Write ONNX, TorchScript or a C header, and prove it in closed loop."""
    try:
        result = distill.export_policy(**given)
    except GateMissed as missed:
        result, output.missed = missed.figures, str(missed)
    output.result(result, tables.export_table(result))


def report(output: Output, **given: Any) -> None:
    """Write one HTML page on a student, for a design review."""
    findings = distill.report(**given)
    output.result(findings, tables.report_lines(findings))
    if "min_score" in given and not findings["passed"]:
        output.missed = f"--min-score {given['min_score']} was missed."


def _train(output: Output, train: Callable[..., Any], given: dict[str, Any]) -> None:
    with progress(output) as callback:
        run = train(callback=callback, **given)
    summary = run.summary | {"run": str(run.path)}
    output.result(summary, tables.summary_table(summary, min(output.console.width, 100)))
    if summary.get("passed") is False:
        from distill.reports.search import why_it_failed

        output.missed = why_it_failed(summary)


COMMANDS: dict[Command, Callable[..., None]] = {
    Command.TRAIN_TEACHER: train_teacher,
    Command.STUDENT: student,
    Command.SHRINK: shrink,
    Command.RESUME: resume,
    Command.CURVES: curves,
    Command.EVALUATE: evaluate,
    Command.CHECK: check,
    Command.INSPECT: inspect,
    Command.RECORD: record,
    Command.GENERATE: generate,
    Command.EXPORT: export,
    Command.REPORT: report,
}

"""Each command: call its function, and print the result.

Imports come late, so that --help does not wait for torch.
"""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from textwrap import fill, indent
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

import distill
from distill.cli.output import Output
from distill.cli.progress import progress
from distill.errors import GateMissed, InputError
from distill.reports import tables
from distill.reports.table_layout import facts_table
from distill.settings.flags import Command
from distill.settings.listing import default_text, settings_of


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
    """Continue a run, or a sweep, from its last checkpoint."""
    _train(output, distill.resume, given)


def curves(
    output: Output,
    out: Path | None = None,
    title: str | None = None,
    size: str | None = None,
    overwrite: bool = False,
    **given: Any,
) -> None:
    """Draw return and KL, also of a run in progress."""
    from distill.commands.curves import chosen_curves, save
    from distill.reports import terminal_plot

    if (title, size) != (None, None) and (out is None or out.suffix.lower() == ".csv"):
        raise InputError("--title and --size are for a figure. Add --out FILE.pdf, .svg or .png.")
    gathered, console = chosen_curves(**given), output.console
    if out is None:
        drawing = terminal_plot.draw(gathered, min(console.width, 110), bool(console.color_system))
    else:
        save(gathered, out, title, size, overwrite)
    shown = Text(f"Wrote {out}") if out else Text.from_ansi(drawing)
    output.result(gathered.describe() | {"out": out and str(out)}, shown)


def compare(output: Output, **given: Any) -> None:
    """Compare runs across their seeds; or list the runs here."""
    from distill.commands.compare import compared, listed_here
    from distill.reports import seed_tables

    if "runs" not in given:
        found = listed_here(given.get("out"))
        output.result(found, seed_tables.listing(found["runs"]))
        return
    comparison = compared(**given)
    output.result(comparison.describe(), seed_tables.in_terminal(comparison))
    if "out" in given:
        output.note(f"Wrote {given['out']}")


def evaluate(output: Output, **given: Any) -> None:
    """Play a policy and report its returns."""
    result = asdict(distill.evaluate(**given))
    if "video" in given:
        output.note(f"Wrote {given['video']}")
    output.result(result, tables.evaluation_table(result))


def check(output: Output, **given: Any) -> None:
    """Play a robot's policy; if it fails, find the mistake."""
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
    """Show what a policy or a robot's task file holds."""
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
    """Write ONNX, TorchScript or C, checked in closed loop."""
    try:
        result = distill.export_policy(**given)
    except GateMissed as missed:
        result, output.missed = missed.figures, str(missed)
    output.result(result, tables.export_table(result))


def report(output: Output, **given: Any) -> None:
    """Write one HTML page on a student, for a design review."""
    findings = distill.report(**given)
    output.result(findings, tables.report_lines(findings))
    if findings["too_few_successes"]:
        output.missed = f"--min-success was missed: {findings['too_few_successes']}."
    elif "min_score" in given and not findings["passed"]:
        output.missed = f"--min-score {given['min_score']} was missed."


def settings(output: Output, of: str, word: str = "") -> None:
    """List the keys that --set takes, with their defaults."""
    named, answer, lines = Command(of), {}, list[RenderableType]()
    for key, setting in settings_of(named).items():
        if word.lower() in f"{key} {setting.meaning}".lower():
            answer[key] = setting._asdict()
            lines.append(Text.assemble((key, "bold"), f" = {default_text(named, key)}"))
            lines.append(Text(indent(fill(setting.meaning, output.console.width - 4), "    ")))
    if not answer:
        raise InputError(f"no setting of `distill {of}` has {word!r} in its key or meaning.")
    output.result(answer, Group(*lines))
    output.note("A task's preset may change these defaults: see `distill manual settings`.")


def manual(output: Output, page: str | None = None) -> None:
    """Show a page of the manual."""
    from rich.markdown import Markdown

    from distill.commands.manual import manual_page

    path = manual_page(page)
    text = path.read_text(encoding="utf-8")
    # A pipe gets the text as it is, for grep and for a Markdown viewer.
    shown = Markdown(text, hyperlinks=False) if output.console.is_terminal else Text(text)
    output.console.soft_wrap = not output.console.is_terminal
    output.result({"file": str(path), "text": text}, shown)


def examples(output: Output, out: Path = Path("examples")) -> None:
    """Copy the examples that the manual uses into a folder."""
    from distill.commands.manual import copy_examples

    written = copy_examples(out.expanduser())
    said = f"Wrote {len(written)} files to {out}. Any that were there already are unchanged."
    output.result({"files": list(map(str, written))}, Text(said))


def _train(output: Output, train: Callable[..., Any], given: dict[str, Any]) -> None:
    from distill.runs.sweep import Sweep, SweepFailed

    try:
        with progress(output) as callback:
            run = train(callback=callback, **given)
    except SweepFailed as failed:
        run, output.missed = failed.sweep, str(failed)
    if isinstance(run, Sweep):
        output.result(run.summary, tables.sweep_table(run.summary))
        return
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
    Command.COMPARE: compare,
    Command.EVALUATE: evaluate,
    Command.CHECK: check,
    Command.INSPECT: inspect,
    Command.RECORD: record,
    Command.GENERATE: generate,
    Command.EXPORT: export,
    Command.REPORT: report,
    Command.SETTINGS: settings,
    Command.MANUAL: manual,
    Command.EXAMPLES: examples,
}

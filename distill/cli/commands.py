"""The commands. Each imports its job late, so that --help does not wait for torch."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rich.text import Text

import distill
from distill.cli.flags import keywords, with_flags
from distill.cli.output import Output, command_output
from distill.cli.progress import progress
from distill.errors import GateMissed
from distill.reports import tables
from distill.reports.table_layout import facts_table
from distill.training.distributed.launch import Launch

COMMANDS: dict[str, Callable[..., None]] = {}
_RUN = "steps hidden memory seed out config set threads device workers"
_PLAY = "episodes seed stochastic normalizer assume set"
_CHECKS = "Score it under pushes, delays and noise too."
_SEED = "Episode i starts from seed S + i."


def command(flags: str, trains: bool = False, **texts: Any) -> Callable[[Any], None]:
    """Registers a function of an `Output` and of the flags that were given, as keywords."""

    def register(function: Callable[..., None]) -> None:
        def run(json: bool, quiet: bool, **given: Any) -> None:
            with command_output(as_json=False, quiet=True):
                launch = Launch.detect() if trains else None
            if launch and launch.rank:  # rank 0 reads the arguments, and prints
                with command_output(as_json=False, quiet=True, is_follower=True):
                    from distill.training.distributed.ranks import follow

                    follow(launch)
                return
            with command_output(json, quiet) as output:
                function(output, **keywords(given))

        run.__doc__ = function.__doc__
        COMMANDS[function.__name__.replace("_", "-")] = with_flags(run, flags, texts)

    return register


@command(f"env algo demos assume {_RUN}", trains=True)
def train_teacher(output: Output, **given: Any) -> None:
    """Train a teacher with PPO, or another method."""
    _train(output, distill.train_teacher, given)


@command(f"teacher+ env+ normalizer assume kl observe dataset finetune robust {_RUN}", trains=True)
def student(output: Output, **given: Any) -> None:
    """Distil a student from a teacher."""
    _train(output, distill.train_student, given)


@command(
    f"teacher+ env+ normalizer assume keep seconds observe finetune robust integer target "
    f"flash instructions {_RUN}",
    trains=True,
    finetune="Steps of PPO in each round; 0 never uses the reward.",
    steps="Steps of a candidate's training. Near misses get more.",
    hidden=("32,32", "The first size to try."),
    workers=None,  # a search runs in one process, so only --workers 1 is accepted
)
def shrink(output: Output, **given: Any) -> None:
    """Search for the smallest student that keeps a score."""
    _train(output, distill.shrink, given)


@command(
    "run! steps seconds from env+ teacher+ assume out set threads device workers",
    trains=True,
    steps="A new total of steps.",
    seconds="A search's new total of time, with what it has spent.",
    env="The run's environment, if it has moved.",
    teacher="The run's teacher, if it has moved.",
)
def resume(output: Output, **given: Any) -> None:
    """Continue a run from its last checkpoint."""
    _train(output, distill.resume, given)


@command("runs metric x out overwrite", out=("FILE", "Write a .png, .svg or .csv."))
def curves(output: Output, out: Path | None = None, overwrite: bool = False, **given: Any) -> None:
    """Draw return and KL, also of a run in progress."""
    from distill.reports import curve_files, terminal_plot
    from distill.reports.curves import gather
    from distill.runs.folder import Run
    from distill.runs.places import latest_run

    if not (runs := list(map(Run.at, given.get("runs", ())))):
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


@command(
    f"policy! video overwrite render robust teacher+ env+ {_PLAY} threads",
    episodes="Episodes to play (default: 50).",
    seed=_SEED,
    robust=_CHECKS,
    teacher="For --robust, where the run holds no copy.",
)
def evaluate(output: Output, **given: Any) -> None:
    """Play a policy and report its returns."""
    from distill.commands.evaluate import CASE_KEYS, SCORE_KEYS

    result = asdict(distill.evaluate(**given))
    absent = [key for keys in (SCORE_KEYS, CASE_KEYS) if result[keys[0]] is None for key in keys]
    result = {key: value for key, value in result.items() if key not in absent}
    if "video" in given:
        output.note(f"Wrote {given['video']}")
    output.result(result, tables.evaluation_table(result))


@command("policy! env normalizer assume", policy="A policy in any form, or a robot's task file.")
def inspect(output: Output, **given: Any) -> None:
    """Show a policy's layers and statistics, or a task file's observation and joints."""
    from distill.commands.inspect import inspect

    facts = inspect(**given)
    output.result(facts, tables.task_tables(facts) if "joints" in facts else facts_table(facts))


@command(
    f"policy! out! env overwrite {_PLAY} threads",
    out=("FILE", "A data set (.npz), or observations alone (.dat)."),
    episodes="Episodes to record (default: 50).",
    seed=_SEED,
)
def record(output: Output, **given: Any) -> None:
    """Save a policy's episodes, to learn from later."""
    from distill.commands.record import record

    output.result(facts := record(**given), tables.recording_line(facts))


@command(
    "policy! out! count draw seed overwrite env normalizer assume set threads",
    out=("FILE.csv", "A row for each sample."),
)
def generate(output: Output, **given: Any) -> None:
    """Sample molecules or graphs from a policy."""
    from distill.commands.generate import generate

    output.result(facts := generate(**given), tables.samples_table(facts))


@command(
    "policy! out! env+ teacher+ name input_names output_names int8 integer target robust episodes "
    "min_score overwrite normalizer assume set threads",
    robust=_CHECKS,
    min_score=("S", "Write nothing below this score (default: the run's keep, or 0.95)."),
    out=("FILE", "A .onnx file, or a C header (.h)."),
    teacher="To score against, where the run holds no copy.",
)
def export(output: Output, **given: Any) -> None:
    """Write ONNX or a C header, and prove it in closed loop."""
    try:
        result = distill.export_policy(**given)
    except GateMissed as missed:
        result, output.missed = missed.figures, str(missed)
    output.result(result, tables.export_table(result))


@command(
    "run! out min_score robust episodes env+ teacher+ overwrite assume set threads",
    robust="Judge it by its worst disturbance.",
    out=("FILE.html", "Default: RUN/report.html."),
    teacher="The run's teacher, if it was a function.",
)
def report(output: Output, **given: Any) -> None:
    """Write one HTML page on a student, for a design review."""
    output.result(findings := distill.report(**given), tables.report_lines(findings))
    if "min_score" in given and not findings["passed"]:
        output.missed = f"--min-score {given['min_score']} was missed."


def _train(output: Output, train: Callable[..., Any], given: dict[str, Any]) -> None:
    with progress(output) as callback:
        run = train(callback=callback, **given)
    summary = run.summary | {"run": str(run.path)}
    output.result(summary, tables.summary_table(summary, min(output.console.width, 100)))
    if summary.get("passed") is False:
        output.missed = _why_the_search_failed(summary)


def _why_the_search_failed(summary: dict[str, Any]) -> str:
    from distill.reports.search import search_on

    if summary.get("shortfall"):
        return (
            f"No student was confirmed: {summary['shortfall']}. The best is saved. "
            f"Search on with {search_on(summary)}."
        )
    fitting, looser = "", "a lower --keep"
    if summary.get("budgets"):
        fitting, looser = " that fits the core", f"{looser}, or more --flash or --instructions"
    return (
        f"No student{fitting} was confirmed to keep {summary['keep']}; the best is saved. "
        f"Search on with {search_on(summary)}, or anew with {looser}."
    )

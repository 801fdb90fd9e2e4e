"""Commands that prepare a student for use. Each imports its job late, to keep --help fast."""

from pathlib import Path
from typing import Annotated

from typer import Option

from distill.cli import options
from distill.cli.output import command
from distill.reports import tables

Episodes = Annotated[str | None, options.option("N", "Episodes to judge it on.")]


def export(
    policy: options.PolicyName,
    out: Annotated[Path, options.option("FILE", "A .onnx file, or a C header (.h).")],
    env: options.Env = None,
    teacher: Annotated[
        str | None, options.option("POLICY", "To score against, where the run holds no copy.")
    ] = None,
    name: Annotated[
        str | None,
        options.option("NAME", "The prefix of the C names (default: the file's).", "--name"),
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Quantise weights and activations.")] = False,
    episodes: Episodes = None,
    normalizer: options.Normalizer = None,
    assume: options.Assume = None,
    pairs: options.Set = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Write ONNX or a C header, and prove it in closed loop."""
    with command(as_json, quiet) as output:
        from distill.jobs.export.job import export_policy

        settings = options.assignments(pairs)
        result = export_policy(
            policy,
            out,
            env,
            teacher=teacher,
            name=name,
            int8=int8,
            episodes=episodes,
            normalizer=normalizer,
            assume=options.assumptions(assume),
            settings=settings,
        )
        output.result(result, tables.export_table(result))


def report(
    run: options.RunFolder,
    out: Annotated[Path | None, options.option("FILE.html", "Default: RUN/report.html.")] = None,
    min_score: Annotated[float | None, options.option("X", "Exit 1 if the score is lower.")] = None,
    episodes: Episodes = None,
    env: options.Env = None,
    teacher: Annotated[str | None, options.option("POLICY", "Needed if it was a function.")] = None,
    assume: options.Assume = None,
    pairs: options.Set = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Write one HTML page on a student, for a design review."""
    with command(as_json, quiet) as output:
        from distill.jobs.report.job import report

        findings = report(
            run,
            out,
            min_score=min_score,
            episodes=episodes,
            env=env,
            teacher=teacher,
            assume=options.assumptions(assume),
            settings=options.assignments(pairs),
        )
        output.result(findings, tables.report_lines(findings))
        if min_score is not None and not findings["passed"]:
            output.missed = f"--min-score {min_score} was missed."

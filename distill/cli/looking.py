"""Commands that look at runs and policies. Each imports its job late, to keep --help fast."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from rich.text import Text
from typer import Argument, Option

from distill.cli import options
from distill.cli.output import command
from distill.reports import tables


def curves(
    runs: Annotated[
        list[Path] | None, Argument(metavar="[RUN]...", help="Default: the latest run.")
    ] = None,
    metric: Annotated[
        list[str] | None,
        options.option("NAME", "A column of metrics.csv, or a pattern; repeatable."),
    ] = None,
    x: Annotated[str, Option("--x", metavar="steps|seconds", help="Horizontal axis.")] = "steps",
    out: Annotated[Path | None, options.option("FILE", "Write a .png, .svg or .csv.")] = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Draw return and KL, also of a run in progress."""
    with command(as_json, quiet) as output:
        from distill.reports import curve_files, terminal_plot
        from distill.reports.curves import gather
        from distill.runs.folder import Run
        from distill.runs.places import latest_run

        found = [Run.at(path) for path in runs] if runs else [latest_run()]
        if not runs and not quiet:
            output.say(f"The latest run is {found[0].path}")
        gathered = gather(found, metric or (), x)
        if out is None:
            console = output.console
            drawing = terminal_plot.draw(
                gathered, min(console.width, 110), bool(console.color_system)
            )
            shown = Text.from_ansi(drawing)
        else:
            curve_files.save(gathered, out)
            shown = Text(f"Wrote {out}")
        output.result(gathered.describe() | {"out": out and str(out)}, shown)


def evaluate(
    policy: options.PolicyName,
    env: options.Env = None,
    episodes: Annotated[str | None, options.option("N", "Episodes to play (default: 50).")] = None,
    seed: Annotated[str | None, options.option("S", "Episode i starts from seed S + i.")] = None,
    stochastic: options.Stochastic = False,
    video: Annotated[
        Path | None, options.option("FILE", "Film the first episode: .mp4, .webm or .gif.")
    ] = None,
    render: Annotated[bool, Option("--render", help="Show the first episode in a window.")] = False,
    normalizer: options.Normalizer = None,
    assume: options.Assume = None,
    pairs: options.Set = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Play a policy and report its returns."""
    with command(as_json, quiet) as output:
        from distill.jobs.evaluate import evaluate

        settings = options.assignments(pairs)
        result = asdict(
            evaluate(
                policy,
                env,
                episodes=episodes,
                seed=seed,
                stochastic=stochastic,
                normalizer=normalizer,
                assume=options.assumptions(assume),
                video=video,
                render=render,
                settings=settings,
            )
        )
        if video is not None and not quiet:
            output.say(f"Wrote {video}")
        output.result(result, tables.evaluation_table(result))


def inspect(
    policy: options.PolicyName,
    env: options.Env = None,
    normalizer: options.Normalizer = None,
    assume: options.Assume = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Show a policy's layers, statistics and environment."""
    with command(as_json, quiet) as output:
        from distill.jobs.inspect import inspect

        facts = inspect(policy, env, normalizer, options.assumptions(assume))
        output.result(facts, tables.facts_table(facts))


def record(
    policy: options.PolicyName,
    out: Annotated[
        Path, options.option("FILE", "A data set (.npz), or observations alone (.dat).")
    ],
    env: options.Env = None,
    episodes: Annotated[
        str | None, options.option("N", "Episodes to record (default: 50).")
    ] = None,
    seed: Annotated[str | None, options.option("S", "Episode i starts from seed S + i.")] = None,
    stochastic: options.Stochastic = False,
    normalizer: options.Normalizer = None,
    assume: options.Assume = None,
    pairs: options.Set = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Save a policy's episodes, to learn from later."""
    with command(as_json, quiet) as output:
        from distill.jobs.record import record

        settings = options.assignments(pairs)
        facts = record(
            policy,
            out,
            env,
            episodes=episodes,
            seed=seed,
            stochastic=stochastic,
            normalizer=normalizer,
            assume=options.assumptions(assume),
            settings=settings,
        )
        output.result(facts, tables.recording_line(facts))


def generate(
    policy: options.PolicyName,
    out: Annotated[Path, options.option("FILE.csv", "A row for each sample.")],
    count: Annotated[str, options.option("N", "Samples to draw (default: 100).")] = "100",
    draw: Annotated[Path | None, options.option("FILE.png", "Draw the best as a grid.")] = None,
    seed: options.Seed = None,
    env: options.Env = None,
    normalizer: options.Normalizer = None,
    assume: options.Assume = None,
    pairs: options.Set = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Sample molecules or graphs from a policy."""
    with command(as_json, quiet) as output:
        from distill.jobs.generate import generate
        from distill.jobs.load import load_policy

        loaded = load_policy(policy, normalizer=normalizer, assume=options.assumptions(assume))
        settings = options.assignments(pairs)
        facts = generate(loaded, out, count=count, seed=seed, draw=draw, env=env, settings=settings)
        output.result(facts, tables.samples_table(facts))

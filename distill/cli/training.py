"""Commands that train."""

from importlib import import_module
from typing import Annotated, Any

from distill.cli import options
from distill.cli.output import command
from distill.cli.progress import progress
from distill.reports.tables import summary_table


def train_teacher(
    env: options.Env = None,
    steps: options.Steps = None,
    hidden: options.Hidden = None,
    seed: options.Seed = None,
    out: options.OutFolder = None,
    config: options.Config = None,
    pairs: options.Set = None,
    threads: options.Threads = None,
    device: options.Device = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Train a teacher with PPO."""
    flags = {"steps": steps, "hidden": hidden, "seed": seed, "threads": threads, "device": device}
    _train("train_teacher", as_json, quiet, pairs, env=env, out=out, config=config, **flags)


def student(
    teacher: Annotated[
        str | None,
        options.option("POLICY", f"{options.POLICY_FORMS} Default: your newest, or a pretrained."),
    ] = None,
    env: options.Env = None,
    normalizer: options.Normalizer = None,
    kl: Annotated[
        str | None, options.option("ts|st", "ts is KL(teacher ‖ student), st the reverse.")
    ] = None,
    steps: options.Steps = None,
    hidden: options.Hidden = None,
    seed: options.Seed = None,
    out: options.OutFolder = None,
    config: options.Config = None,
    pairs: options.Set = None,
    threads: options.Threads = None,
    device: options.Device = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Distil a student from a teacher."""
    flags = {"steps": steps, "hidden": hidden, "seed": seed, "threads": threads, "device": device}
    own = {
        "teacher": teacher,
        "env": env,
        "kl": kl,
        "normalizer": normalizer,
        "out": out,
        "config": config,
    }
    _train("train_student", as_json, quiet, pairs, **own, **flags)


def resume(
    run: options.RunFolder,
    steps: Annotated[str | None, options.option("N", "A new total of steps.")] = None,
    threads: options.Threads = None,
    device: options.Device = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Continue a run from its last checkpoint."""
    _train("resume", as_json, quiet, None, run=run, steps=steps, threads=threads, device=device)


def _train(job: str, as_json: bool, quiet: bool, pairs: list[str] | None, **arguments: Any) -> None:
    with command(as_json, quiet) as output:
        if pairs:
            arguments["settings"] = options.assignments(pairs)
        train = getattr(import_module("distill"), job)  # torch loads here, and not for --help
        with progress(output) as callback:
            run = train(callback=callback, **arguments)
        summary = run.summary | {"run": str(run.path)}
        output.result(summary, summary_table(summary))

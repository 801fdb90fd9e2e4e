"""Commands that train."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from distill.cli import options
from distill.cli.output import command
from distill.cli.progress import progress
from distill.launch import Launch
from distill.reports.tables import summary_table


def train_teacher(
    env: options.Env = None,
    algo: Annotated[
        str | None, options.option("NAME", "ppo (the default), a2c, trpl, ppoc or gcpn.")
    ] = None,
    demos: Annotated[
        Path | None, options.option("FILE", "Reference motion, molecules or graphs.")
    ] = None,
    assume: options.Assume = None,
    steps: options.Steps = None,
    hidden: options.Hidden = None,
    memory: options.Memory = None,
    seed: options.Seed = None,
    out: options.OutFolder = None,
    config: options.Config = None,
    pairs: options.Set = None,
    threads: options.Threads = None,
    device: options.Device = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Train a teacher with PPO, or a relative of it."""
    _train("train_teacher", **locals())


def student(
    teacher: options.Teacher = None,
    env: options.Env = None,
    normalizer: options.Normalizer = None,
    assume: options.Assume = None,
    kl: Annotated[
        str | None, options.option("ts|st", "ts is KL(teacher ‖ student), st the reverse.")
    ] = None,
    observe: options.Observe = None,
    dataset: Annotated[
        Path | None, options.option("FILE", "Learn from a .npz or CSV instead.")
    ] = None,
    finetune: Annotated[str | None, options.option("STEPS", "Then continue with PPO.")] = None,
    steps: options.Steps = None,
    hidden: options.Hidden = None,
    memory: options.Memory = None,
    seed: options.Seed = None,
    out: options.OutFolder = None,
    config: options.Config = None,
    pairs: options.Set = None,
    threads: options.Threads = None,
    device: options.Device = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Distil a student from a teacher."""
    _train("train_student", **locals())


def shrink(
    teacher: options.Teacher = None,
    env: options.Env = None,
    normalizer: options.Normalizer = None,
    assume: options.Assume = None,
    keep: Annotated[float | None, options.option("SCORE", "The score to keep (0.95).")] = None,
    seconds: Annotated[float | None, options.option("S", "The time budget (270).")] = None,
    observe: options.Observe = None,
    finetune: Annotated[str | None, options.option("STEPS", "Of PPO, for a near miss.")] = None,
    steps: Annotated[str | None, options.option("N", "Steps per candidate, at first.")] = None,
    hidden: Annotated[str | None, options.option("32,32", "The first size to try.")] = None,
    memory: options.Memory = None,
    seed: options.Seed = None,
    out: options.OutFolder = None,
    config: options.Config = None,
    pairs: options.Set = None,
    threads: options.Threads = None,
    device: options.Device = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Search for the smallest student that keeps a score."""
    _train("shrink", **locals())


def resume(
    run: options.RunFolder,
    steps: Annotated[str | None, options.option("N", "A new total of steps.")] = None,
    seconds: Annotated[float | None, options.option("S", "A new budget of time.")] = None,
    from_step: Annotated[
        str | None, options.option("STEP", "Branch from a kept checkpoint.", "--from")
    ] = None,
    env: Annotated[
        str | None, options.option("ENV", "The run's environment, if it has moved.", "--env")
    ] = None,
    teacher: Annotated[str | None, options.option("POLICY", "Its teacher, if moved.")] = None,
    assume: options.Assume = None,
    out: options.OutFolder = None,
    pairs: options.Set = None,
    threads: options.Threads = None,
    device: options.Device = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Continue a run from its last checkpoint."""
    _train("resume", **locals())


def _train(
    job: str, as_json: bool, quiet: bool, pairs: list[str] | None = None, **arguments: Any
) -> None:
    """Flags are named as the job's arguments are."""
    with command(as_json=False, quiet=True):
        launch = Launch.detect()
    if launch and launch.rank:  # rank 0 reads the arguments, and does the talking
        with command(as_json=False, quiet=True, is_follower=True):
            import_module("distill.jobs.ranks").follow(launch)
        return
    with command(as_json, quiet) as output:
        if pairs:
            arguments["settings"] = options.assignments(pairs)
        if "assume" in arguments:
            arguments["assume"] = options.assumptions(arguments["assume"])
        train = getattr(import_module("distill"), job)  # torch loads here, and not for --help
        with progress(output) as callback:
            run = train(callback=callback, **arguments)
        summary = run.summary | {"run": str(run.path)}
        output.result(summary, summary_table(summary, min(output.console.width, 100)))
        if summary.get("passed") is False:
            output.missed = (
                f"No student was confirmed to keep {summary['keep']}; the best is saved. Search on "
                f"with `distill resume {run.path} --seconds …`, or lower --keep."
            )

"""Continue a run."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from distill.commands.segments import SEGMENTS
from distill.errors import InputError
from distill.importers.load import absolute_name
from distill.jobs.dataset import DatasetJob, read_if_recording
from distill.jobs.online import OnlineJob
from distill.jobs.teacher import TeacherJob
from distill.problem.arguments import Environments, Teachers
from distill.problem.for_resuming import Reopened, refuse_if_gone, reopen
from distill.runs.changes import last_saved, refuse_changes
from distill.runs.folder import METRICS, SUMMARY, Run, StrPath
from distill.runs.metrics import read_metrics
from distill.runs.places import STUDENTS, TEACHERS, new_folder, unused_folder
from distill.runs.sweep import Sweep
from distill.runs.writer import RunWriter
from distill.search.job import ShrinkJob
from distill.settings.flags import Command, flag_settings
from distill.settings.ineffective import refuse_ineffective
from distill.settings.resolve import OPEN_TABLES, chosen_settings, flatten
from distill.settings.schema import (
    NO_BUDGET,
    Settings,
    ShrinkSettings,
    StudentSettings,
    Table,
    TeacherSettings,
)
from distill.settings.values import parse_count
from distill.sweeps.training import resume_sweep
from distill.training.distributed.ranks import on_every_rank
from distill.training.job import Job
from distill.training.loop import Callback
from distill.training.progress import planned_steps, whole_iterations
from distill.training.trainer import Trainer

log = logging.getLogger(__name__)

_FILES = ("student.teacher", "student.normalizer", "dataset.file", "demos")


@on_every_rank
def resume(
    run: StrPath,
    *,
    steps: int | str | None = None,
    seconds: float | None = None,
    from_step: int | str | None = None,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    threads: int | str | None = None,
    device: str | None = None,
    workers: int | str | None = None,
    env: Environments = None,
    teacher: Teachers = None,
    network: str | Callable[[int, int], Any] | None = None,
    assume: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
) -> Run | Sweep:
    """Continue a run, or all in a folder. `steps` and `seconds` are new totals.

    With `from_step`, a new run in `out` branches from that kept checkpoint instead.
    `env` and `teacher` are the run's own, where they have moved or were Python objects. For
    several teachers, give one for each; a single `env` stands for all that it can be.
    """
    flags = flag_settings(Command.RESUME, locals())
    if from_step is None and out is not None:
        raise InputError("--out names the folder of a branch. Add --from STEP, or leave it out.")

    def job_of(folder: Run) -> Job:
        if folder.settings.env == SEGMENTS:
            raise InputError(
                f"{folder.path} is fed from Python. Use distill.SegmentTrainer.resume."
            )
        asked, changes = _asked_settings(folder, settings, flags, seconds)
        reopened = reopen(folder, last_saved(folder), asked, env, teacher, from_step is not None)
        refuse_ineffective(reopened.settings, changes, settings)
        return _job(reopened)

    sweep = Sweep.at(run)
    if sweep is not None:
        if from_step is not None:
            raise InputError(f"--from branches one run. Name one of those in {sweep.path}.")
        asks_more = bool(settings) or steps is not None or seconds is not None
        runs = [each for each in sweep if asks_more or not each.has(SUMMARY)]
        return resume_sweep(sweep, {each: job_of(each) for each in runs}, callback)
    folder = Run.at(run)
    job = job_of(folder)
    if from_step is not None:
        folder = _branch(folder, job.settings, parse_count(str(from_step), "--from"), out)
    return Trainer(job, callback).resume(folder)


def _asked_settings(
    run: Run, settings: Mapping[str, Any] | None, flags: Table, seconds: float | None
) -> tuple[Table, Table]:
    """All the settings to go on with, and those of them that the user has just given."""
    before = run.settings
    is_search = isinstance(before, ShrinkSettings)
    flags = flags | {"shrink.seconds" if is_search else "stop.seconds": seconds}
    asked = flatten(before)
    if "algo" not in (settings or {}):
        refuse_if_gone("method", asked.get("algo", ""), "--set algo=FILE.py:Class")
    changes = chosen_settings(type(before), None, settings, flags, base=asked)
    changes |= {key: absolute_name(changes[key]) for key in _FILES if key in changes}
    changes |= {key: asked[key] | changes[key] for key in OPEN_TABLES if key in changes}
    asked |= changes
    if (
        is_search
        and seconds
        and run.has(SUMMARY)
        and run.summary["ended_by"] in ("sizes", "budget")
    ):
        # It ended by itself, so more time alone would change nothing.
        asked |= {
            "shrink.efforts": asked["shrink.efforts"] + 2,
            "shrink.budget": NO_BUDGET,
        } | changes
    if "steps" in changes and type(before) is StudentSettings and before.finetune.steps:
        asked |= _longer_finetuning(before, asked["steps"])
    return asked, changes


def _job(reopened: Reopened) -> Job:
    settings, source, problem = reopened.settings, reopened.source, reopened.problem
    if isinstance(settings, TeacherSettings):
        assert source is not None
        return TeacherJob(settings, source, reopened.actions)
    assert isinstance(settings, StudentSettings)
    if settings.dataset.file:
        recording = read_if_recording(Path(settings.dataset.file))
        return DatasetJob(settings, source, problem, recording, reopened.actions)
    assert problem is not None
    if isinstance(settings, ShrinkSettings):
        return ShrinkJob(settings, problem)
    return OnlineJob(settings, problem)


def _branch(parent: Run, settings: Settings, step: int, out: StrPath | None) -> Run:
    """A `step` names the checkpoint at the end of the iteration that passed it."""
    kept, folder = parent.kept_steps(), unused_folder(out)
    every = parent.settings.log.keep_every
    reach = every if every and step % every == 0 else 1
    near = [each for each in kept if step <= each < step + reach]
    if not near:
        listed = ", ".join(map(str, kept[-20:]))
        raise InputError(
            f"{parent.path} kept no checkpoint at step {step:,}. "
            + (f"It has: {listed}." if kept else "To keep some, train with --set log.keep_every=N.")
        )
    checkpoint = parent.load_checkpoint(parent.kept_path(near[0]))
    refuse_changes(checkpoint["settings"], settings, is_branch=True)
    if near[0] > planned_steps(settings):
        raise InputError(f"--steps is the total, which must not lie before --from {near[0]}.")
    read_metrics(parent.path / METRICS)  # a damaged file is refused before a folder is made
    place = TEACHERS if isinstance(settings, TeacherSettings) else STUDENTS
    branch = Run(new_folder(folder, place, f"{settings.env}-from-{near[0]}"))
    RunWriter(branch, settings).branch_from(parent, checkpoint)
    log.info("Branching at step %s into %s.", f"{near[0]:,}", branch.path)
    return branch


def _longer_finetuning(settings: StudentSettings, total: int) -> Table:
    """A new total changes the last stage."""
    distilling = whole_iterations(settings.steps, settings)
    if total <= distilling:
        raise InputError(
            f"the run distils for {distilling:,} steps and then fine-tunes. --steps is the new "
            "total of both: give more."
        )
    return {"steps": settings.steps, "finetune.steps": total - distilling}

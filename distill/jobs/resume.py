"""Continue a run."""

import logging
from collections.abc import Mapping
from typing import Any

from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError
from distill.jobs.choose_teacher import kept_teacher, teacher_of
from distill.jobs.load import PolicyLike
from distill.jobs.ranks import on_every_rank
from distill.jobs.segments import SEGMENTS
from distill.jobs.shrink.job import ShrinkJob
from distill.jobs.student.dataset import DatasetJob
from distill.jobs.student.online import OnlineJob
from distill.jobs.teacher.train import teacher_job
from distill.runs.folder import CONFIG, SUMMARY, Run, StrPath
from distill.runs.places import STUDENTS, TEACHERS, new_folder, unused_folder
from distill.runs.writer import RunWriter, locked
from distill.settings.resolve import choices, flatten, resolve
from distill.settings.schema import (
    Settings,
    ShrinkSettings,
    StudentSettings,
    Table,
    TeacherSettings,
)
from distill.settings.values import parse_count
from distill.storage import load_tree
from distill.training.limits import planned_steps, whole_iterations
from distill.training.loop import Callback

log = logging.getLogger(__name__)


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
    env: EnvLike | None = None,
    teacher: PolicyLike | None = None,
    callback: Callback | None = None,
) -> Run:
    """Continue from the last checkpoint. `steps` and `seconds` are new totals.

    With `from_step`, a new run in `out` branches from that kept checkpoint instead.
    An `env` or `teacher` that was a Python function must be given again.
    """
    folder = Run.at(run)
    flags = {"steps": steps, "threads": threads, "device": device, "workers": workers}
    if folder.settings.env == SEGMENTS:
        raise InputError(f"{folder.path} is fed from Python. Use distill.SegmentTrainer.resume.")
    resolved = _changed(folder, settings, flags, seconds)
    if from_step is not None:
        folder = _branch(folder, resolved, parse_count(str(from_step), "--from"), out)
    elif out is not None:
        raise InputError("--out names the folder of a branch. Add --from STEP, or leave it out.")
    with locked(folder):
        return _continue(folder, resolved, env, teacher, callback)


def _changed(
    run: Run, settings: Mapping[str, Any] | None, flags: Table, seconds: float | None
) -> Settings:
    before = run.settings
    is_search = isinstance(before, ShrinkSettings)
    flags = flags | {"shrink.seconds" if is_search else "stop.seconds": seconds}
    changes = choices(type(before), None, settings, flags)
    chosen_before = flatten(before)
    chosen = chosen_before | changes
    if is_search and seconds is not None and run.has(SUMMARY):
        chosen["shrink.efforts"] += 2  # it may have run out of passes, not time
    if changes.get("finetune.steps") and not chosen_before.get("finetune.steps") and not is_search:
        raise InputError(
            "fine-tuning must be planned from the start. Repeat the run with "
            f"--config {run.path / CONFIG} --finetune STEPS."
        )
    if "steps" in changes and type(before) is StudentSettings and before.finetune.steps:
        chosen |= _longer_finetuning(before, chosen["steps"])
    return resolve(type(before), chosen)


def _branch(parent: Run, settings: Settings, step: int, out: StrPath | None) -> Run:
    """A `step` names the checkpoint at the end of the iteration that passed it."""
    kept, folder = parent.kept_steps(), unused_folder(out)
    every = parent.settings.log.keep_every
    reach = every if every and step % every == 0 else 1
    if not (near := [each for each in kept if step <= each < step + reach]):
        listed = ", ".join(map(str, kept[-20:]))
        raise InputError(
            f"{parent.path} kept no checkpoint at step {step:,}. "
            + (f"It has: {listed}." if kept else "To keep some, train with --set log.keep_every=N.")
        )
    checkpoint = load_tree(parent.kept_path(near[0]), "checkpoint")
    RunWriter(parent, settings).refuse_to_branch(checkpoint)
    if near[0] > planned_steps(settings):
        raise InputError(f"--steps is the total, which must not lie before --from {near[0]}.")
    place = TEACHERS if isinstance(settings, TeacherSettings) else STUDENTS
    branch = Run(new_folder(folder, place, f"{settings.env}-from-{near[0]}"))
    RunWriter(branch, settings).branch_from(parent, checkpoint)
    log.info("Branching at step %s into %s.", f"{near[0]:,}", branch.path)
    return branch


def _continue(
    folder: Run,
    settings: Settings,
    env: EnvLike | None,
    teacher: PolicyLike | None,
    callback: Callback | None,
) -> Run:
    chosen = flatten(settings)
    if isinstance(settings, TeacherSettings):
        source = EnvSource.of(settings.env if env is None else env, chosen)
        return teacher_job(settings, source).resume(folder, callback)
    assert isinstance(settings, StudentSettings)
    if settings.dataset.file:
        job = DatasetJob.of(*kept_teacher(folder, teacher, chosen), env)
        job.settings = settings
        return job.resume(folder, callback)
    policy, source = teacher_of(folder, teacher, env)
    if isinstance(settings, ShrinkSettings):
        return ShrinkJob(settings, source, policy).resume(folder, callback)
    return OnlineJob(settings, source, policy).resume(folder, callback)


def _longer_finetuning(settings: StudentSettings, total: int) -> Table:
    """A new total changes the last stage."""
    distilling = whole_iterations(settings.steps, settings)
    if total <= distilling:
        raise InputError(
            f"the run distils for {distilling:,} steps and then fine-tunes. --steps is the new "
            "total of both: give more."
        )
    return {"steps": settings.steps, "finetune.steps": total - distilling}

"""Continue a run."""

from distill.envs.source import EnvLike, EnvSource
from distill.errors import InputError
from distill.jobs.choose_teacher import kept_teacher, teacher_of
from distill.jobs.load import PolicyLike
from distill.jobs.shrink.job import ShrinkJob
from distill.jobs.student.dataset import DatasetJob
from distill.jobs.student.online import OnlineJob
from distill.jobs.teacher import TeacherJob
from distill.runs.folder import SUMMARY, Run, StrPath
from distill.runs.writer import locked
from distill.settings.resolve import choices, flatten, resolve
from distill.settings.schema import ShrinkSettings, StudentSettings, Table, TeacherSettings
from distill.training.loop import Callback, whole_iterations


def resume(
    run: StrPath,
    *,
    steps: int | str | None = None,
    seconds: float | None = None,
    threads: int | str | None = None,
    device: str | None = None,
    env: EnvLike | None = None,
    teacher: PolicyLike | None = None,
    callback: Callback | None = None,
) -> Run:
    """Continue from the last checkpoint. `steps`, and a search's `seconds`, are new totals.

    An `env` or `teacher` that was a Python function must be given again.
    """
    folder = Run.at(run)
    with locked(folder):
        settings = folder.settings
        flags = {"steps": steps, "threads": threads, "device": device, "shrink.seconds": seconds}
        chosen = flatten(settings) | choices(type(settings), flags=flags)
        if seconds is not None and folder.has(SUMMARY):  # it may have run out of passes, not time
            chosen["shrink.efforts"] += 2
        if steps is not None and type(settings) is StudentSettings and settings.finetune.steps:
            chosen |= _longer_finetuning(settings, chosen["steps"])
        settings = resolve(type(settings), chosen)
        if isinstance(settings, TeacherSettings):
            source = EnvSource.of(settings.env if env is None else env, chosen)
            return TeacherJob(settings, source).resume(folder, callback)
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

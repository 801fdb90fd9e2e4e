"""Continue a run."""

from distill.envs.source import EnvLike, EnvSource
from distill.jobs.choose_teacher import teacher_of
from distill.jobs.load import PolicyLike
from distill.jobs.shrink.job import ShrinkJob
from distill.jobs.student import StudentJob
from distill.jobs.teacher import TeacherJob
from distill.runs.folder import SUMMARY, Run, StrPath
from distill.runs.writer import locked
from distill.settings.resolve import choices, flatten, resolve
from distill.settings.schema import ShrinkSettings, StudentSettings, TeacherSettings
from distill.training.loop import Callback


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
        settings = resolve(type(settings), chosen)
        if isinstance(settings, TeacherSettings):
            source = EnvSource.of(settings.env if env is None else env, chosen)
            return TeacherJob(settings, source).resume(folder, callback)
        assert isinstance(settings, StudentSettings)
        policy, source = teacher_of(folder, teacher, env)
        if isinstance(settings, ShrinkSettings):
            return ShrinkJob(settings, source, policy).resume(folder, callback)
        return StudentJob(settings, source, policy).resume(folder, callback)

"""Continue a run."""

from msgspec.structs import replace

from distill.envs.source import EnvSource
from distill.jobs.job import Job
from distill.jobs.load import EnvLike, load_policy
from distill.jobs.student import StudentJob
from distill.jobs.teacher import TeacherJob
from distill.runs.folder import TEACHER, Run, StrPath
from distill.runs.writer import locked
from distill.settings.resolve import choices
from distill.settings.schema import Settings, StudentSettings, TeacherSettings
from distill.training.loop import Callback


def resume(
    run: StrPath,
    *,
    steps: int | str | None = None,
    threads: int | str | None = None,
    device: str | None = None,
    env: EnvLike | None = None,
    callback: Callback | None = None,
) -> Run:
    """Continue from the last checkpoint. `steps` is a new total.

    A run whose environment was a Python function needs it again as `env`.
    """
    folder = Run.at(run)
    changes = choices(Settings, flags={"steps": steps, "threads": threads, "device": device})
    with locked(folder):
        settings = replace(folder.settings, **changes)
        source = EnvSource.of(settings.env if env is None else env)
        job: Job
        if isinstance(settings, StudentSettings):
            teacher = folder.path / TEACHER if folder.has(TEACHER) else settings.student.teacher
            job = StudentJob(settings, source, load_policy(teacher))
        else:
            assert isinstance(settings, TeacherSettings)
            job = TeacherJob(settings, source)
        return job.resume(folder, callback)

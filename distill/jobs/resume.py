"""Continue a run."""

from msgspec.structs import replace

from distill.envs.source import EnvLike, EnvSource
from distill.jobs.choose_teacher import choose_teacher
from distill.jobs.job import Job
from distill.jobs.load import PolicyLike
from distill.jobs.student import StudentJob
from distill.jobs.teacher import TeacherJob
from distill.runs.folder import TEACHER, Run, StrPath
from distill.runs.writer import locked
from distill.settings.resolve import choices, flatten
from distill.settings.schema import Settings, StudentSettings, TeacherSettings
from distill.training.loop import Callback


def resume(
    run: StrPath,
    *,
    steps: int | str | None = None,
    threads: int | str | None = None,
    device: str | None = None,
    env: EnvLike | None = None,
    teacher: PolicyLike | None = None,
    callback: Callback | None = None,
) -> Run:
    """Continue from the last checkpoint. `steps` is a new total.

    An `env` or `teacher` that was a Python function must be given again.
    """
    folder = Run.at(run)
    changes = choices(Settings, flags={"steps": steps, "threads": threads, "device": device})
    with locked(folder):
        settings = replace(folder.settings, **changes)
        chosen = flatten(settings)
        job: Job
        if isinstance(settings, StudentSettings):
            if teacher is None and folder.has(TEACHER):
                teacher, chosen["student.normalizer"] = folder.path / TEACHER, ""
            policy, source, _ = choose_teacher(teacher, env, chosen)
            job = StudentJob(settings, source, policy)
        else:
            assert isinstance(settings, TeacherSettings)
            job = TeacherJob(settings, EnvSource.of(settings.env if env is None else env, chosen))
        return job.resume(folder, callback)

"""Train a student."""

from collections.abc import Mapping, Sequence
from typing import Any

from distill.jobs.dataset import DatasetJob
from distill.jobs.online import OnlineJob
from distill.jobs.simulator import student_settings
from distill.jobs.student import StudentJob
from distill.problem.arguments import Environments, Teachers
from distill.problem.for_training import problem_for_training
from distill.runs.folder import Run, StrPath
from distill.settings.flags import Command, flag_settings
from distill.settings.ineffective import refuse_ineffective
from distill.settings.resolve import chosen_settings
from distill.settings.schema import StudentSettings
from distill.training.distributed.ranks import on_every_rank
from distill.training.loop import Callback
from distill.training.trainer import Trainer


@on_every_rank
def train_student(
    teacher: Teachers = None,
    env: Environments = None,
    *,
    kl: str | None = None,
    dataset: StrPath | None = None,
    observe: str | Sequence[int | str] | None = None,
    without: str | Sequence[int | str] | None = None,
    finetune: int | str | None = None,
    robust: bool | None = None,
    normalizer: StrPath | None = None,
    assume: Mapping[str, Any] | None = None,
    steps: int | str | None = None,
    hidden: Sequence[int] | str | None = None,
    memory: str | None = None,
    seed: int | str | None = None,
    threads: int | str | None = None,
    device: str | None = None,
    workers: int | str | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
) -> Run:
    """Distil `teacher`; without one, the newest in ./teachers, or else a pretrained one.

    Several teachers, as a list or a pattern such as "teachers/drone-*", each teach in their own
    environment. `env` is then one for all, or a list with one for each.

    With a `dataset` it learns from that alone, and a teacher only gives the score its scale. With
    `robust` it trains under pushes, delays and noise, and its score is that of the worst of them.
    For a robot's task file that is the default, and covers stairs, slopes and standing still too.
    """
    flags = flag_settings(Command.STUDENT, locals())
    chosen = chosen_settings(StudentSettings, config, settings, flags)
    job: StudentJob
    if chosen.get("dataset.file"):
        job = DatasetJob.of(chosen, teacher, env)
    else:
        problem = problem_for_training(teacher, env, chosen)
        job = OnlineJob(*student_settings(StudentSettings, problem, chosen))
    refuse_ineffective(job.settings, chosen, settings)
    return Trainer(job, callback).start(out)

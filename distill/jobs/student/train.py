"""Train a student."""

from collections.abc import Mapping, Sequence
from typing import Any

from distill.envs.source import EnvLike
from distill.importers.choose_teacher import choose_teacher
from distill.importers.load import PolicyLike
from distill.jobs.student.base import StudentJob
from distill.jobs.student.dataset import DatasetJob
from distill.jobs.student.online import OnlineJob
from distill.runs.folder import Run, StrPath
from distill.settings.flags import training_flags
from distill.settings.ineffective import refuse_ineffective
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import StudentSettings
from distill.training.distributed.ranks import on_every_rank
from distill.training.loop import Callback
from distill.training.trainer import Trainer


@on_every_rank
def train_student(
    teacher: PolicyLike | None = None,
    env: EnvLike | None = None,
    *,
    kl: str | None = None,
    dataset: StrPath | None = None,
    observe: str | Sequence[int | str] | None = None,
    finetune: int | str | None = None,
    robust: bool = False,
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

    With a `dataset` it learns from that alone, and a teacher only gives the score its scale. With
    `robust` it trains under pushes, delays and noise, and its score is that of the worst of them.
    """
    chosen = chosen_settings(StudentSettings, config, settings, training_flags(locals()))
    job: StudentJob
    if chosen.get("dataset.file"):
        job = DatasetJob.of(chosen, teacher, env)
    else:
        policy, source, chosen = choose_teacher(teacher, env, chosen)
        job = OnlineJob(resolve(StudentSettings, chosen), source, policy)
    refuse_ineffective(job.settings, chosen, settings)
    return Trainer(job, callback).start(out)

"""Train a student."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from distill.evaluation.episode_count import with_episode_count
from distill.jobs.dataset import DatasetJob
from distill.jobs.online import OnlineJob
from distill.jobs.simulator import student_settings
from distill.jobs.student import StudentJob
from distill.problem.arguments import Environments, Teachers
from distill.problem.for_training import problem_for_training
from distill.problem.problem import Problem
from distill.runs.folder import Run, StrPath
from distill.runs.sweep import Sweep
from distill.settings.flags import Command, flag_settings
from distill.settings.ineffective import refuse_ineffective
from distill.settings.resolve import chosen_settings
from distill.settings.schema import EvalSettings, StudentSettings, Table
from distill.sweeps.grid import Grid
from distill.sweeps.training import train
from distill.training.distributed.ranks import on_every_rank
from distill.training.loop import Callback

_OF_THE_STUDENT = ("seed", "steps", "student", "policy", "sensors", "optim", "finetune", "ppo")


@on_every_rank
def train_student(
    teacher: Teachers = None,
    env: Environments = None,
    *,
    kl: str | Iterable[str] | None = None,
    dataset: StrPath | None = None,
    observe: str | Sequence[int | str] | None = None,
    without: str | Sequence[int | str] | None = None,
    finetune: int | str | None = None,
    robust: bool | None = None,
    normalizer: StrPath | None = None,
    assume: Mapping[str, Any] | None = None,
    steps: int | str | None = None,
    hidden: Sequence[int] | str | Sequence[Sequence[int] | str] | None = None,
    network: str | Callable[[int, int], Any] | None = None,
    memory: str | None = None,
    seed: int | str | Iterable[int] | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    threads: int | str | None = None,
    device: str | None = None,
    workers: int | str | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
) -> Run | Sweep:
    """Distil `teacher`; without one, the newest in ./teachers, or else a pretrained one.

    Several teachers, as a list or a pattern such as "teachers/drone-*", each teach in their own
    environment. `env` is then one for all, or a list with one for each.

    With a `dataset` it learns from that alone, and a teacher only gives the score its scale. With
    `robust` it trains under pushes, delays and noise, and its score is that of the worst of them.
    For a robot's task file that is the default, and covers stairs, slopes and standing still too.

    With several values of `kl`, `hidden` or `seed`, or with `sweep`, which maps settings' keys to
    lists, it trains a run for each combination, and returns a `Sweep`.

    `network(inputs, outputs)` gives a torch module of your own. The setting "student.loss" may be
    a function too: from the student's and the teacher's distributions to each sample's loss.
    """
    flags = flag_settings(Command.STUDENT, locals())
    problems: dict[str, Problem] = {}
    scoring: dict[tuple[str, int, bool], EvalSettings] = {}

    def job_with(changes: Table) -> StudentJob:
        chosen = chosen_settings(StudentSettings, config, settings, flags | changes)
        job: StudentJob
        if chosen.get("dataset.file"):
            job = DatasetJob.of(chosen, teacher, env)
        else:
            key = repr([each for each in changes.items() if _changes_the_problem(each[0])])
            if key not in problems:
                problems[key] = problem_for_training(teacher, env, chosen)
            resolved, problem = student_settings(StudentSettings, problems[key], chosen)
            # A robot's conditions get more episodes only where their scores are in doubt.
            is_adaptive = resolved.robust.enabled and problem.cases[0].source.task_file
            if "eval.episodes" not in chosen and not is_adaptive:
                alike = (
                    key,
                    resolved.steps,
                    resolved.robust.enabled,
                )  # the runs of a sweep often are
                if alike not in scoring:
                    scoring[alike] = with_episode_count(
                        resolved, problem.cases, resolved.steps
                    ).eval
                resolved = replace(resolved, eval=scoring[alike])
            job = OnlineJob(resolved, problem)
        refuse_ineffective(job.settings, chosen, {**(settings or {}), **changes})
        return job

    objects = {"env": env, "student.teacher": teacher}
    return train(job_with, Grid.of(flags, sweep, settings, objects), out, callback)


def _changes_the_problem(key: str) -> bool:
    if key in ("student.teacher", "student.normalizer", "student.case_input"):
        return True
    return key.partition(".")[0] not in _OF_THE_STUDENT

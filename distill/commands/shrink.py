"""Find the smallest student that keeps a score."""

from collections.abc import Mapping, Sequence
from typing import Any

from distill.evaluation.episode_count import with_episode_count
from distill.jobs.simulator import student_settings
from distill.problem.arguments import Environments, Teachers
from distill.problem.for_training import problem_for_training
from distill.runs.folder import Run, StrPath
from distill.search.job import ShrinkJob
from distill.settings.flags import Command, flag_settings
from distill.settings.ineffective import refuse_ineffective
from distill.settings.resolve import chosen_settings
from distill.settings.schema import ShrinkSettings
from distill.training.distributed.ranks import on_every_rank
from distill.training.loop import Callback
from distill.training.trainer import Trainer


@on_every_rank
def shrink(
    teacher: Teachers = None,
    env: Environments = None,
    *,
    keep: float | None = None,
    min_success: float | None = None,
    seconds: float | None = None,
    observe: str | Sequence[int | str] | None = None,
    without: str | Sequence[int | str] | None = None,
    finetune: int | str | None = None,
    robust: bool | None = None,
    integer: bool = False,
    target: str | None = None,
    flash: int | str | None = None,
    instructions: int | str | None = None,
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
    """Find the smallest student that keeps a score. `summary["passed"]` says if one was found.

    `steps` is how long a candidate is distilled, and `hidden` is the first size to try. Sizes that
    distillation cannot reach get `finetune` steps of PPO in each round; with 0 no reward is used.
    The winner sees at most what `observe` and `without` leave it. It follows from the settings
    alone, unless `seconds` stops the search early.
    With `robust`, which is the default for a task file, it must keep the score under each of
    several disturbances too. With a `target`, it is the cheapest on that core, within any budgets
    of `flash` and `instructions`. `integer` confirms its integer form.
    With several teachers, as in `train_student`, it must keep the score of each.
    """
    flags = flag_settings(Command.SHRINK, locals())
    chosen = chosen_settings(ShrinkSettings, config, settings, flags)
    problem = problem_for_training(teacher, env, chosen)
    resolved, problem = student_settings(ShrinkSettings, problem, chosen)
    refuse_ineffective(resolved, chosen, settings)
    if "eval.episodes" not in chosen:
        resolved = with_episode_count(resolved, problem.cases, resolved.steps, is_gate=True)
    job = ShrinkJob(resolved, problem, "eval.episodes" in chosen)
    return Trainer(job, callback).start(out)

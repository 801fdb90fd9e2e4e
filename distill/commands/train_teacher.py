"""Train a teacher."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from distill.envs.source import EnvLike, EnvSource
from distill.importers.load import absolute_name
from distill.jobs.simulator import teacher_settings
from distill.jobs.teacher import TeacherJob
from distill.runs.folder import Run, StrPath
from distill.runs.sweep import Sweep
from distill.settings.flags import Command, flag_settings
from distill.settings.ineffective import refuse_ineffective
from distill.settings.registry import specs_for
from distill.settings.resolve import chosen_settings
from distill.settings.schema import Table, TeacherSettings
from distill.sweeps.grid import Grid
from distill.sweeps.training import train
from distill.training.distributed.ranks import on_every_rank
from distill.training.loop import Callback

_FILES = ("demos", "start.policy", "start.discriminator")


@on_every_rank
def train_teacher(
    env: EnvLike | None = None,
    *,
    algo: str | None = None,
    demos: StrPath | None = None,
    assume: Mapping[str, Any] | None = None,
    steps: int | str | None = None,
    hidden: Sequence[int] | str | Sequence[Sequence[int] | str] | None = None,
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
    """Train a policy from rewards. `settings` maps keys such as "optim.lr" to values.

    With several values of `hidden` or `seed`, or with `sweep`, which maps such keys to lists, it
    trains a run for each combination, and returns a `Sweep`.
    """
    flags = flag_settings(Command.TRAIN_TEACHER, locals())

    def job_with(changes: Table) -> TeacherJob:
        chosen = chosen_settings(TeacherSettings, config, settings, flags | changes)
        named = env
        if named is None:
            named = chosen.get("env") or specs_for(chosen)[0].default_env(chosen)
        source = EnvSource.of(named, chosen)
        files = {key: absolute_name(chosen[key]) for key in _FILES if key in chosen}
        resolved = teacher_settings(source, chosen | files | source.as_settings())
        refuse_ineffective(resolved, chosen, {**(settings or {}), **changes})
        return TeacherJob(resolved, source)

    return train(job_with, Grid.of(flags, sweep, settings, {"env": env}), out, callback)

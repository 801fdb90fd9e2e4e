"""Train a teacher."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec.structs import asdict

from distill.arrays import Array, Tree
from distill.envs.source import EnvLike, EnvSource
from distill.importers.load import absolute_name
from distill.jobs.evaluated import EvaluatedJob
from distill.jobs.simulator import teacher_settings
from distill.jobs.start import start_from
from distill.runs.folder import Run, StrPath
from distill.runs.places import TEACHERS
from distill.settings.flags import training_flags
from distill.settings.ineffective import refuse_ineffective
from distill.settings.registry import specs_for
from distill.settings.resolve import chosen_settings, flatten
from distill.settings.schema import TeacherSettings
from distill.training.distributed.ranks import on_every_rank
from distill.training.loop import Callback, Loop
from distill.training.method import Method, Setup
from distill.training.trainer import Trainer

_FILES = ("demos", "start.policy", "start.discriminator")


@on_every_rank
def train_teacher(
    env: EnvLike | None = None,
    *,
    algo: str | None = None,
    demos: StrPath | None = None,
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
    """Train a policy from rewards. `settings` maps keys such as "optim.lr" to values."""
    chosen = chosen_settings(TeacherSettings, config, settings, training_flags(locals()))
    if env is None:
        env = chosen.get("env") or specs_for(chosen)[0].default_env(chosen)
    source = EnvSource.of(env, chosen)
    files = {key: absolute_name(chosen[key]) for key in _FILES if key in chosen}
    resolved = teacher_settings(source, chosen | files | source.as_settings())
    refuse_ineffective(resolved, chosen, settings)
    return Trainer(TeacherJob(resolved, source), callback).start(out)


class TeacherJob(EvaluatedJob):
    settings: TeacherSettings
    parent = TEACHERS

    def __init__(self, settings: TeacherSettings, source: EnvSource) -> None:
        specs = specs_for(flatten(settings))
        keys = tuple(key for spec in specs for key in spec.info_keys(settings))
        self.settings, self.source, self.spec = settings, replace(source, info_keys=keys), specs[0]
        self.name = source.name + f"-{self.spec.name}" * (settings.algo != TeacherSettings().algo)
        self.data = {spec.name: spec.read(settings, source) for spec in specs}

    def training_source(self) -> EnvSource:
        assert self.source is not None
        return self.source.shaped(asdict(self.settings.shaping))

    def build_method(self, setup: Setup[Any]) -> Method:
        return self.spec.build(replace(setup, data=self.data))

    def initialise(self, training: Loop) -> None:
        start_from(self.settings.start, self.settings.assume, training.method)

    def results(self, returns: Array | None) -> Tree:
        return {"algo": self.settings.algo}

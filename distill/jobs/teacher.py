"""A teacher: a policy that is trained from rewards, by PPO or another method."""

from dataclasses import replace
from typing import Any

from distill.arrays import Tree
from distill.envs.source import EnvSource
from distill.jobs.evaluated import EvaluatedJob
from distill.jobs.robot_teacher import for_training
from distill.jobs.start import start_from
from distill.policies.actions import Actions
from distill.policies.network_policy import NetworkPolicy
from distill.runs.places import TEACHERS
from distill.settings.registry import specs_for
from distill.settings.resolve import flatten
from distill.settings.schema import TeacherSettings
from distill.training.engine import Engine
from distill.training.loop import Loop
from distill.training.method import Method, Setup


class TeacherJob(EvaluatedJob):
    settings: TeacherSettings
    parent = TEACHERS

    def __init__(
        self, settings: TeacherSettings, source: EnvSource, actions: Actions | None = None
    ) -> None:
        """`actions` are those of a run that is resumed."""
        self.actions = actions
        specs = specs_for(flatten(settings))
        keys = tuple(key for spec in specs for key in spec.info_keys(settings))
        self.settings, self.source, self.spec = settings, replace(source, info_keys=keys), specs[0]
        is_default = settings.algo == TeacherSettings().algo
        self.name = source.name if is_default else f"{source.name}-{self.spec.name}"
        self.data = {spec.name: spec.read(settings, source) for spec in specs}

    def training_source(self) -> EnvSource:
        assert self.source is not None
        return for_training(self.source, self.settings)

    def build_method(self, setup: Setup[Any]) -> Method:
        return self.spec.build(replace(setup, data=self.data, actions=self.actions))

    def initialise(self, training: Loop) -> None:
        start_from(self.settings.start, self.settings.assume, training.method)

    def evaluated(self, policy: NetworkPolicy, engine: Engine) -> Tree:
        return super().evaluated(policy, engine) | {"algo": self.settings.algo}

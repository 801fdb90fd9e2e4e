"""A teacher that learns from rewards."""

import numpy as np

from distill.arrays import Array, Tree
from distill.envs.base import Envs
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.jobs.job import Job
from distill.jobs.teacher.start import start_from
from distill.methods.a2c import A2c
from distill.methods.papi import Papi
from distill.methods.ppo import Ppo
from distill.methods.ppoc import Ppoc
from distill.methods.trpl import Trpl
from distill.policies.actions import actions_for
from distill.policies.images import find_image
from distill.policies.network_policy import NetworkPolicy
from distill.policies.options import OptionPolicy
from distill.runs.places import TEACHERS
from distill.settings.schema import Settings, TeacherSettings
from distill.training.engine import Engine
from distill.training.method import Method


class TeacherJob(Job):
    settings: TeacherSettings
    parent = TEACHERS

    def __init__(self, settings: TeacherSettings, source: EnvSource) -> None:
        self.settings, self.source = settings, source
        self.name = source.name + f"-{settings.algo}" * (settings.algo != "ppo")

    def build_method(
        self, envs: Envs | None, engine: Engine, rng: np.random.Generator, settings: Settings
    ) -> Ppo:
        assert envs is not None and isinstance(settings, TeacherSettings)
        return self.build_ppo(envs, engine, rng, settings)

    def build_ppo(
        self, envs: Envs, engine: Engine, rng: np.random.Generator, settings: TeacherSettings
    ) -> Ppo:
        parts = (
            envs.observation_space,
            actions_for(envs.action_space),
            self.source,
            settings.policy,
            rng,
        )
        if settings.algo == "ppoc":
            if find_image(envs.observation_space, None, settings.policy):
                raise InputError(
                    "--algo ppoc has no CNN. Use --algo ppo, or set policy.encoder=none."
                )
            return Ppoc(
                OptionPolicy.untrained(*parts, options=settings.ppoc.options), engine, rng, settings
            )
        projecting = Papi if settings.trpl.projection == "papi" else Trpl
        methods: dict[str, type[Ppo]] = {"ppo": Ppo, "a2c": A2c, "trpl": projecting}
        return methods[settings.algo](NetworkPolicy.untrained(*parts), engine, rng, settings)

    def first_weights(self, method: Method) -> None:
        assert isinstance(method, Ppo)
        start_from(self.settings.start, self.settings.assume, method)

    def results(self, returns: Array | None) -> Tree:
        return {"algo": self.settings.algo}

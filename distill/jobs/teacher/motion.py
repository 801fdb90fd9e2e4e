"""A teacher with a motion prior."""

import logging
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from distill.datasets.motion import read_motion
from distill.envs.base import Envs
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.jobs.teacher.job import TeacherJob
from distill.methods.fingerprint import Fingerprint
from distill.methods.motion import Adversarial, NearestFrame
from distill.methods.ppo import Ppo
from distill.policies.view import parse_view
from distill.settings.schema import TeacherSettings
from distill.training.engine import Engine
from distill.training.episodes import random_player

log = logging.getLogger(__name__)


class MotionJob(TeacherJob):
    source: EnvSource

    def __init__(self, settings: TeacherSettings, source: EnvSource) -> None:
        super().__init__(settings, replace(source, reads_motion=settings.motion.features == "info"))
        self.frames, self.place = read_motion(Path(settings.demos))
        log.info(
            "Reference motion: %s frames of %d features.",
            f"{len(self.frames):,}",
            self.frames.shape[1],
        )

    def build_ppo(
        self, envs: Envs, engine: Engine, rng: np.random.Generator, settings: TeacherSettings
    ) -> Ppo:
        own, frames, columns = self.settings.motion, self.frames, None
        if self.source.reads_motion:
            width = self._motion_width()
        else:
            size = flat_size(envs.observation_space)
            columns = list(
                parse_view(own.features, envs.observation_space, "motion.features") or range(size)
            )
            width = len(columns)
            if frames.shape[1] == size != width:  # whole observations, as `record` writes them
                frames = frames[:, columns]
        if frames.shape[1] != width:
            whose = "motion.features" if own.features else "an observation"
            if columns is None:
                whose = 'info["motion"]'
            raise InputError(
                f"{self.place} has {frames.shape[1]} columns, and {whose} of {envs.name} has "
                f"{width}. Check --env, or say which columns the file holds with --set "
                "motion.features=0:8."
            )
        method = super().build_ppo(envs, engine, rng, settings)
        if own.bonus == "distance":
            method.rewrite_with(NearestFrame(frames, columns, own))
        else:
            if settings.start.discriminator:  # it needs no head start
                own = msgspec.structs.replace(own, first_epochs=0)
            method.rewrite_with(Adversarial(frames, columns, own, engine, rng))
        method.parts["data"] = Fingerprint(self.frames)
        return method

    def _motion_width(self) -> int:
        with make_envs(self.source, 1) as envs:
            observations = envs.reset(range(envs.count))
            motion = envs.step(
                random_player(envs.action_space)(range(envs.count))(observations)
            ).motion
        assert motion is not None
        return int(motion.shape[1])

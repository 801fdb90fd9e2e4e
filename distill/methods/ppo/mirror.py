"""Learning from each sample's left–right mirror image too (Mittal et al. 2024)."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from distill.arrays import Floats
from distill.envs.mujoco.symmetry import NoSymmetry, Symmetry, symmetry_of
from distill.envs.source import EnvSource
from distill.methods.ppo.method import Experience, Ppo
from distill.settings.schema import ObservationSettings, TeacherSettings
from distill.training.update import Update


def symmetry_for(settings: TeacherSettings, source: EnvSource) -> Symmetry:
    """Raises `NoSymmetry` unless the networks' inputs are a symmetric robot's whole observation."""
    policy = settings.policy
    if source.task_file is None or source.wrappers:
        raise NoSymmetry("it needs a task file, with no wrappers")
    if settings.algo != "ppo" or settings.demos or policy.covariance != "diagonal":
        raise NoSymmetry("it needs plain PPO, with a diagonal covariance")
    if policy.history or policy.memory != "none" or settings.observations != ObservationSettings():
        raise NoSymmetry("it needs networks that see the whole observation, and have no memory")
    return symmetry_of(source.task_file)


@dataclass(frozen=True)
class Mirrored:
    """A sampler. An image has its sample's advantage, return and old probability."""

    symmetry: Symmetry

    def __call__(self, ppo: Ppo, experience: Experience, update: Update) -> Update:
        images = {**update.batch, "action": self.symmetry.actions(update.batch["action"])}
        batch = {key: np.concatenate([update.batch[key], images[key]]) for key in images}
        rows = cast(Floats, update.inputs)  # a robot has no image
        inputs = np.concatenate([rows, self.symmetry.observations(rows)])
        order = ppo.rng.permutation(np.append(update.order, update.order + len(update.inputs)))
        return replace(update, inputs=inputs, batch=batch, order=order)

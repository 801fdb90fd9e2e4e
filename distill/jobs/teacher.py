"""Train a teacher."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distill.envs.base import Envs
from distill.envs.source import EnvLike, EnvSource
from distill.jobs.job import Job
from distill.methods.ppo import Ppo
from distill.policies.actions import actions_for
from distill.policies.network_policy import NetworkPolicy
from distill.runs.folder import Run, StrPath
from distill.runs.places import TEACHERS
from distill.settings.resolve import choices, common_flags, resolve
from distill.settings.schema import TeacherSettings
from distill.training.engine import Engine
from distill.training.loop import Callback


def train_teacher(
    env: EnvLike | None = None,
    *,
    steps: int | str | None = None,
    hidden: Sequence[int] | str | None = None,
    memory: str | None = None,
    seed: int | str | None = None,
    threads: int | str | None = None,
    device: str | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
) -> Run:
    """Train a policy with PPO. `settings` maps keys such as "optim.lr" to values, like `--set`."""
    chosen = choices(
        TeacherSettings,
        config,
        settings,
        common_flags(steps, hidden, memory, seed, threads, device),
    )
    source = EnvSource.of(chosen.get("env", TeacherSettings().env) if env is None else env, chosen)
    resolved = resolve(TeacherSettings, chosen | source.as_settings())
    return TeacherJob(resolved, source).start(out, callback)


class TeacherJob(Job):
    settings: TeacherSettings
    parent = TEACHERS

    def __init__(self, settings: TeacherSettings, source: EnvSource) -> None:
        self.settings, self.source, self.name = settings, source, source.name

    def build_method(self, envs: Envs | None, engine: Engine, rng: np.random.Generator) -> Ppo:
        assert envs is not None
        actions = actions_for(envs.action_space)
        policy = NetworkPolicy.untrained(
            envs.observation_space, actions, self.source, self.settings.policy, rng
        )
        return Ppo(policy, engine, rng, self.settings)

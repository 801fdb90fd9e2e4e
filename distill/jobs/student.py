"""Distil a student from a teacher."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distill.arrays import Array, Tree
from distill.envs.base import Envs
from distill.envs.source import EnvLike, EnvSource
from distill.jobs.arena import Arena
from distill.jobs.baseline import Baseline
from distill.jobs.choose_teacher import choose_teacher
from distill.jobs.job import Job
from distill.jobs.load import PolicyLike
from distill.methods.distillation import Distillation
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.folder import BASELINE, TEACHER, Run, StrPath
from distill.runs.places import STUDENTS
from distill.runs.writer import RunWriter
from distill.settings.resolve import choices, common_flags, resolve
from distill.settings.schema import StudentSettings
from distill.training.engine import Engine
from distill.training.loop import Callback


def train_student(
    teacher: PolicyLike | None = None,
    env: EnvLike | None = None,
    *,
    kl: str | None = None,
    normalizer: StrPath | None = None,
    steps: int | str | None = None,
    hidden: Sequence[int] | str | None = None,
    seed: int | str | None = None,
    threads: int | str | None = None,
    device: str | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
) -> Run:
    """Distil `teacher`; without one, the newest in ./teachers, or else a pretrained one."""
    flags = common_flags(steps, hidden, seed, threads, device) | {
        "student.kl": kl,
        "student.normalizer": normalizer,
    }
    chosen = choices(StudentSettings, config, settings, flags)
    policy, source, chosen = choose_teacher(teacher, env, chosen)
    return StudentJob(resolve(StudentSettings, chosen), source, policy).start(out, callback)


class StudentJob(Job):
    settings: StudentSettings
    parent = STUDENTS

    def __init__(self, settings: StudentSettings, source: EnvSource, teacher: Policy) -> None:
        self.settings, self.source, self.teacher = settings, source, teacher
        self.name = f"{source.name}-{settings.student.kl}"

    def build_method(self, envs: Envs, engine: Engine, rng: np.random.Generator) -> Distillation:
        self.teacher = self.teacher.fitted_to(envs, "teacher")
        # With the teacher's map to actions, their distributions are in the same units.
        policy = NetworkPolicy.untrained(
            envs.observation_space, self.teacher.actions, self.source, self.settings.policy, rng
        )
        return Distillation(policy, self.teacher, engine, rng, self.settings)

    def check(self, engine: Engine) -> None:
        with Arena(self.source, engine, self.settings) as arena:
            self.baseline = Baseline.measure(arena, self.teacher)

    def write_inputs(self, writer: RunWriter) -> None:
        keep_teacher(writer, self.teacher, self.baseline)

    def results(self, returns: Array) -> Tree:
        return teacher_facts(self.settings, self.teacher) | self.baseline.judge(returns)


def keep_teacher(writer: RunWriter, teacher: Policy, baseline: Baseline) -> None:
    writer.write_json(BASELINE, baseline.describe())
    if isinstance(teacher, NetworkPolicy):
        save_policy(teacher, writer.run.path / TEACHER)


def teacher_facts(settings: StudentSettings, teacher: Policy) -> Tree:
    own = settings.student
    return {"kl": own.kl, "teacher": own.teacher, "teacher_parameters": teacher.parameters}

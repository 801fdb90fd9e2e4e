"""Distil a student from a teacher."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from distill.arrays import Array, Tree
from distill.envs.base import Envs
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.jobs.baseline import Baseline
from distill.jobs.evaluate import Arena
from distill.jobs.job import Job
from distill.jobs.load import EnvLike, PolicyLike, load_policy, source_for
from distill.methods.distillation import Distillation
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.folder import BASELINE, TEACHER, Run, StrPath
from distill.runs.places import PRETRAINED, STUDENTS, finished_teachers, pretrained_teachers
from distill.runs.writer import RunWriter
from distill.settings.resolve import choices, common_flags, resolve
from distill.settings.schema import StudentSettings
from distill.training.engine import Engine
from distill.training.loop import Callback

log = logging.getLogger(__name__)


def train_student(
    teacher: PolicyLike | None = None,
    env: EnvLike | None = None,
    *,
    kl: str | None = None,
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
    flags = common_flags(steps, hidden, seed, threads, device) | {"student.kl": kl}
    chosen = choices(StudentSettings, config, settings, flags)
    env = chosen.get("env") if env is None else env
    why = ""
    if teacher is None and not (teacher := chosen.get("student.teacher", "")):
        teacher, why = _default_teacher(env)
    policy = load_policy(teacher, env)
    source = source_for(policy, env)
    shown, recorded = _names(teacher)
    log.info("Teacher: %s%s", shown, why)
    resolved = resolve(StudentSettings, chosen | {"env": source.name, "student.teacher": recorded})
    return StudentJob(resolved, source, policy).start(out, callback)


class StudentJob(Job):
    settings: StudentSettings
    parent = STUDENTS

    def __init__(self, settings: StudentSettings, source: EnvSource, teacher: Policy) -> None:
        self.settings, self.source, self.teacher = settings, source, teacher
        self.name = f"{source.name}-{settings.student.kl}"

    def build_method(self, envs: Envs, engine: Engine, rng: np.random.Generator) -> Distillation:
        self.teacher.check_fits(envs, "teacher")
        # With the teacher's map to actions, their distributions are in the same units.
        policy = NetworkPolicy.untrained(
            envs.observation_space, self.teacher.actions, self.source, self.settings.policy, rng
        )
        return Distillation(policy, self.teacher, engine, rng, self.settings)

    def check(self, engine: Engine) -> None:
        with Arena(self.source, engine, self.settings) as arena:
            self.baseline = Baseline.measure(arena, self.teacher)

    def write_inputs(self, writer: RunWriter) -> None:
        writer.write_json(BASELINE, self.baseline.describe())
        if isinstance(self.teacher, NetworkPolicy):
            save_policy(self.teacher, writer.run.path / TEACHER)

    def results(self, returns: Array) -> Tree:
        return {
            "kl": self.settings.student.kl,
            "teacher": self.settings.student.teacher,
            "teacher_parameters": self.teacher.parameters,
            **self.baseline.judge(returns),
        }


def _default_teacher(env: EnvLike | None) -> tuple[str, str]:
    """A teacher's name, and why it was chosen."""
    name = None if env is None else EnvSource.of(env).name
    for run in finished_teachers():
        if name is None or _trained_on(run) == name:
            return str(run.path), " (the newest in ./teachers)"
    name = name or StudentSettings().env
    if name not in pretrained_teachers():
        EnvSource.of(env or name).maker()  # a misspelt id is the likelier cause
        raise InputError(
            f"there is no teacher for {name} in ./teachers, nor a pretrained one. Train one with "
            f"`distill train-teacher --env {name}`, or name one with --teacher."
        )
    return PRETRAINED + name, " (shipped with distill)"


def _trained_on(run: Run) -> str | None:
    try:
        return run.summary.get("env")
    except InputError as error:
        log.warning("passing over %s: %s", run.path, error)
        return None


def _names(teacher: PolicyLike) -> tuple[str, str]:
    """A name to show, and one that finds the teacher again from any folder."""
    if not isinstance(teacher, str | os.PathLike):
        return "a Python object", "<python>"
    name = os.fspath(teacher)
    path = Path(name).expanduser()
    return name, str(path.resolve()) if path.exists() else name

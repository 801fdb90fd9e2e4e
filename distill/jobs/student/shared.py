"""What every job that makes a student has in common."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distill.arrays import Tree
from distill.jobs.baseline import Baseline
from distill.jobs.job import Job
from distill.jobs.keeper import Keeper
from distill.jobs.same_teacher import example_actions
from distill.methods.finetuning import Finetuning
from distill.methods.sequel import Sequel
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.folder import BASELINE, TEACHER
from distill.runs.places import STUDENTS
from distill.runs.writer import RunWriter
from distill.settings.schema import StudentSettings, Table
from distill.training.limits import planned_steps, whole_iterations
from distill.training.loop import Loop
from distill.training.method import Method


def student_flags(observe: Any, finetune: Any, normalizer: Any, assume: Any) -> Table:
    if observe is not None and not isinstance(observe, str):
        observe = ",".join(map(str, np.atleast_1d(observe))) or ","
    return {
        "sensors.observe": observe,
        "finetune.steps": finetune,
        "student.normalizer": normalizer,
        "assume": assume,
    }


class StudentJob(Job):
    settings: StudentSettings
    parent = STUDENTS

    def then_finetune(
        self, first: Method, second: Finetuning, hand_over: Callable[[], None] = lambda: None
    ) -> Method:
        """The student is evaluated as fine-tuning begins, and then at even intervals."""
        assert self.source is not None
        settings = self.settings
        start, total = whole_iterations(settings.steps, settings), planned_steps(settings)

        def is_due(before: int, steps: int) -> bool:
            passed = [
                (n - start) * settings.finetune.checks // (total - start) for n in (before, steps)
            ]
            return steps >= start and passed[0] < passed[1]

        self.keeper = Keeper(first.policy, self.source, second.engine, settings, is_due)
        return Sequel(first, second, start, total, hand_over)

    def conclude(self, loop: Loop) -> tuple[NetworkPolicy, Tree]:
        if self.keeper is None or not self.settings.finetune.steps:
            return super().conclude(loop)
        if not self.keeper.kept:  # a callback stopped it before fine-tuning
            return loop.method.policy, {}
        self.keeper.catch_up(loop.used.steps)
        policy, facts = self.keeper.proven_best()
        return policy, {"finetune": facts}


def keep_teacher(writer: RunWriter, teacher: Policy | None, baseline: Baseline) -> None:
    figures = baseline.describe()
    if isinstance(teacher, NetworkPolicy):
        save_policy(teacher, writer.run.path / TEACHER)
    elif teacher is not None and baseline.observations is not None:
        figures["teacher_examples"] = example_actions(teacher, baseline.observations)
    writer.write_json(BASELINE, figures)


def teacher_facts(settings: StudentSettings, parameters: int | None) -> Tree:
    own = settings.student
    return {
        "kl": own.kl,
        "loss": own.loss,
        "teacher": own.teacher or None,
        "teacher_parameters": parameters,
    }

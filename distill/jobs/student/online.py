"""A student that acts, while its teacher labels."""

from typing import Any

from distill.arrays import Array, Tree
from distill.envs.source import EnvSource
from distill.evaluation.baseline import Baseline
from distill.evaluation.evaluator import Evaluator
from distill.jobs.student.base import StudentJob, teacher_facts
from distill.methods.imitation.distillation import Distillation
from distill.methods.imitation.finetuning import finetuning
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.settings.schema import SensorSettings, StudentSettings
from distill.training.loop import Loop
from distill.training.method import Method, Setup


class OnlineJob(StudentJob):
    source: EnvSource
    teacher: Policy

    def __init__(self, settings: StudentSettings, source: EnvSource, teacher: Policy) -> None:
        self.settings, self.source, self.teacher = settings, source, teacher
        student = settings.student
        self.name = f"{source.name}-{student.kl if student.loss == 'kl' else student.loss}"
        remembers = settings.policy.history or settings.policy.memory != "none"
        if (
            remembers
            or settings.sensors != SensorSettings()
            or settings.finetune.steps
            or student.beta
        ):
            teacher.refuse_if_generative("each of memory, sensors.*, student.beta and --finetune")

    def build_method(self, setup: Setup[StudentSettings]) -> Method:
        assert setup.envs is not None
        teacher = self.teacher = self.teacher.fitted_to(setup.envs, "teacher")
        kind: Any = type(teacher) if teacher.is_generative else NetworkPolicy
        # With the teacher's map to actions, their distributions are in the same units.
        spaces, settings = (setup.envs.observation_space, teacher.actions), setup.settings
        policy = kind.untrained(*spaces, self.source, settings.policy, setup.rng, settings.sensors)
        method = Distillation(setup, policy, teacher)
        if not settings.finetune.steps:
            return method
        return self.then_finetune(method, finetuning(setup, policy, method.teacher))

    def check(self, training: Loop) -> None:
        super().check(training)
        with Evaluator(self.source, training.engine, self.settings) as evaluator:
            self.baseline = Baseline.measure(evaluator, self.teacher)

    def results(self, returns: Array | None) -> Tree:
        assert returns is not None and self.baseline is not None
        return teacher_facts(self.settings, self.teacher.parameters) | self.baseline.score_summary(
            returns
        )

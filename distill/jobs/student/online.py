"""A student that acts, while its teacher labels."""

from typing import Any

from distill.arrays import Array, Tree
from distill.envs.source import EnvSource
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import CALM, conditions_of, play_in, with_mixture, worst_case
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.jobs.student.base import StudentJob, teacher_facts, with_sized_disturbances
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
            or settings.robust.enabled
        ):
            teacher.refuse_if_generative(
                "each of memory, sensors.*, student.beta, --finetune and --robust"
            )

    def measure_settings(self) -> None:
        self.settings = with_sized_disturbances(self.settings, self.source, self.teacher)

    def training_source(self) -> EnvSource:
        return with_mixture(self.source, self.settings.robust)

    def selection_source(self) -> EnvSource:
        return self.training_source()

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

    def under_disturbances(
        self, evaluator: Evaluator, policy: NetworkPolicy, calm: Episodes
    ) -> Tree:
        if not self.settings.robust.enabled:
            return {}
        assert self.baseline is not None
        conditions = conditions_of(self.settings.robust)
        ours = {CALM: calm, **play_in(evaluator, evaluator.player(policy), conditions[1:])}
        theirs = play_in(evaluator, evaluator.player(self.teacher), conditions)
        return worst_case(self.baseline, ours, theirs)

    def results(self, returns: Array | None) -> Tree:
        assert returns is not None and self.baseline is not None
        return teacher_facts(self.settings, self.teacher.parameters) | self.baseline.score_summary(
            returns
        )

"""A student that acts, while its teacher labels."""

import numpy as np

from distill.arrays import Array, Tree
from distill.envs.base import Envs
from distill.envs.source import EnvSource
from distill.jobs.arena import Arena
from distill.jobs.baseline import Baseline
from distill.jobs.student.shared import StudentJob, keep_teacher, teacher_facts
from distill.methods.distillation import Distillation
from distill.methods.finetuning import Finetuning
from distill.policies.graph_policy import GraphPolicy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.writer import RunWriter
from distill.settings.schema import SensorSettings, Settings, StudentSettings
from distill.training.engine import Engine
from distill.training.method import Method


class OnlineJob(StudentJob):
    source: EnvSource

    def __init__(self, settings: StudentSettings, source: EnvSource, teacher: Policy) -> None:
        self.settings, self.source, self.teacher = settings, source, teacher
        own = settings.student
        self.name = f"{source.name}-{own.kl if own.loss == 'kl' else own.loss}"

    def build_method(
        self, envs: Envs | None, engine: Engine, rng: np.random.Generator, settings: Settings
    ) -> Method:
        assert envs is not None and isinstance(settings, StudentSettings)
        self.teacher = self.teacher.fitted_to(envs, "teacher")
        # With the teacher's map to actions, their distributions are in the same units.
        whose = envs.observation_space, self.teacher.actions, self.source
        policy: NetworkPolicy
        if isinstance(self.teacher, GraphPolicy):
            remembers = settings.policy.history or settings.policy.memory != "none"
            if (
                remembers
                or settings.sensors != SensorSettings()
                or settings.finetune.steps
                or settings.student.beta
            ):
                self.teacher.refuse_if_generative(
                    "each of memory, sensors.*, student.beta and --finetune"
                )
            policy = GraphPolicy.new(*whose, settings.policy.hidden, rng)
        else:
            policy = NetworkPolicy.untrained(*whose, settings.policy, rng, settings.sensors)
        method = Distillation(policy, self.teacher, engine, rng, settings)
        if not settings.finetune.steps:
            return method
        return self.then_finetune(method, Finetuning(policy, method.label, engine, rng, settings))

    def check(self, engine: Engine) -> None:
        with Arena(self.source, engine, self.settings) as arena:
            self.baseline = Baseline.measure(arena, self.teacher)

    def write_inputs(self, writer: RunWriter) -> None:
        keep_teacher(writer, self.teacher, self.baseline)

    def results(self, returns: Array | None) -> Tree:
        assert returns is not None
        return teacher_facts(self.settings, self.teacher.parameters) | self.baseline.judge(returns)

"""A student that acts, while its teachers label."""

import copy
import logging
from dataclasses import replace

from distill.arrays import Tree
from distill.envs.source import EnvSource
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import with_mixture, with_mixtures
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.results import CaseResult, held_out_scores, summarise
from distill.jobs.student import (
    StudentJob,
    keep_teachers,
    refuse_misfits,
    teacher_facts,
    with_sized_disturbances,
)
from distill.methods.imitation.finetuning import finetuning
from distill.methods.imitation.several_teachers import distillation
from distill.policies.cases import Cases, Sources, about
from distill.policies.network_policy import NetworkPolicy
from distill.runs.writer import RunWriter
from distill.settings.schema import SensorSettings, StudentSettings
from distill.training.engine import Engine
from distill.training.loop import Loop
from distill.training.method import Method, Setup

log = logging.getLogger(__name__)


class OnlineJob(StudentJob):
    source: EnvSource  # the first case's

    def __init__(self, settings: StudentSettings, cases: Cases) -> None:
        self.settings, self.cases, student = settings, cases, settings.student
        self.source, teacher, *_ = cases.taught[0]
        self.name = f"{self.source.name}-{student.kl if student.loss == 'kl' else student.loss}"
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
        self.cases = self.cases.fitted()
        if self.settings.robust.enabled:  # sizing takes a while
            refuse_misfits(self.settings, self.cases)
        self.settings = with_sized_disturbances(self.settings, self.cases)

    def for_other_ranks(self) -> "OnlineJob":
        copied, taught = copy.copy(self), []
        for case in self.cases.taught:
            case.source.require_factory("each rank")
            taught.append(case._replace(source=case.source.portable()))
        copied.cases, copied.source = (
            replace(self.cases, taught=taught, held_out=()),
            taught[0].source,
        )
        return copied

    def training_source(self) -> Sources:
        return with_mixtures(self.cases.sources, self.settings.robust)

    def selection_source(self) -> EnvSource:
        return with_mixture(self.source, self.settings.robust)

    def build_method(self, setup: Setup[StudentSettings]) -> Method:
        settings = setup.settings
        policy = self.cases.new_student(settings.policy, settings.sensors, setup.rng)
        method = distillation(setup, policy, self.cases.labelling_teachers())
        if not settings.finetune.steps:
            return method
        return self.then_finetune(method, finetuning(setup, policy, method.teacher))

    def check(self, training: Loop) -> None:
        super().check(training)
        self.baselines = {}
        for source, teacher, name, _ in self.cases.taught:
            with (
                about(name, warnings=True),
                Evaluator(source, training.engine, self.settings) as evaluator,
            ):
                self.baselines[name] = Baseline.measure(evaluator, teacher, name, self.is_resumed)
        _warn_of_unfinished_episodes(training)

    def write_inputs(self, training: Loop, writer: RunWriter) -> None:
        keep_teachers(writer, self.cases, self.baselines)

    def evaluated(self, policy: NetworkPolicy, engine: Engine) -> Tree:
        settings, results = self.settings, []
        for case in self.cases.taught:
            with Evaluator(case.source, engine, settings) as evaluator:
                player, baseline = (
                    evaluator.player(policy.told(case.name)),
                    self.baselines[case.name],
                )
                results.append(CaseResult.play(evaluator, case, player, settings.robust, baseline))
        return {
            **teacher_facts(settings, self.cases.teacher_parameters),
            **(figures := summarise(results)),
            **held_out_scores(self.cases, policy, engine, settings, settings.eval.seed, figures),
        }


def _warn_of_unfinished_episodes(loop: Loop) -> None:
    """Each teacher has its own copies of the environment, so each copy takes fewer steps."""
    envs, settings = loop.method.setup.case_envs.values(), loop.settings
    each = settings.steps // (len(envs) * settings.rollout.envs)
    if len(envs) > 1 and each < (longest := max(one.time_limit or 0 for one in envs)):
        log.warning(
            "each copy of an environment takes about %d steps, so training never reaches the end "
            "of an episode of %d. Raise --steps, or lower rollout.envs.",
            each,
            longest,
        )

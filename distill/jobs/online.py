"""A student that acts, while its teachers label."""

import copy
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from distill.arrays import Tree
from distill.envs.source import EnvSource, Sources
from distill.evaluation.conditions import conditions_of, with_mixture
from distill.evaluation.scorer import Scorer, TeacherRecord, acting_as
from distill.jobs.student import (
    StudentJob,
    keep_scorers_teachers,
    refuse_misfits,
    teacher_facts,
    with_sized_disturbances,
)
from distill.methods.imitation.finetuning import finetuning
from distill.methods.imitation.several_teachers import distillation
from distill.policies.network_policy import NetworkPolicy
from distill.problem.held_out import score_held_out
from distill.problem.problem import Problem
from distill.reports.results import held_out_json, scorecard_json
from distill.runs.writer import RunWriter
from distill.settings.schema import SensorSettings, StudentSettings
from distill.training.engine import Engine, open_engine
from distill.training.job import Job
from distill.training.loop import Loop
from distill.training.method import Method, Setup
from distill.user_code import short_name

log = logging.getLogger(__name__)


class OnlineJob(StudentJob):
    source: EnvSource  # the first case's
    scorer: Scorer  # on rank 0, once it has checked the teachers
    teacher_records: defaultdict[str, TeacherRecord] | None = None  # if a sweep has played them
    _as_asked: tuple[object, ...] = ()  # all that those depend on

    def __init__(self, settings: StudentSettings, problem: Problem) -> None:
        self.settings, self.problem, student = settings, problem, settings.student
        first = problem.cases[0]
        self.source = first.source
        self.name = (
            f"{self.source.name}-{student.kl if student.loss == 'kl' else short_name(student.loss)}"
        )
        remembers = settings.policy.history or settings.policy.memory != "none"
        if (
            remembers
            or settings.sensors != SensorSettings()
            or settings.finetune.steps
            or student.beta
            or settings.robust.enabled
        ):
            first.teacher.refuse_if_generative(
                "each of memory, sensors.*, student.beta, --finetune and --robust"
            )

    def measure_settings(self) -> None:
        if self.settings.robust.enabled:  # sizing takes a while
            refuse_misfits(self.settings, self.problem)
        self.settings, self.problem = with_sized_disturbances(self.settings, self.problem)

    def prepare(self, earlier: Sequence[Job]) -> None:
        settings, rollout = self.settings, self.settings.rollout
        scoring = settings.eval, settings.robust, rollout.envs, rollout.backend
        self._as_asked = id(self.problem.cases), *scoring
        for other in earlier:
            if isinstance(other, OnlineJob) and other._as_asked == self._as_asked:
                self.settings = structs.replace(settings, robust=other.settings.robust)
                self.problem, self.teacher_records = other.problem, other.teacher_records
                return
        self.measure_settings()
        with open_engine(settings.threads, settings.device, settings.optim.fused) as engine:
            scorer = self.problem.scorer(engine, self.settings)
            scorer.check_teachers()
            for case in () if scorer.plays_rounds else self.problem.cases:
                scorer.teacher_episodes(case, conditions_of(scorer.robust))
        self.teacher_records = scorer.records

    def for_other_ranks(self) -> "OnlineJob":
        copied, cases = copy.copy(self), []
        for case in self.problem.cases:
            case.source.require_factory("each rank")
            cases.append(replace(case, source=case.source.portable()))
        copied.problem = replace(self.problem, cases=cases, held_out=(), entries=())
        copied.source = cases[0].source
        return copied

    def training_source(self) -> Sources:
        return self.problem.disturbed_sources

    def selection_source(self) -> EnvSource:
        return with_mixture(self.source, self.problem.robust)

    def build_method(self, setup: Setup[StudentSettings]) -> Method:
        settings = setup.settings
        policy = self.problem.new_student(
            settings.policy, settings.sensors, setup.rng, settings.student.network
        )
        method = distillation(setup, policy, self.problem.labelling_teachers())
        if not settings.finetune.steps:
            return method
        return self.with_finetuning(method, finetuning(setup, policy, method.teacher))

    def check(self, training: Loop) -> None:
        super().check(training)
        self.scorer = self.problem.scorer(training.engine, self.settings)
        if self.teacher_records is None:
            self.scorer.check_teachers(are_accepted=self.is_resumed)
        else:
            self.scorer = replace(self.scorer, records=self.teacher_records)
        _warn_of_unfinished_episodes(training)

    def write_inputs(self, training: Loop, writer: RunWriter) -> None:
        keep_scorers_teachers(writer, self.problem, self.scorer)

    def evaluated(self, policy: NetworkPolicy, engine: Engine) -> Tree:
        scorecard = self.scorer.score(acting_as(policy))
        leads = {each.case.name: each.calm.baseline.lead for each in scorecard.cases}
        return {
            **teacher_facts(self.settings, self.problem.teacher_parameters),
            **scorecard_json(scorecard),
            **held_out_json(score_held_out(self.problem, policy, self.scorer, leads)),
        }


def _warn_of_unfinished_episodes(loop: Loop) -> None:
    """Each teacher has its own copies of the environment, so each copy takes fewer steps."""
    envs, settings = loop.method.setup.case_envs.values(), loop.settings
    each = settings.steps // (len(envs) * settings.rollout.envs)
    longest = max((one.time_limit or 0 for one in envs), default=0)
    if len(envs) > 1 and each < longest:
        log.warning(
            "each copy of an environment takes about %d steps, so training never reaches the end "
            "of an episode of %d. Raise --steps, or lower rollout.envs.",
            each,
            longest,
        )

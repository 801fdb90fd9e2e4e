"""Building a policy's file, and putting it through every check that decides if it is written."""

from dataclasses import dataclass, replace
from functools import partial

from distill.evaluation.evaluator import evaluators
from distill.export.building.build import build
from distill.export.building.built import Built
from distill.export.building.players import acting_as_built
from distill.export.building.quantising import to_int8, to_integer
from distill.export.building.samples import Samples
from distill.export.form import Form
from distill.export.program import Program, compile_policy
from distill.export.proving.closed_loop import ClosedLoop, play_until_decided
from distill.export.proving.gate import Gate
from distill.export.proving.measurements import Measurements, measure
from distill.export.replaced import Replaced
from distill.export.request import Request
from distill.policies.network_policy import NetworkPolicy
from distill.problem.problem import Problem
from distill.settings.schema import ExportSettings
from distill.training.engine import Engine


@dataclass(frozen=True)
class Proof:
    """A file that has been built, and what its checks found."""

    export: "Export"
    built: Built
    was_trained: bool  # with rounding in the loop
    measurements: Measurements
    closed_loop: ClosedLoop | None  # None where there is no environment

    @property
    def misses(self) -> list[str]:
        """Each reason not to write the exported file."""
        return self.export.gate.misses(self.closed_loop, self.measurements.cost)


@dataclass(frozen=True)
class Export:
    """What is to be exported, in which form, and what it is held to."""

    policy: NetworkPolicy  # fitted to its environments
    problem: Problem | None  # None where there is no environment
    why_no_teacher: str  # for a student whose teacher cannot play: the cause and the remedy
    gate: Gate
    request: Request
    replaced: Replaced
    form: Form
    settings: ExportSettings
    episodes_are_chosen: bool  # by the user, who then gets no more of them for a pass

    def prove(self, engine: Engine) -> Proof:
        if self.problem is None:
            samples = Samples.synthetic(self.policy)
            built = build(compile_policy(self.policy), samples, self.form)
            return Proof(self, built, False, self._measure(built, samples), None)
        settings = self.settings
        scorer = self.problem.scorer(engine, settings)
        if self.gate.recorded_score is None:  # or else its run has checked its teacher
            scorer.check_teachers()
        problem = self.problem.with_disturbances(settings.robust, engine, settings)
        with evaluators(problem.disturbed_sources, engine, settings) as by_case:
            samples = Samples.visited(by_case, self.policy)
        program, was_trained = self._program(problem, engine)
        built = build(program, samples, self.form)
        measurements = self._measure(built, samples)
        is_undecided = partial(self.gate.is_open, doubts_a_pass=not self.episodes_are_chosen)
        scorer = replace(scorer.under(problem.robust), bar=self.gate.bar)
        file = acting_as_built(built, self.policy)
        played = play_until_decided(scorer, file, self.policy, is_undecided)
        self.gate.refuse_if_unscored(played.file, settings.eval.check_teacher)
        return Proof(self, built, was_trained, measurements, played)

    def _measure(self, built: Built, samples: Samples) -> Measurements:
        if self.form.has_float16:
            samples = samples.in_float16()
        return measure(built, self.policy, self.replaced.policy, samples, self.settings.target)

    def _program(self, problem: Problem, engine: Engine) -> tuple[Program, bool]:
        """What the file computes, and whether its weights had to be trained with rounding."""
        if self.settings.integer.enabled:
            return to_integer(self.policy, problem, engine, self.settings)
        if self.request.int8:
            quantised, was_trained = to_int8(self.policy, problem, engine, self.settings)
            return compile_policy(quantised), was_trained
        return compile_policy(self.policy), False

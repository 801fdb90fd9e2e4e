"""What every job that makes a student has in common."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import TypeVar

from msgspec.structs import replace

from distill import user_code
from distill.arrays import Floats, Tree
from distill.evaluation.comparison import Baseline
from distill.evaluation.scorer import Scorer
from distill.evaluation.sizing import refuse_faulty_robots
from distill.files import writing
from distill.fingerprints import fingerprint
from distill.jobs.evaluated import EvaluatedJob
from distill.methods.imitation.labels import mean_limits
from distill.methods.imitation.losses import imitation_loss
from distill.methods.imitation.stages import Stages
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.problem.problem import Problem
from distill.problem.record import case_folder
from distill.problem.same_teacher import example_actions
from distill.reports.results import baseline_json
from distill.runs.folder import BASELINE, TEACHER
from distill.runs.places import STUDENTS
from distill.runs.writer import RunWriter
from distill.settings.schema import StudentSettings
from distill.training.engine import open_engine
from distill.training.loop import Loop
from distill.training.method import Method
from distill.training.progress import planned_steps, whole_iterations

S = TypeVar("S", bound=StudentSettings)


class StudentJob(EvaluatedJob):
    settings: StudentSettings
    parent = STUDENTS

    def __getstate__(self) -> tuple[Tree, Tree]:
        """Another process needs those of the user's functions that came from Python."""
        names = user_code.given.keys() & self.settings.student.own_code
        return vars(self), {name: user_code.given[name] for name in names}

    def __setstate__(self, state: tuple[Tree, Tree]) -> None:
        vars(self).update(state[0])
        user_code.given.update(state[1])

    def with_finetuning(
        self, first: Method, second: Method, between: Callable[[], None] = lambda: None
    ) -> Method:
        settings = first.setup.run_settings
        start = whole_iterations(settings.steps, settings)
        return Stages(first, second, start, planned_steps(settings), between)

    def check(self, training: Loop) -> None:
        """A student that fine-tunes is evaluated as that begins, and then at even intervals."""
        super().check(training)
        stages = training.method
        if isinstance(stages, Stages):
            start, length = stages.boundary, stages.total - stages.boundary

            def is_due(before: int, steps: int) -> bool:
                passed = [
                    (n - start) * self.settings.finetune.checks // length for n in (before, steps)
                ]
                return steps >= start and passed[0] < passed[1]

            self.keep_best(training, is_due)

    def final_policy(self, loop: Loop) -> tuple[NetworkPolicy, Tree]:
        if self.best is None or not self.settings.finetune.steps:
            return super().final_policy(loop)
        if not self.best.kept:  # a callback stopped it before fine-tuning
            return loop.policy, {}
        self.best.measure_last(loop.progress.steps)
        policy, facts = self.best.proven_best()
        return policy, {"finetune": facts}


def with_sized_disturbances(settings: S, problem: Problem) -> tuple[S, Problem]:
    """The settings and the problem, with a number for each size that was `auto`."""
    if not settings.robust.enabled:
        return settings, problem
    with open_engine(settings.threads, settings.device, settings.optim.fused) as engine:
        refuse_faulty_robots(settings.robust, problem.cases, engine, settings)
        problem = problem.with_disturbances(settings.robust, engine, settings)
    return replace(settings, robust=problem.robust), problem


def refuse_misfits(settings: StudentSettings, problem: Problem) -> None:
    """Refuse sensors, or a loss, that do not suit the spaces."""
    problem.student_inputs(settings.sensors)
    imitation_loss(problem.actions.family, mean_limits(problem.actions, True), settings.student)


def keep_teachers(
    writer: RunWriter,
    problem: Problem,
    baselines: Mapping[str, Baseline],
    observations: Mapping[str, Floats | None],
) -> None:
    """Write each case's teacher and baseline. `observations` are samples of its episodes."""
    for case in problem.cases_with_teachers:
        folder = case_folder(case.name)
        with writing(writer.run.path / folder):
            (writer.run.path / folder).mkdir(parents=True, exist_ok=True)
        if isinstance(case.teacher, NetworkPolicy):
            save_policy(case.teacher, writer.run.path / folder / TEACHER)
        if case.name in baselines:
            figures, seen = baseline_json(baselines[case.name]), observations[case.name]
            if not isinstance(case.teacher, NetworkPolicy) and seen is not None:
                figures["teacher_examples"] = example_actions(case.teacher, seen)
            writer.write_json(folder / BASELINE, figures)
    if problem.cases[0].name:  # the curves then draw the teachers' mean return
        mean = fmean(each.teacher.return_mean for each in baselines.values())
        writer.write_json(BASELINE, {"teacher_return_mean": mean})


def keep_scorers_teachers(writer: RunWriter, problem: Problem, scorer: Scorer) -> None:
    baselines = {case.name: scorer.baseline(case) for case in problem.cases}
    observations = {case.name: scorer.teacher_observations(case) for case in problem.cases}
    keep_teachers(writer, problem, baselines, observations)


def teacher_facts(settings: StudentSettings, parameters: int | None) -> Tree:
    student = settings.student
    facts = {"kl": student.kl, "loss": student.loss, "teacher": student.teacher or None}
    if student.own_code:
        facts["own_code"] = " ".join(
            map(fingerprint, map(user_code.load_callable, student.own_code))
        )
    return facts | {"teacher_parameters": parameters}

"""What every job that makes a student has in common."""

from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from msgspec.structs import replace

from distill.arrays import Tree
from distill.evaluation.baseline import Baseline
from distill.evaluation.sizing import sized
from distill.files import writing
from distill.importers.same_teacher import example_actions
from distill.jobs.evaluated import EvaluatedJob
from distill.methods.imitation.labels import mean_limits
from distill.methods.imitation.losses import imitation_loss
from distill.methods.imitation.stages import Stages
from distill.policies.cases import Cases
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.folder import BASELINE, CASES, TEACHER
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

    def then_finetune(
        self, first: Method, second: Method, between: Callable[[], None] = lambda: None
    ) -> Method:
        settings = first.setup.run_settings
        start = whole_iterations(settings.steps, settings)
        return Stages(first, second, start, planned_steps(settings), between)

    def check(self, training: Loop) -> None:
        """A student that fine-tunes is evaluated as that begins, and then at even intervals."""
        super().check(training)
        if isinstance(stages := training.method, Stages):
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


def with_sized_disturbances(settings: S, cases: Cases) -> S:
    if not settings.robust.enabled:
        return settings
    with open_engine(settings.threads, settings.device, settings.optim.fused) as engine:
        return replace(settings, robust=sized(settings.robust, cases.taught, engine, settings))


def refuse_misfits(settings: StudentSettings, cases: Cases) -> None:
    """Refuse sensors, or a loss, that do not suit the spaces."""
    cases.student_inputs(settings.sensors)
    imitation_loss(cases.actions.family, mean_limits(cases.actions, True), settings.student)


def keep_teachers(writer: RunWriter, cases: Cases, baselines: Mapping[str, Baseline]) -> None:
    """Several teachers each get a folder. Their mean return is then the line in the curves."""
    for name, teacher in cases.teachers.items():
        keep_teacher(writer, teacher, baselines.get(name), Path(CASES, name) if name else Path())
    if "" not in baselines:
        mean = fmean(each.teacher.mean() for each in baselines.values())
        writer.write_json(BASELINE, {"teacher_return_mean": mean})


def keep_teacher(
    writer: RunWriter, teacher: Policy | None, baseline: Baseline | None, folder: Path = Path()
) -> None:
    with writing(writer.run.path / folder):
        (writer.run.path / folder).mkdir(parents=True, exist_ok=True)
    if isinstance(teacher, NetworkPolicy):
        save_policy(teacher, writer.run.path / folder / TEACHER)
    if baseline is not None:
        figures, seen = baseline.describe(), baseline.observations
        if teacher is not None and not isinstance(teacher, NetworkPolicy) and seen is not None:
            figures["teacher_examples"] = example_actions(teacher, seen)
        writer.write_json(folder / BASELINE, figures)


def teacher_facts(settings: StudentSettings, parameters: int | None) -> Tree:
    student = settings.student
    facts = {"kl": student.kl, "loss": student.loss, "teacher": student.teacher or None}
    return facts | {"teacher_parameters": parameters}

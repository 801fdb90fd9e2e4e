"""What every job that makes a student has in common."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from distill.arrays import Tree
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.evaluation.baseline import Baseline
from distill.evaluation.evaluated_job import EvaluatedJob
from distill.evaluation.sizing import sized
from distill.importers.same_teacher import example_actions
from distill.methods.imitation.labels import mean_limits
from distill.methods.imitation.losses import imitation_loss
from distill.methods.imitation.stages import Stages
from distill.policies.file import save_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.sensors import Sensors
from distill.policies.view import parse_view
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
    teacher: Policy | None
    baseline: Baseline | None = None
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

    def write_inputs(self, training: Loop, writer: RunWriter) -> None:
        if self.baseline is not None:
            keep_teacher(writer, self.teacher, self.baseline)

    def final_policy(self, loop: Loop) -> tuple[NetworkPolicy, Tree]:
        if self.best is None or not self.settings.finetune.steps:
            return super().final_policy(loop)
        if not self.best.kept:  # a callback stopped it before fine-tuning
            return loop.policy, {}
        self.best.measure_last(loop.progress.steps)
        policy, facts = self.best.proven_best()
        return policy, {"finetune": facts}


def with_sized_disturbances(settings: S, source: EnvSource, teacher: Policy) -> S:
    if not settings.robust.enabled:
        return settings
    with make_envs(source, 1) as envs:
        teacher = teacher.fitted_to(envs, "teacher")
    refuse_misfits(settings, teacher)  # sizing takes a while
    with open_engine(settings.threads, settings.device, settings.optim.fused) as engine:
        return replace(settings, robust=sized(settings.robust, teacher, source, engine, settings))


def refuse_misfits(settings: StudentSettings, teacher: Policy) -> None:
    """Refuse sensors, or a loss, that do not suit the teacher's spaces."""
    space, actions = teacher.observation_space, teacher.actions
    Sensors.of(settings.sensors, space, parse_view(settings.sensors.observe, space))
    imitation_loss(actions.family, mean_limits(actions, True), settings.student)


def keep_teacher(writer: RunWriter, teacher: Policy | None, baseline: Baseline) -> None:
    figures = baseline.describe()
    if isinstance(teacher, NetworkPolicy):
        save_policy(teacher, writer.run.path / TEACHER)
    elif teacher is not None and baseline.observations is not None:
        figures["teacher_examples"] = example_actions(teacher, baseline.observations)
    writer.write_json(BASELINE, figures)


def teacher_facts(settings: StudentSettings, parameters: int | None) -> Tree:
    student = settings.student
    facts = {"kl": student.kl, "loss": student.loss, "teacher": student.teacher or None}
    return facts | {"teacher_parameters": parameters}

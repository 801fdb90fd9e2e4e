"""Results and methods that are built directly, with no training."""

from contextlib import contextmanager
from functools import partial

from distill.envs.source import EnvSource
from distill.evaluation.case import Case
from distill.evaluation.comparison import Baseline, CaseComparison, Comparison, Scorecard
from distill.evaluation.conditions import CALM
from distill.evaluation.episodes import Episodes
from distill.jobs.teacher import TeacherJob
from distill.problem.problem import Problem
from distill.reports.results import scorecard_json
from distill.settings.resolve import resolve
from distill.settings.schema import TeacherSettings
from distill.training.distributed.group import SINGLE_PROCESS


@contextmanager
def prepared(env, chosen):
    """A teacher's method that has gathered its first iteration's rollouts."""
    source = EnvSource.of(env)
    settings = resolve(TeacherSettings, {"env": source.name, "rollout.envs": 4} | chosen)
    with TeacherJob(settings, source).open(SINGLE_PROCESS) as loop:
        loop.method.begin(0, remaining=1.0)
        loop.method.gather(partial(loop.source.collect, settings.rollout.steps, True))
        yield loop.method


def baseline_of_returns(teacher, random, idle=None, floor="random"):
    return Baseline(Episodes.of_returns(teacher), random, random if idle is None else idle, floor)


def figures_of(returns, baseline):
    """The JSON of a student with these returns."""
    comparison = Comparison(Episodes.of_returns(returns), baseline)
    return scorecard_json(
        Scorecard([CaseComparison(Case(EnvSource("Reacher-v5"), None), {CALM: comparison})])
    )


def problem_of(policy):
    """With the policy as the teacher, in its own environment."""
    return Problem.of([Case(policy.source, policy)])

"""The episodes that a report plays: teacher and student, calm and under each disturbance."""

import logging
from dataclasses import replace

import msgspec

from distill.diagnosis.fidelity import LabelledStates
from distill.evaluation.command_table import (
    Response,
    Schedule,
    on_flat_ground,
    play_commands,
    steady_commands,
)
from distill.evaluation.comparison import CaseComparison
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.rounds import MOST_TIMES, Rounds
from distill.evaluation.scorer import Scorer, acting_as
from distill.evaluation.sizing import with_sizes
from distill.policies.network_policy import NetworkPolicy
from distill.problem.problem import Problem
from distill.settings.schema import PageSettings, StudentSettings
from distill.training.engine import Engine

log = logging.getLogger(__name__)

TRACED_EPISODES = 32


class Review:
    """Every case is scored. The one with the lowest score, `case`, is then looked at in detail."""

    def __init__(
        self,
        student: NetworkPolicy,
        problem: Problem,
        engine: Engine,
        settings: StudentSettings,
        options: PageSettings,
        bar: float,
        by_lower_end: bool,
        is_as_trained: bool,
        is_calm_only: bool,
    ) -> None:
        """The disturbances count towards the score if `settings.robust` is enabled.

        `is_as_trained`: the teachers and environments are the run's own, which it has checked.
        """
        self.student, self.engine, self.options = student, engine, options
        self.problem = problem.with_disturbances(settings.robust, engine, settings)
        self.settings = msgspec.structs.replace(settings, robust=self.problem.robust)
        log.info("Playing %d episodes with each policy.", settings.eval.episodes)
        self.scorer = scorer = replace(self.problem.scorer(engine, settings), bar=bar)
        scorer.check_teachers(are_accepted=is_as_trained)
        rounds = Rounds.to_clear(bar, MOST_TIMES * scorer.episodes) if by_lower_end else None
        self.scorecard = scorer.score(acting_as(student), rounds=rounds)
        self.case, self.calm = self.scorecard.worst.case, self.scorecard.worst.calm
        self.source, self.teacher = self.case.source, self.case.teacher
        self.acting = student.in_case(self.case.name)
        # A simulator's hundreds of copies would fill the memory.
        episodes = None if self.calm.baseline.is_paired else TRACED_EPISODES
        with Evaluator(self.source, engine, settings, episodes) as evaluator:
            self.teacher_states, self.own_states = (
                LabelledStates.visited(evaluator, self.acting, self.teacher, by_teacher)
                for by_teacher in (True, False)
            )
        # For the table of conditions, which the page has whether or not they count.
        has_them = settings.robust.enabled or is_calm_only
        self.disturbed = self.scorecard.worst if has_them else self._disturb(scorer)

    def _disturb(self, scorer: Scorer) -> CaseComparison:
        enabled = msgspec.structs.replace(self.settings.robust, enabled=True)
        robust = with_sizes(enabled, [self.case], self.engine, self.settings)
        count = min(self.options.episodes, scorer.episodes)
        fewer = scorer.on_first(count).under(robust)
        return fewer.compare(self.case, acting_as(self.student), self.calm.student.first(count))

    def command_tables(self) -> dict[str, list[Response]] | None:
        """For a robot: teacher and student under steady commands, as `check` plays them."""
        if self.source.task_file is None or self.source.wrappers:
            return None
        file, seed = on_flat_ground(self.source.task_file), self.settings.eval.seed
        return {
            who: play_commands(file, policy, self.engine, steady_commands(file), seed, Schedule())
            for who, policy in {"teacher": self.teacher, "student": self.acting}.items()
        }

"""The episodes that a report plays: teacher and student, calm and under each disturbance."""

import logging
from dataclasses import replace

import msgspec
import numpy as np

from distill.arrays import Tree
from distill.diagnosis.fidelity import LabelledStates
from distill.diagnosis.replay import ActionTrace, film
from distill.errors import InputError
from distill.evaluation.command_table import (
    Response,
    Schedule,
    on_flat_ground,
    play_commands,
    steady_commands,
)
from distill.evaluation.comparison import CaseComparison
from distill.evaluation.conditions import CALM, Condition
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.play import policy_player
from distill.evaluation.scorer import Scorer, acting_as
from distill.evaluation.sizing import with_sizes
from distill.names import names_of
from distill.policies.network_policy import NetworkPolicy
from distill.problem.problem import Problem
from distill.reports.episode import animation
from distill.reports.page import ShownEpisode
from distill.settings.schema import PageSettings, StudentSettings
from distill.training.engine import Engine

log = logging.getLogger(__name__)

_TRACED_EPISODES = 32


class Review:
    """Every case is scored. The one with the lowest score, `case`, is then looked at in detail."""

    def __init__(
        self,
        student: NetworkPolicy,
        problem: Problem,
        engine: Engine,
        settings: StudentSettings,
        options: PageSettings,
        is_as_trained: bool,
    ) -> None:
        """The disturbances count towards the score if `settings.robust` is enabled.

        `is_as_trained`: the teachers and environments are the run's own, which it has checked.
        """
        self.student, self.engine, self.options = student, engine, options
        self.problem = problem.with_disturbances(settings.robust, engine, settings)
        self.settings = msgspec.structs.replace(settings, robust=self.problem.robust)
        log.info("Playing %d episodes with each policy.", settings.eval.episodes)
        scorer = self.problem.scorer(engine, settings)
        scorer.check_teachers(are_accepted=is_as_trained)
        self.scorecard = scorer.score(acting_as(student))
        self.case, self.calm = self.scorecard.worst.case, self.scorecard.worst.calm
        self.source, self.teacher = self.case.source, self.case.teacher
        self.acting = student.in_case(self.case.name)
        # A simulator's hundreds of copies would fill the memory.
        episodes = None if self.calm.baseline.is_paired else _TRACED_EPISODES
        with Evaluator(self.source, engine, settings, episodes) as evaluator:
            self.teacher_states, self.own_states = (
                LabelledStates.visited(evaluator, self.acting, self.teacher, by_teacher)
                for by_teacher in (True, False)
            )
        # For the table of conditions, which the page has whether or not they count.
        self.disturbed = self.scorecard.worst if settings.robust.enabled else self._disturb(scorer)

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

    def episodes_to_show(self) -> list[ShownEpisode]:
        """The student's median calm episode, and the one in which it is furthest behind."""
        played = {**self.disturbed.by_condition, CALM: self.calm}
        ours = {condition: each.student for condition, each in played.items()}
        theirs = {condition: each.teacher for condition, each in played.items()}
        if not self.calm.baseline.is_paired:
            worst = max(ours, key=lambda c: theirs[c].returns.mean() - ours[c].returns.mean())
            return [self._played_anew(CALM, 0.5), self._played_anew(worst, 0.0)]
        gaps = {each: theirs[each].returns - ours[each].returns for each in ours}
        worst = max(gaps, key=lambda each: gaps[each].max())
        median = np.argsort(ours[CALM].returns)[len(gaps[CALM]) // 2]
        picks = (CALM, int(median)), (worst, int(gaps[worst].argmax()))
        calm, lowest = (self._shown(c, number, ours[c], theirs[c]) for c, number in picks)
        return [calm, lowest._replace(film=self._film(worst, lowest.facts))]

    def _shown(
        self, condition: Condition, i: int, ours: Episodes, theirs: Episodes
    ) -> ShownEpisode:
        with Evaluator(self.source, self.engine, self.settings, len(ours.returns)) as evaluator:
            trace = ActionTrace.of(
                evaluator.under(condition.disturbances), self.acting, self.teacher, i
            )
        paired = {"seed": evaluator.seed + i, "teacher_return": theirs.returns[i]}
        return self._described(trace, condition, ours, i, paired)

    def _played_anew(self, condition: Condition, quantile: float) -> ShownEpisode:
        """Where no episode can be repeated: of some more, the one at this quantile of returns."""
        with Evaluator(self.source, self.engine, self.settings, _TRACED_EPISODES) as calm:
            evaluator, copies = calm.under(condition.disturbances), list(range(calm.envs.count))
            traces, ours = ActionTrace.of_copies(
                evaluator, self.acting, self.teacher, copies, calm.seed
            )
        i = int(np.argsort(ours.returns)[int(quantile * len(copies))])
        return self._described(traces[i], condition, ours, i, {"among": len(copies)})

    def _described(
        self, trace: ActionTrace, condition: Condition, ours: Episodes, i: int, more: Tree
    ) -> ShownEpisode:
        facts = {
            "condition": condition.description,
            "student_return": ours.returns[i],
            "length": int(ours.lengths[i]),
            "ended_early": bool(ours.ended_early[i]),
        }
        names = names_of(self.problem.actions.space) or names_of(self.acting.action_space)
        return ShownEpisode(facts | more, trace.student, trace.teacher, trace.dt, names)

    def _film(self, condition: Condition, facts: Tree) -> bytes | str:
        """The film, or why there is none."""
        seconds = self.options.film_seconds
        if not seconds:
            return ""
        log.info("Filming the worst episode.")
        source = replace(self.source, disturbances=condition.disturbances)
        players = {
            who: policy_player(each, self.engine.forward(each))
            for who, each in {"teacher": self.teacher, "student": self.acting}.items()
        }
        try:
            made = film(source, players, facts["seed"], facts["length"] - 1, seconds)
            if not any(made.frames.values()):
                raise InputError("the environment does not repeat an episode from its seed.")
        except Exception as error:  # whatever drawing raises, the figures are still of use
            why = str(error) or "the environment has no `render` method."
            log.info("There is no film: %s", why)
            return why
        return animation(made.frames, made.steps, made.fps)

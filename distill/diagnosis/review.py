"""The episodes that a report plays: teacher and student, calm and under each disturbance."""

import logging
from dataclasses import dataclass, replace
from typing import cast

import msgspec
import numpy as np

from distill.arrays import Tree
from distill.diagnosis.fidelity import LabelledStates
from distill.diagnosis.replay import Trace, film
from distill.errors import InputError
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import (
    CALM,
    Condition,
    condition_rows,
    conditions_of,
    play_in,
)
from distill.evaluation.episodes import Episodes, policy_player
from distill.evaluation.evaluator import Evaluator, evaluators
from distill.evaluation.results import CaseResult, summarise
from distill.evaluation.sizing import sized
from distill.jobs.reference import fitted_to_all
from distill.names import names_of
from distill.policies.cases import Cases, about
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.reports.episode import animation
from distill.reports.page import ShownEpisode
from distill.settings.schema import PageSettings, StudentSettings
from distill.training.engine import Engine

log = logging.getLogger(__name__)

_TRACED_EPISODES = 32


@dataclass
class Review:
    """Every case is scored. The one with the lowest score, `case`, is then looked at in detail."""

    student: NetworkPolicy
    cases: Cases
    engine: Engine
    settings: StudentSettings  # `robust` is enabled if the disturbances count towards the score
    options: PageSettings
    is_as_trained: bool  # with the run's own teachers and environments, which it checked

    def __post_init__(self) -> None:
        engine, settings, taught = self.engine, self.settings, self.cases.taught
        if settings.robust.enabled:
            robust = sized(settings.robust, taught, engine, settings)
            self.settings = settings = msgspec.structs.replace(settings, robust=robust)
        log.info("Playing %d episodes with each policy.", settings.eval.episodes)
        with evaluators(self.cases.sources, engine, settings) as by_case:
            self.student = cast(NetworkPolicy, fitted_to_all(self.student, by_case))
            results = {}
            for case in taught:
                evaluator = by_case[case.name]
                with about(case.name):
                    if not self.is_as_trained:
                        Baseline.measure(evaluator, case.teacher, case.name)
                player = evaluator.player(self.student.told(case.name))
                results[case.name] = CaseResult.play(evaluator, case, player, settings.robust)
            self.score_summary = summarise(list(results.values()))
            worst = results[self.score_summary.get("worst_teacher", "")]
            self.case, self.baseline = worst.case, worst.baseline
            self.source, self.teacher, name, _ = worst.case
            self.told = self.student.told(name)
            visited = by_case[name]
            if not self.baseline.is_paired:  # its hundreds of copies would fill the memory
                visited = Evaluator(self.source, engine, settings, _TRACED_EPISODES)
            self.teacher_states, self.own_states = (
                LabelledStates.visited(visited, self.told, self.teacher, by_teacher)
                for by_teacher in (True, False)
            )
        self.policies: dict[str, Policy] = {"teacher": self.teacher, "student": self.told}
        self.disturbed = {"teacher": worst.teacher, "student": worst.student}
        self.calm = {who: played[CALM] for who, played in self.disturbed.items()}
        self.disturbed_episodes = settings.eval.episodes
        if not settings.robust.enabled:
            self._disturb_for_the_table()

    def _disturb_for_the_table(self) -> None:
        enabled = msgspec.structs.replace(self.settings.robust, enabled=True)
        robust = sized(enabled, [self.case], self.engine, self.settings)
        self.disturbed_episodes = count = min(self.options.episodes, self.settings.eval.episodes)
        with Evaluator(self.source, self.engine, self.settings, count) as evaluator:
            for who, policy in self.policies.items():
                played = play_in(evaluator, evaluator.player(policy), conditions_of(robust)[1:])
                self.disturbed[who] = {CALM: self.calm[who].first(count), **played}

    def rows(self) -> list[Tree]:
        return condition_rows(self.baseline, self.disturbed["student"], self.disturbed["teacher"])

    def episodes_to_show(self) -> list[ShownEpisode]:
        """The student's median calm episode, and the one in which it is furthest behind."""
        ours, theirs = (
            {**self.disturbed[who], CALM: self.calm[who]} for who in ("student", "teacher")
        )
        if not self.baseline.is_paired:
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
            trace = Trace.of(evaluator.under(condition.disturbances), self.told, self.teacher, i)
        paired = {"seed": evaluator.seed + i, "teacher_return": theirs.returns[i]}
        return self._described(trace, condition, ours, i, paired)

    def _played_anew(self, condition: Condition, quantile: float) -> ShownEpisode:
        """Where no episode can be repeated: of some more, the one at this quantile of returns."""
        with Evaluator(self.source, self.engine, self.settings, _TRACED_EPISODES) as calm:
            evaluator, copies = calm.under(condition.disturbances), list(range(calm.envs.count))
            traces, ours = Trace.of_copies(evaluator, self.told, self.teacher, copies, calm.seed)
        i = int(np.argsort(ours.returns)[int(quantile * len(copies))])
        return self._described(traces[i], condition, ours, i, {"among": len(copies)})

    def _described(
        self, trace: Trace, condition: Condition, ours: Episodes, i: int, more: Tree
    ) -> ShownEpisode:
        facts = {
            "condition": condition.description,
            "student_return": ours.returns[i],
            "length": int(ours.lengths[i]),
            "ended_early": bool(ours.ended_early[i]),
        }
        names = names_of(self.cases.actions.space) or names_of(self.told.action_space)
        return ShownEpisode(facts | more, trace.student, trace.teacher, trace.dt, names)

    def _film(self, condition: Condition, facts: Tree) -> bytes | str:
        """The film, or why there is none."""
        if not (seconds := self.options.film_seconds):
            return ""
        log.info("Filming the worst episode.")
        source = replace(self.source, disturbances=condition.disturbances)
        players = {
            who: policy_player(each, self.engine.forward(each))
            for who, each in self.policies.items()
        }
        try:
            made = film(source, players, facts["seed"], facts["length"] - 1, seconds)
            if not any(made.frames.values()):
                raise InputError("the environment does not repeat an episode from its seed.")
        except Exception as error:  # whatever drawing raises, the figures are still of use
            log.info(
                "There is no film: %s",
                why := str(error) or "the environment has no `render` method.",
            )
            return why
        return animation(made.frames, made.steps, made.fps)

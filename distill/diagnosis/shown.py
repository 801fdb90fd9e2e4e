"""The episodes that a report's page shows: which ones, their actions and their films."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from distill.arrays import Array, Tree
from distill.diagnosis.replay import ActionTrace, film
from distill.diagnosis.review import TRACED_EPISODES, Review
from distill.errors import InputError
from distill.evaluation.comparison import Comparison
from distill.evaluation.conditions import CALM, Condition
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.play import policy_player
from distill.evaluation.rounds import ROUND
from distill.names import names_of
from distill.reports.episode import animation
from distill.reports.page import ShownEpisode, ShownEpisodes

log = logging.getLogger(__name__)

_WALK_UP_SECONDS = 1.0  # before a robot reaches its first step, and so before that film begins


def episodes_to_show(review: Review) -> ShownEpisodes:
    """The student's median calm episode, its worst, and its worst on its hardest ground."""
    played = {**review.disturbed.by_condition, CALM: review.calm}
    replays = _Replays(review, played)
    if not review.calm.baseline.is_paired:
        worst = max(played, key=lambda each: _gaps(played[each]).mean())
        return ShownEpisodes(replays.played_anew(CALM, 0.5), replays.played_anew(worst, 0.0))
    returns = review.calm.student.returns
    calm = replays.numbered(CALM, int(np.argsort(returns)[len(returns) // 2]))
    worst = max(played, key=lambda each: _gaps(played[each]).max())
    scores = review.disturbed.scores
    grounds = [each for each in scores if each.disturbances and each.disturbances.has_ground]
    hardest = min(grounds, key=lambda each: scores[each].value, default=None)
    lowest = replays.worst_filmed(worst)
    if hardest is None:
        return ShownEpisodes(calm, lowest)
    if hardest == worst:
        return ShownEpisodes(calm, lowest._replace(film=""), lowest)
    return ShownEpisodes(calm, lowest, replays.worst_filmed(hardest))


def _gaps(comparison: Comparison) -> Array:
    """How far the student is behind its teacher, in each episode."""
    return comparison.teacher.returns - comparison.student.returns


@dataclass(frozen=True)
class _Replays:
    review: Review
    played: dict[Condition, Comparison]

    def numbered(self, condition: Condition, i: int) -> ShownEpisode:
        """That episode again, in as many copies as it was first played in."""
        review, ours = self.review, self.played[condition].student
        with self._opened(ROUND if review.scorer.plays_rounds else len(ours)) as evaluator:
            disturbed = evaluator.under(condition.disturbances)
            trace = ActionTrace.of(disturbed, review.acting, review.teacher, i)
        theirs = self.played[condition].teacher
        paired = {"seed": evaluator.seed + i, "teacher_return": theirs.returns[i]}
        return self._described(trace, condition, ours, i, paired)

    def worst_filmed(self, condition: Condition) -> ShownEpisode:
        shown = self.numbered(condition, int(_gaps(self.played[condition]).argmax()))
        return shown._replace(film=self._film(condition, shown))

    def played_anew(self, condition: Condition, quantile: float) -> ShownEpisode:
        """Where no episode can be repeated: of some more, the one at this quantile of returns."""
        with self._opened(TRACED_EPISODES) as calm:
            evaluator, copies = calm.under(condition.disturbances), list(range(calm.envs.count))
            traces, ours = ActionTrace.of_copies(
                evaluator, self.review.acting, self.review.teacher, copies, calm.seed
            )
        i = int(np.argsort(ours.returns)[int(quantile * len(copies))])
        return self._described(traces[i], condition, ours, i, {"among": len(copies)})

    def _opened(self, episodes: int) -> Evaluator:
        return Evaluator(self.review.source, self.review.engine, self.review.settings, episodes)

    def _described(
        self, trace: ActionTrace, condition: Condition, ours: Episodes, i: int, more: Tree
    ) -> ShownEpisode:
        facts = {
            "condition": condition.description,
            "student_return": ours.returns[i],
            "length": int(ours.lengths[i]),
            "ended_early": bool(ours.ended_early[i]),
        }
        review = self.review
        names = names_of(review.problem.actions.space) or names_of(review.acting.action_space)
        return ShownEpisode(facts | more, trace.student, trace.teacher, trace.dt, names)

    def _film(self, condition: Condition, shown: ShownEpisode) -> bytes | str:
        """The film of the episode's end, or why there is none."""
        review, seconds, steps = (
            self.review,
            self.review.options.film_seconds,
            shown.facts["length"],
        )
        if not seconds:
            return ""
        log.info("Filming the worst episode: %s.", condition.description)
        source = replace(review.source, disturbances=condition.disturbances)
        if source.disturbances and source.disturbances.has_ground:
            # Unless it falls, the part to see is the first, in which it heads across the ground.
            first_part = round((_WALK_UP_SECONDS + seconds) / shown.dt)
            steps = steps if shown.facts["ended_early"] else min(steps, first_part)
        players = {
            who: policy_player(each, review.engine.forward(each))
            for who, each in {"teacher": review.teacher, "student": review.acting}.items()
        }
        try:
            made = film(source, players, shown.facts["seed"], steps - 1, seconds)
            if not any(made.frames.values()):
                raise InputError("the environment does not repeat an episode from its seed.")
        except Exception as error:  # whatever drawing raises, the figures are still of use
            why = str(error) or "the environment has no `render` method."
            log.info("There is no film: %s", why)
            return why
        return animation(made.frames, made.steps, made.fps)

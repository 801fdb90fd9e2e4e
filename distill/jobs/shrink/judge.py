"""Scoring a search's candidates: screening on a few episodes, and confirming on fresh ones.

With --robust a candidate must pass in every condition, so scoring stops at the first that it fails.
"""

from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from distill.arrays import Tree
from distill.errors import InputError
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import CALM, Condition, conditions_of, play_in, worst_case
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.score import Forecast, expected_margin, forecast
from distill.jobs.export.closed_loop import file_player
from distill.jobs.shrink.exported import ExportedForm
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.shapes import Candidate, Verdict
from distill.seeds import SELECTION_SEED
from distill.training.engine import Engine

_BASELINE_EPISODES, _FIRST_EPISODES = 200, 12
_HOPELESS_GAP = 0.25  # below the score to keep


class Screening(NamedTuple):
    score: float
    low: float
    high: float
    episodes: int
    verdict: Verdict
    worst_condition: str


class Judge:
    """Its fields are only read, so several threads may use it at once."""

    def __init__(self, form: ExportedForm, engine: Engine) -> None:
        settings, source, teacher = form.settings, form.source, form.teacher
        self.form, self.settings, self.source, self.teacher = form, settings, source, teacher
        few, final, started = settings.shrink.episodes, settings.eval.episodes, perf_counter()
        # These episodes only set the scale of the candidates' scores, so they are capped.
        episodes = max(few, min(final, _BASELINE_EPISODES))
        with Evaluator(source, engine, settings, episodes, SELECTION_SEED) as evaluator:
            self.baselines = {CALM: (calm := Baseline.measure(evaluator, teacher))}
        if lack := calm.lack_of_scale:
            raise InputError(
                f"{lack}, so there is no score to keep. "
                "Check it with `distill inspect` and `distill evaluate`."
            )
        # About how long a confirmation will take.
        self.expected_seconds = 1.5 * (perf_counter() - started) * max(1, final / episodes)
        if disturbed := conditions_of(settings.robust)[1:]:
            started = perf_counter()
            with Evaluator(source, engine, settings, few, SELECTION_SEED) as evaluator:
                played = play_in(evaluator, evaluator.player(teacher), disturbed)
            self.expected_seconds += 1.7 * (perf_counter() - started) * final / few
            self.baselines |= {each: calm.with_teacher(played[each]) for each in disturbed}
        for condition, baseline in self.baselines.items():
            if lack := baseline.lack_of_scale:
                raise InputError(
                    f"with {condition.description} {lack}, so there is no score to keep. "
                    f"Lower robust.{condition.kind}."
                )

    def screen(self, engine: Engine, policy: Policy, earlier: Sequence[Candidate]) -> Screening:
        """Score the policy on more and more episodes, for as long as it may still pass."""
        keep, episodes = self.settings.shrink.keep, self.settings.shrink.episodes
        returns = {condition: np.zeros(0) for condition in self._hardest_first(earlier)}
        forecasts: dict[Condition, Forecast] = {}

        def margin(condition: Condition, errors: float) -> float:
            """How far its score, plus this many standard errors, is above what will confirm."""
            value, error, spread = forecasts[condition]
            needed = keep + expected_margin(spread, self.settings.eval.episodes)
            return value + errors * error - needed

        def result(condition: Condition, verdict: Verdict) -> Screening:
            value, paired = (
                forecasts[condition].value,
                self.baselines[condition].score(returns[condition]),
            )
            # On a few episodes the teacher may have no clear lead; then the score is unknown.
            low, high = (paired and paired.interval) or (0.0, 1.0)
            count = len(returns[condition])
            return Screening(
                value, min(low, value), max(high, value), count, verdict, condition.kind
            )

        done = 0
        for total in sorted({min(_FIRST_EPISODES, episodes), episodes // 2, episodes}):
            count, seed, done = total - done, SELECTION_SEED + done, total
            with Evaluator(self.source, engine, self.settings, count, seed) as evaluator:
                for each in sorted(forecasts, key=lambda c: margin(c, 0)) or list(returns):
                    more = evaluator.under(each.disturbances).returns(policy)
                    returns[each], baseline = np.append(returns[each], more), self.baselines[each]
                    forecasts[each] = forecast(returns[each], baseline.teacher, baseline.floor)
                    if forecasts[each].value < min(keep, 1) - _HOPELESS_GAP:
                        return result(each, "hopeless")
                    if margin(each, -0.5 if total == episodes else 1) < 0:
                        return result(each, "short")
        return result(min(forecasts, key=lambda each: forecasts[each].value), "promising")

    def confirm(
        self,
        engine: Engine,
        policy: NetworkPolicy,
        seed: int,
        earlier: Sequence[Candidate],
        to_the_end: bool,
    ) -> Tree:
        """The policy's `returns` from this seed, the `result` for a summary, and if it `passed`.

        With --integer or --target it is the policy's C `header` that plays.
        """
        built, cost = self.form.built(policy, engine) if self.form.is_confirmed else (None, None)
        with Evaluator(self.source, engine, self.settings, seed=seed) as evaluator:
            runner = built and built.runner
            player = file_player(runner, policy) if runner else evaluator.player(policy)
            ours, theirs = (
                {CALM: evaluator.play(player)},
                {CALM: evaluator.play_policy(self.teacher)},
            )
            baseline, returns = Baseline.beside(evaluator, theirs[CALM]), ours[CALM].returns
            result = ours[CALM].describe() | {"episodes": len(returns)}
            result |= baseline.score_summary(returns) | ({"target": cost} if cost else {})
            for condition in self._hardest_first(earlier) if self.settings.robust.enabled else ():
                if condition != CALM and (to_the_end or self._passes(result)):
                    disturbed = evaluator.under(condition.disturbances)
                    ours[condition] = disturbed.play(player)
                    theirs[condition] = disturbed.play_policy(self.teacher)
                in_order = {each: ours[each] for each in self.baselines if each in ours}
                result |= worst_case(baseline, in_order, theirs)
        header = built and built.content.decode()
        return {
            "returns": returns,
            "result": result,
            "passed": self._passes(result),
            "header": header,
        }

    def is_complete(self, result: Tree) -> bool:
        """Whether a confirmation played every condition."""
        return len(result.get("conditions", [CALM])) == len(self.baselines)

    def _passes(self, result: Tree) -> bool:
        intervals = [each["score_interval"] for each in (result, *result.get("conditions", ()))]
        keeps = all(each is not None and each[0] >= self.settings.shrink.keep for each in intervals)
        return keeps and self.form.fits(result.get("target", {}))

    def _hardest_first(self, earlier: Sequence[Candidate]) -> list[Condition]:
        """By how recently each gave a candidate its score."""
        latest = {each.worst_condition: i for i, each in enumerate(earlier)}
        return sorted(self.baselines, key=lambda each: -latest.get(each.kind, -1))

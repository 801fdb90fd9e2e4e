"""Scoring a search's candidates: screening on a few episodes, and confirming on fresh ones.

A candidate must pass in every case and condition, so scoring stops at the first that it fails.
"""

from collections.abc import Iterable, Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from distill.arrays import Tree
from distill.errors import InputError
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import CALM, Condition, conditions_of, play_in
from distill.evaluation.episodes import Episodes, Player
from distill.evaluation.evaluator import Evaluator, evaluators
from distill.evaluation.results import CaseResult, summarise
from distill.evaluation.score import Forecast, expected_margin, forecast
from distill.jobs.export.closed_loop import file_player
from distill.jobs.shrink.exported import ExportedForm
from distill.policies.cases import Case, about
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.shapes import Candidate, Verdict
from distill.seeds import SELECTION_SEED
from distill.training.engine import Engine

_BASELINE_EPISODES, _FIRST_EPISODES = 200, 12
_HOPELESS_GAP = 0.25  # below the score to keep


Test = tuple[str, Condition]  # a case's name, and a condition in its environment


class Screening(NamedTuple):
    score: float
    low: float
    high: float
    episodes: int
    verdict: Verdict
    worst_condition: str
    worst_teacher: str


class Judge:
    """Its fields are only read, so several threads may use it at once."""

    def __init__(self, form: ExportedForm, engine: Engine) -> None:
        self.form, self.settings, self.cases = form, form.settings, form.cases
        # Without seeds, the teacher's first episodes serve every confirmation as well as new ones.
        self.is_paired = all(case.source.vec_env is None for case in self.cases.taught)
        self.baselines: dict[Test, Baseline] = {}
        self.expected_seconds = 0.0  # about how long a confirmation will take
        for case in self.cases.taught:
            with about(case.name, warnings=True):
                measured = self._measure_teacher(case, engine)
            self.baselines |= {(case.name, each): measured[each] for each in measured}

    def _measure_teacher(self, case: Case, engine: Engine) -> dict[Condition, Baseline]:
        settings, (source, teacher, name, _) = self.settings, case
        few, final, started = settings.shrink.episodes, settings.eval.episodes, perf_counter()
        # These episodes only set the scale of the candidates' scores, so they are capped.
        episodes = max(few, min(final, _BASELINE_EPISODES) if self.is_paired else final)
        with Evaluator(source, engine, settings, episodes, SELECTION_SEED) as evaluator:
            baselines = {CALM: (calm := Baseline.measure(evaluator, teacher, name))}
        if lack := calm.lack_of_scale:
            raise InputError(
                f"{lack}, so there is no score to keep. "
                "Check it with `distill inspect` and `distill evaluate`."
            )
        if settings.integer.enabled and calm.observations is not None:
            self.form.check_scales(case, calm.observations)
        plays = 1.5 if self.is_paired else 0.4  # a confirmation's, for each of those above
        self.expected_seconds += plays * (perf_counter() - started) * max(1, final / episodes)
        if disturbed := conditions_of(settings.robust)[1:]:
            started = perf_counter()
            with Evaluator(source, engine, settings, few, SELECTION_SEED) as evaluator:
                played = play_in(evaluator, evaluator.player(teacher), disturbed)
            self.expected_seconds += 1.7 * (perf_counter() - started) * final / few
            baselines |= {each: calm.with_teacher(played[each]) for each in disturbed}
        for condition, baseline in baselines.items():
            if lack := baseline.lack_of_scale:
                raise InputError(
                    f"with {condition.description} {lack}, so there is no score to keep. "
                    f"Lower robust.{condition.kind}."
                )
        return baselines

    def screen(self, engine: Engine, policy: Policy, earlier: Sequence[Candidate]) -> Screening:
        """Score the policy on more and more episodes, for as long as it may still pass."""
        keep, episodes = self.settings.shrink.keep, self.settings.shrink.episodes
        returns = {test: np.zeros(0) for test in self._hardest_first(earlier)}
        forecasts: dict[Test, Forecast] = {}

        def margin(test: Test, errors: float) -> float:
            """How far its score, plus this many standard errors, is above what will confirm."""
            value, error, spread = forecasts[test]
            needed = keep + expected_margin(spread, self.settings.eval.episodes)
            return value + errors * error - needed

        def result(test: Test, verdict: Verdict) -> Screening:
            value, paired = forecasts[test].value, self.baselines[test].score(returns[test])
            # On a few episodes the teacher may have no clear lead; then the score is unknown.
            low, high = (paired and paired.interval) or (0.0, 1.0)
            (name, condition), interval = test, (min(low, value), max(high, value))
            return Screening(value, *interval, len(returns[test]), verdict, condition.kind, name)

        # A simulator takes as long for a few episodes as for one on each of its copies.
        done, fewer = 0, {min(_FIRST_EPISODES, episodes), episodes // 2} if self.is_paired else ()
        for total in sorted({*fewer, episodes}):
            count, seed, done = total - done, SELECTION_SEED + done, total
            with evaluators(self.cases.sources, engine, self.settings, count, seed) as by_case:
                for test in sorted(forecasts, key=lambda each: margin(each, 0)) or list(returns):
                    (name, condition), baseline = test, self.baselines[test]
                    more = by_case[name].under(condition.disturbances).returns(policy.told(name))
                    returns[test] = np.append(returns[test], more)
                    forecasts[test] = forecast(returns[test], baseline.teacher, baseline.floor)
                    if forecasts[test].value < min(keep, 1) - _HOPELESS_GAP:
                        return result(test, "hopeless")
                    if margin(test, -0.5 if total == episodes else 1) < 0:
                        return result(test, "short")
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
        runner, costs = built and built.runner, {"target": cost} if cost else {}
        tests, results = self._hardest_first(earlier), dict[str, CaseResult]()
        cases, may_pass = {case.name: case for case in self.cases.taught}, self._passes(costs)
        for name in dict.fromkeys(name for name, _ in tests):
            if results and not (may_pass or to_the_end):
                break
            case, told = cases[name], policy.told(name)
            with Evaluator(case.source, engine, self.settings, seed=seed) as evaluator:
                player = file_player(runner, told) if runner else evaluator.player(told)
                disturbed = (each for of, each in tests if of == name and each != CALM)
                for results[name] in self._play(evaluator, case, player, disturbed):
                    may_pass = may_pass and self._passes(results[name].figures())
                    if not (may_pass or to_the_end):
                        break
        in_order = [results[name] for name in cases if name in results]
        return {
            "returns": in_order[0].student[CALM].returns,
            "result": summarise(in_order) | costs,
            "passed": may_pass,
            "header": built and built.content.decode(),
        }

    def _play(
        self, evaluator: Evaluator, case: Case, player: Player, disturbed: Iterable[Condition]
    ) -> Iterator[CaseResult]:
        """The case's result so far, after its calm episodes and after each condition."""
        ours, theirs = dict[Condition, Episodes](), dict[Condition, Episodes]()
        robust, baseline = self.settings.robust, self.baselines[case.name, CALM]
        for condition in (CALM, *disturbed):
            ours |= play_in(evaluator, player, [condition])
            if self.is_paired or robust.enabled:
                theirs |= play_in(evaluator, evaluator.player(case.teacher), [condition])
            if condition == CALM and self.is_paired:
                baseline = Baseline.beside(evaluator, theirs[CALM])
            elif condition == CALM and robust.enabled:
                baseline = baseline.with_teacher(theirs[CALM])
            in_order = {each: ours[each] for each in conditions_of(robust) if each in ours}
            yield CaseResult(case, baseline, in_order, theirs, robust.enabled)

    def is_complete(self, result: Tree) -> bool:
        """Whether a confirmation played every condition of every case."""
        played = (each.get("conditions", [CALM]) for each in result.get("teachers", [result]))
        return sum(map(len, played)) == len(self.baselines)

    def _passes(self, figures: Tree) -> bool:
        scored = (each for each in (figures, *figures.get("conditions", ())) if "score" in each)
        intervals = [each["score_interval"] for each in scored]
        keeps = all(each is not None and each[0] >= self.settings.shrink.keep for each in intervals)
        return keeps and ("target" not in figures or self.form.fits(figures["target"]))

    def _hardest_first(self, earlier: Sequence[Candidate]) -> list[Test]:
        """By how recently each gave a candidate its score."""
        latest = {(each.worst_teacher, each.worst_condition): i for i, each in enumerate(earlier)}
        return sorted(self.baselines, key=lambda test: -latest.get((test[0], test[1].kind), -1))

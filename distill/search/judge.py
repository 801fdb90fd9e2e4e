"""Scoring a search's candidates: screening on a few episodes, and confirming on fresh ones.

A candidate must pass in every case and condition, so scoring stops at the first that it fails.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from time import perf_counter
from typing import NamedTuple

from msgspec.structs import replace

from distill.arrays import Array, Floats, Tree
from distill.case_names import naming_case
from distill.errors import InputError
from distill.evaluation.behaviour import chattering, more_failures
from distill.evaluation.case import Case
from distill.evaluation.comparison import Baseline, CaseComparison, Comparison, Scorecard
from distill.evaluation.conditions import CALM, Condition, conditions_of
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator, evaluators
from distill.evaluation.score import Forecast, episodes_to_show, expected_margin, forecast
from distill.evaluation.success_gate import refuse_if_unreported, too_few_successes
from distill.export.building.players import file_player
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.reports.results import scorecard_json
from distill.runs.shapes import Candidate, Verdict
from distill.search.episodes import USUAL_SHARE
from distill.search.exported import ExportedForm
from distill.search.fresh_episodes import FreshEpisodes
from distill.search.pausing import Pausable
from distill.seeds import SELECTION_SEED
from distill.training.engine import Engine

_BASELINE_EPISODES, _FIRST_EPISODES = 200, 16
_SCALE_ERROR = 0.015  # of the teacher's lead over the floor; above it, the teacher plays more
_UNSEEN_FAILURES = (
    0.7  # episodes; with none seen, the true share is below this in half of all cases
)
# A confirmation's time, as a multiple of the time that the teacher took on as many episodes. With
# seeds, both policies play, and a small student is quicker than its teacher. Without, the student
# alone plays, where that first time covered the teacher and both floors.
_PAIRED_CONFIRMATION, _UNPAIRED_CONFIRMATION = 1.7, 0.4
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
    shortfall: str = ""  # why it fails, if not for its score

    @property
    def passes(self) -> bool:
        return self.verdict == "promising"


class Judge:
    """Its fields are only read, so several threads may use it at once."""

    def __init__(
        self,
        form: ExportedForm,
        engine: Engine,
        saved: Tree | None = None,
        is_resumed: bool = False,
    ) -> None:
        """With the `snapshot` of an earlier one, the teacher need not play again."""
        self.form, self.settings, self.problem = form, form.settings, form.problem
        # Without seeds, the teacher's first episodes serve every confirmation as well as new ones.
        self.is_paired = self.problem.is_paired
        self.baselines: dict[Test, Baseline] = {}
        self.teacher_observations: dict[str, Floats | None] = {}
        self.expected_seconds = 0.0  # about how long a confirmation will take
        # Without seeds, these episodes are the confirmations' too, so they must be up to date.
        if saved and self.is_paired and saved["episodes"] == self.settings.eval.episodes:
            tests = product(self.problem.sources, conditions_of(self.settings.robust))
            for test, fields in zip(tests, saved["baselines"], strict=True):
                teacher = Episodes(**fields["teacher"])
                self.baselines[test] = Baseline(**fields | {"teacher": teacher})
            self.teacher_observations = saved["teacher_observations"]
            return
        for case in self.problem.cases:
            with naming_case(case.name):
                measured = self._measure_teacher(case, engine, is_resumed)
            self.baselines |= {(case.name, each): measured[each] for each in measured}

    @property
    def calm_baselines(self) -> dict[str, Baseline]:
        return {name: self.baselines[name, CALM] for name in self.problem.sources}

    @property
    def failure_cost(self) -> float:
        return max(each.failure_cost for each in self.baselines.values())

    def confirm_on(self, episodes: int) -> None:
        """Before the search: change the episodes of a confirmation."""
        self.expected_seconds *= episodes / self.settings.eval.episodes
        self.settings = replace(self.settings, eval=replace(self.settings.eval, episodes=episodes))
        self.form = ExportedForm(self.settings, self.problem)

    def snapshot(self) -> Tree:
        return {
            "episodes": self.settings.eval.episodes,
            "baselines": [asdict(each) for each in self.baselines.values()],
            "teacher_observations": self.teacher_observations,
        }

    def _measure_teacher(
        self, case: Case, engine: Engine, is_resumed: bool
    ) -> dict[Condition, Baseline]:
        settings, source = self.settings, case.source
        few, final, started = settings.shrink.episodes, settings.eval.episodes, perf_counter()
        # These episodes only set the scale of the candidates' scores, so they are capped. The cap
        # does not follow `eval.episodes`, which they may raise: the run's config must repeat it.
        episodes, most = max(few, 0 if self.is_paired else final), _BASELINE_EPISODES
        if settings.shrink.keep < 1:
            most = min(most, episodes_to_show(settings.shrink.keep, USUAL_SHARE))
        if settings.shrink.keep >= 1 or not self.is_paired:
            most = min(most, final)
        alone = dataclasses.replace(self.problem, cases=[case])
        scorer = alone.scorer(engine, settings, episodes, SELECTION_SEED)
        scorer.check_teachers(are_accepted=is_resumed)
        calm, observations = scorer.baseline(case), scorer.teacher_observations(case)
        self.teacher_observations[case.name] = observations
        if calm.distinct:
            raise InputError(
                f"reset() of {source.name} replays the same starts, so a winner could only be "
                "confirmed on the episodes that chose it. Make reset() draw new starts, as by "
                "splitting its random key, or train one size with `distill student`."
            )
        if episodes < most and (not calm.has_scale or calm.error_of_scale > _SCALE_ERROR):
            more = scorer.on_seeds(SELECTION_SEED + episodes, most - episodes).baseline(case)
            calm, episodes = calm.extended(more), most
        if self.settings.shrink.min_success:
            refuse_if_unreported(calm.teacher)
        baselines = {CALM: calm}
        if not calm.has_scale:
            raise InputError(
                f"{calm.no_better_than_floor()}, so there is no score to keep. "
                "Check it with `distill inspect` and `distill evaluate`."
            )
        if settings.integer.enabled and observations is not None:
            self.form.check_scales(case, observations)
        cost = _PAIRED_CONFIRMATION if self.is_paired else _UNPAIRED_CONFIRMATION
        self.expected_seconds += cost * (perf_counter() - started) * max(1, final / episodes)
        disturbed = conditions_of(settings.robust)[1:]
        if disturbed:
            started = perf_counter()
            played = scorer.on_seeds(SELECTION_SEED, few).teacher_episodes(case, disturbed)
            self.expected_seconds += _PAIRED_CONFIRMATION * (perf_counter() - started) * final / few
            baselines |= {each: calm.with_teacher(played[each]) for each in disturbed}
        for condition, baseline in baselines.items():
            if not baseline.has_scale:
                raise InputError(
                    f"with {condition.description} {baseline.no_better_than_floor()}, so there is "
                    f"no score to keep. Lower robust.{condition.kind}."
                )
        return baselines

    def screen(
        self, engine: Engine, policy: Policy, earlier: Sequence[Candidate], played: Tree
    ) -> Pausable[Screening]:
        """Score the policy on more and more episodes, until it clearly passes or fails.

        `played` collects the episodes. Given those of an earlier call, it goes on from there.
        """
        keep, episodes = self.settings.shrink.keep, self.settings.shrink.episodes
        parts = {test: list[Episodes]() for test in self._hardest_first(earlier)}
        returns: dict[Test, Array] = {}
        forecasts: dict[Test, Forecast] = {}

        def margin(test: Test, errors: float) -> float:
            """How far its score, plus this many standard errors, is above what will confirm."""
            value, error, spread = forecasts[test]
            return value + errors * error - self.needed(spread)

        def result(test: Test, verdict: Verdict) -> Screening:
            value, paired = forecasts[test].value, self.baselines[test].score(returns[test])
            # On a few episodes the teacher may have no clear lead; then the score is unknown.
            low, high = (paired and paired.interval) or (0.0, 1.0)
            (name, condition), interval = test, (min(low, value), max(high, value))
            return Screening(value, *interval, len(returns[test]), verdict, condition.kind, name)

        # A simulator takes as long for a few episodes as for one on each of its copies.
        done, fewer = 0, {min(_FIRST_EPISODES, episodes), episodes // 2} if self.is_paired else ()
        unclear = list(parts)
        for total in sorted({*fewer, episodes}):
            count, seed, done = total - done, SELECTION_SEED + done, total
            with evaluators(self.problem.sources, engine, self.settings, count, seed) as by_case:
                for test in unclear:
                    (name, condition), baseline = test, self.baselines[test]
                    key = f"{name}/{condition.kind}/{total}/episodes"
                    if key not in played:
                        evaluator = by_case[name].under(condition.disturbances)
                        played[key] = asdict(evaluator.play_policy(policy.in_case(name)))
                        yield
                    parts[test].append(Episodes(**played[key]))
                    so_far = Episodes.joined(parts[test])
                    returns[test] = so_far.returns
                    forecasts[test] = forecast(
                        returns[test], baseline.teacher.returns, baseline.floor
                    )
                    if forecasts[test].value < min(keep, 1) - _HOPELESS_GAP:
                        return result(test, "hopeless")
                    if margin(test, -0.5 if total == episodes else 1) < 0:
                        return result(test, "short")
                    shortfall = self._shortfall(Comparison(so_far, baseline), condition)
                    if shortfall:
                        return result(test, "short")._replace(shortfall=shortfall)
            # A clear pass has room for failures that so few episodes would not show.
            unclear = [test for test in unclear if margin(test, -1.5) < _UNSEEN_FAILURES / total]
            unclear = sorted(unclear, key=lambda each: margin(each, 0))
            if not unclear:
                break
        return result(min(forecasts, key=lambda each: forecasts[each].value), "promising")

    def confirm(
        self,
        engine: Engine,
        policy: NetworkPolicy,
        seed: int,
        earlier: Sequence[Candidate],
        to_the_end: bool,
        played: Tree,
    ) -> Pausable[Tree]:
        """The policy's `returns` from this seed, the `result` for a summary, and if it `passed`.

        With --integer or --target it is the policy's C `header` that plays. `played` is as in
        `screen`.
        """
        built, cost = self.form.built(policy, engine) if self.form.is_confirmed else (None, None)
        runner, costs = built and built.runner, {"target": cost} if cost else {}
        tests, results = self._hardest_first(earlier), dict[str, CaseComparison]()
        cases, may_pass = (
            {case.name: case for case in self.problem.cases},
            not cost or self.form.fits(cost),
        )
        shortfalls: list[str] = []
        for name in dict.fromkeys(name for name, _ in tests):
            if results and not (may_pass or to_the_end):
                break
            case, student = cases[name], policy.in_case(name)
            with Evaluator(case.source, engine, self.settings, seed=seed) as evaluator:
                player = file_player(runner, student) if runner else evaluator.player(student)
                plays = FreshEpisodes(evaluator, case, self.baselines[name, CALM], played)
                for condition in (CALM, *(c for of, c in tests if of == name and c != CALM)):
                    returns = yield from plays.student(player, condition)
                    short = None if to_the_end else self._clear_miss((name, condition), returns)
                    if short:
                        return {"returns": returns, "result": short | costs, "passed": False}
                    results[name] = yield from plays.teacher(condition, self.settings.robust)
                    shortfall = self._shortfall(results[name].by_condition[condition], condition)
                    if shortfall:
                        shortfalls.append(f"in {name}, {shortfall}" if name else shortfall)
                    may_pass = may_pass and not shortfall and self._passes(results[name])
                    if not (may_pass or to_the_end):
                        break
        in_order = [results[name] for name in cases if name in results]
        result = scorecard_json(Scorecard(in_order, self.settings.robust.enabled)) | costs
        if shortfalls:
            result["shortfall"] = shortfalls[0]
        return {
            "returns": in_order[0].calm.student.returns,
            "result": result,
            "passed": may_pass,
            "header": built and built.content.decode(),
        }

    def needed(self, spread: float = 0.0) -> float:
        """About the lowest score that a confirmation passes. `spread` is as in `Forecast`."""
        margin = expected_margin(spread, self.settings.eval.episodes, self.failure_cost)
        return self.settings.shrink.keep + margin

    def _shortfall(self, comparison: Comparison, condition: Condition) -> str | None:
        """Why a candidate with these episodes fails, whatever its score."""
        search, why = self.settings.shrink, None
        student, teacher = comparison.student, comparison.teacher
        if search.check_early_ends:
            # Calm episodes matter most, so the disturbed ones of a case share one test's chance.
            disturbances = len(conditions_of(self.settings.robust)) - 1
            tests = len(self.problem.cases) * (1 if condition == CALM else disturbances)
            why = more_failures(student, teacher, tests)
        if condition == CALM and not why:
            why = too_few_successes([comparison], search.min_success)
        if search.action_rate and not why:
            why = chattering(student, teacher, self.problem.actions.space, search.action_rate)
        return f"with {condition.description}, {why}" if why and condition != CALM else why

    def _clear_miss(self, test: Test, returns: Array) -> Tree | None:
        """A result without the teacher's new episodes, if its earlier ones show that this fails."""
        teacher, (name, condition) = self.baselines[test].teacher.returns, test
        lead = self.baselines[test].lead
        value = 1 + float(returns.mean() - teacher.mean()) / lead
        # The teacher may do worse on the new seeds than on the earlier ones.
        error = float(teacher.std()) / lead * math.sqrt(1 / len(teacher) + 1 / len(returns))
        least_spread = abs(float(returns.std() - teacher.std())) / lead
        if value + 2 * error >= self.needed(least_spread):
            return None
        margin = 2 * math.hypot(error, float(returns.std()) / lead / math.sqrt(len(returns)))
        figures = {"score": value, "score_interval": (value - margin, value + margin)}
        where = {"worst_condition": condition.kind, "worst_teacher": name}
        return figures | where | {"episodes": len(returns), "is_estimate": True}

    def is_complete(self, result: Tree) -> bool:
        """Whether a confirmation played every condition of every case."""
        played = (each.get("conditions", [CALM]) for each in result.get("teachers", [result]))
        return sum(map(len, played)) == len(self.baselines) and "is_estimate" not in result

    def _passes(self, compared: CaseComparison) -> bool:
        scores = [each.score for each in compared.by_condition.values()]
        keep = self.settings.shrink.keep
        return all(each and each.interval and each.interval[0] >= keep for each in scores)

    def _hardest_first(self, earlier: Sequence[Candidate]) -> list[Test]:
        """By how recently each gave a candidate its score."""
        latest = {(each.worst_teacher, each.worst_condition): i for i, each in enumerate(earlier)}
        return sorted(self.baselines, key=lambda test: -latest.get((test[0], test[1].kind), -1))

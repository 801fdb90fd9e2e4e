"""The final test of a candidate: beside its teacher, on seeds that the search has never used."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from distill.evaluation.comparison import Baseline, CaseComparison, Comparison, Scorecard
from distill.evaluation.conditions import CALM, Condition, conditions_of
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator, evaluators
from distill.evaluation.floors import baseline_of
from distill.evaluation.play import Player
from distill.export.building.built import Built
from distill.export.building.players import file_player
from distill.policies.network_policy import NetworkPolicy
from distill.search.advance import Advance, Advancing
from distill.search.baselines import Situation
from distill.search.verdicts import Bar, Finding
from distill.training.engine import Engine

_LOOKS = 3  # for falls, before the teacher has played these seeds


@dataclass(frozen=True)
class Confirmation:
    bar: Bar
    engine: Engine
    policy: NetworkPolicy
    built: Built | None  # with --integer or --target: the header, which then plays in its place
    seed: int
    # Every set of episodes so far, for a checkpoint. Those that it holds are not played again.
    played: dict[str, Episodes] = field(default_factory=dict)

    def run(
        self, situations: Sequence[Situation], to_the_end: bool
    ) -> Advancing[tuple[Finding, Scorecard | None]]:
        """Unless `to_the_end`, it stops at the first failure, and then has no scorecard."""
        bar, problem = self.bar, self.bar.problem
        compared: dict[Situation, Comparison] = {}
        findings: list[Finding] = []
        with evaluators(problem.sources, self.engine, bar.settings, seed=self.seed) as by_case:
            for each in situations:
                result = yield from self._compare(by_case[each.case], each, to_the_end)
                if isinstance(result, Finding):
                    return result, None
                compared[each] = result
                findings.append(self._finding(each, result))
                if not (findings[-1].passes or to_the_end):
                    return findings[-1], None
        conditions = conditions_of(bar.settings.robust)
        cases = [
            CaseComparison(case, {c: compared[Situation(case.name, c)] for c in conditions})
            for case in problem.cases
        ]
        worst = min(findings, key=lambda each: (not each.shortfall, each.score))
        worst = worst._replace(passes=all(each.passes for each in findings))
        return worst, Scorecard(cases, bar.settings.robust.enabled)

    def teacher_returns(self, situation: Situation) -> list[float]:
        keys = sorted(key for key in self.played if key.startswith(f"{situation.key}/teacher/"))
        return [value for key in keys for value in self.played[key].returns.tolist()]

    def _compare(
        self, evaluator: Evaluator, situation: Situation, to_the_end: bool
    ) -> Advancing[Comparison | Finding]:
        """The student plays first, so that a clear miss costs none of the teacher's episodes."""
        name, condition = situation
        student, known = self.policy.in_case(name), self.bar.baselines.by_situation[situation]
        teacher = next(case.teacher for case in self.bar.problem.cases if case.name == name)
        runner = self.built and self.built.runner
        player = file_player(runner, student) if runner else evaluator.player(student)
        ours, theirs = list[Episodes](), list[Episodes]()
        for waves in self._stages(evaluator, situation):
            for wave in waves:
                ours.append((yield from self._play(wave, situation, "student", player)))
                so_far = Episodes.joined(ours)
                if not to_the_end and len(so_far) <= evaluator.episodes:
                    miss = self._clear_miss(situation, so_far)
                    if miss:
                        return miss
            # Without seeds, the teacher's first episodes serve as well as new ones.
            if not (known.is_paired or self.bar.settings.robust.enabled):
                return Comparison(Episodes.joined(ours), known)
            for wave in waves:
                played = yield from self._play(wave, situation, "teacher", wave.player(teacher))
                theirs.append(played)
            floors = self._floors(evaluator, name).with_teacher(Episodes.joined(theirs))
            comparison = Comparison(Episodes.joined(ours), floors)
            if passes_early(self.bar, comparison) and not self.bar.shortfall(comparison, condition):
                break
            if len(so_far) >= evaluator.episodes and is_out_of_reach(
                self.bar, comparison, condition
            ):
                break
        return comparison

    def _stages(self, evaluator: Evaluator, situation: Situation) -> list[list[Evaluator]]:
        """A robot's disturbed episodes go in rounds, since most conditions need only a few.

        Those beyond the usual number go in a few large ones, since each look gives luck a chance.
        """
        disturbed, usual = evaluator.under(situation.condition.disturbances), evaluator.episodes
        if not self.bar.plays_rounds(situation.condition):
            return [list(disturbed.waves())]
        further = range(usual, self.bar.most_episodes(situation.condition), usual)
        return [
            *([wave] for wave in disturbed.waves()),
            *(list(disturbed.on_seeds(first, usual).waves()) for first in further),
        ]

    def _play(
        self, wave: Evaluator, situation: Situation, who: str, player: Player
    ) -> Advancing[Episodes]:
        key = f"{situation.key}/{who}/{wave.seed}/{wave.episodes}"
        if key not in self.played:
            self.played[key] = wave.play_quietly(player)
        yield Advance(int(self.played[key].lengths.sum()))
        return self.played[key]

    def _floors(self, evaluator: Evaluator, case: str) -> Baseline:
        """The search's own, if other seeds would change no score."""
        known = self.bar.baselines.by_situation[Situation(case, CALM)]
        if known.has_steady_floors or not known.is_paired:
            return known
        random, idle = (
            f"{case}/{who}/{self.seed}/{evaluator.episodes}" for who in ("random", "idle")
        )
        if random not in self.played:
            fresh = baseline_of(evaluator, known.teacher)
            self.played[random] = Episodes.of_returns(fresh.random)
            self.played[idle] = Episodes.of_returns(fresh.idle)
        return replace(known, random=self.played[random].returns, idle=self.played[idle].returns)

    def _finding(self, situation: Situation, comparison: Comparison) -> Finding:
        shortfall, score = self.bar.shortfall(comparison, situation.condition), comparison.score
        passes = self.bar.is_cleared(comparison) and not shortfall
        value, interval = (score.value, score.interval) if score else (0.0, None)
        interval = interval or (value, value)
        return Finding(situation, value, interval, comparison.student, passes, shortfall)

    def _clear_miss(self, situation: Situation, ours: Episodes) -> Finding | None:
        """If the teacher's earlier episodes already show that it fails."""
        known, returns = self.bar.baselines.by_situation[situation], ours.returns
        teacher, lead = known.teacher.returns, known.lead
        value = 1 + float(returns.mean() - teacher.mean()) / lead
        error = math.sqrt(teacher.var() / len(teacher) + returns.var() / len(returns)) / lead
        least_spread = abs(float(returns.std() - teacher.std())) / lead
        shortfall = self.bar.shortfall(Comparison(ours, known), situation.condition, looks=_LOOKS)
        needed = self.bar.needed(least_spread, situation.condition)
        if value + error >= needed and not shortfall:
            return None
        # As a whole confirmation's would, the lower end allows for failures that were not seen.
        interval = value - max(2 * error, needed - self.bar.settings.shrink.keep), value + 2 * error
        return Finding(situation, value, interval, ours, False, shortfall)


def passes_early(bar: Bar, comparison: Comparison) -> bool:
    """With so much to spare that looking again and again lets few more students through by luck.

    That is half a standard error, and one more failure than the interval allows for.
    """
    gaps = comparison.gaps
    error, count = float(gaps.std() / np.sqrt(len(gaps))), len(gaps)
    return bar.is_cleared(comparison, by=error / 2 + comparison.baseline.failure_cost / count)


def is_out_of_reach(bar: Bar, comparison: Comparison, condition: Condition) -> bool:
    """Whether it would most likely still fail on all the episodes that it may get."""
    gaps = comparison.gaps
    hopeful = 1 + gaps.mean() + gaps.std() / np.sqrt(len(gaps)) / 2
    is_too_low = hopeful < bar.needed(float(gaps.std()), condition)
    return bool(is_too_low or bar.shortfall(comparison, condition))

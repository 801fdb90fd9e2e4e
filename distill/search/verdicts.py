"""What a candidate must show, and the verdict on what it has shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from distill.evaluation.behaviour import chattering, more_failures
from distill.evaluation.comparison import Comparison
from distill.evaluation.conditions import CALM, Condition, conditions_of
from distill.evaluation.episodes import Episodes
from distill.evaluation.rounds import MOST_TIMES
from distill.evaluation.score import expected_margin
from distill.evaluation.success_gate import too_few_successes
from distill.problem.problem import Problem
from distill.runs.shapes import Candidate, Verdict
from distill.search.baselines import Baselines, Situation
from distill.settings.schema import ShrinkSettings

_HOPELESS_GAP = 0.25  # below the score to keep


class Finding(NamedTuple):
    """A candidate's result in the situation where it did worst."""

    situation: Situation
    score: float
    interval: tuple[float, float]
    played: Episodes
    passes: bool
    shortfall: str = ""  # why it fails, if not for its score


@dataclass(frozen=True)
class Bar:
    settings: ShrinkSettings
    problem: Problem
    baselines: Baselines
    is_adaptive: bool = False  # a robot's disturbed conditions get as many episodes as they need

    def plays_rounds(self, condition: Condition) -> bool:
        return self.is_adaptive and condition != CALM

    def most_episodes(self, condition: Condition) -> int:
        """In a confirmation."""
        return self.settings.eval.episodes * (MOST_TIMES if self.plays_rounds(condition) else 1)

    def needed(self, spread: float = 0.0, condition: Condition = CALM) -> float:
        """About the lowest score that a confirmation passes. `spread` is as in `Forecast`."""
        margin = expected_margin(spread, self.most_episodes(condition), self.baselines.failure_cost)
        return self.settings.shrink.keep + margin

    def is_hopeless(self, score: float) -> bool:
        return score < min(self.settings.shrink.keep, 1) - _HOPELESS_GAP

    def is_cleared(self, comparison: Comparison, by: float = 0.0) -> bool:
        """Whether the lower end of its interval is at least `by` above the score to keep."""
        interval = comparison.score and comparison.score.interval
        return bool(interval and interval[0] >= self.settings.shrink.keep + by)

    def shortfall(self, comparison: Comparison, condition: Condition, looks: int = 1) -> str:
        """Why a candidate with these episodes fails, whatever its score; empty if it does not.

        `looks` is how often its episodes are tested as they come in, which luck must not fail.
        """
        search, why = self.settings.shrink, None
        student, teacher = comparison.student, comparison.teacher
        if search.check_early_ends:
            # Calm episodes matter most, so the disturbed ones of a case share one test's chance.
            disturbances = len(conditions_of(self.settings.robust)) - 1
            tests = len(self.problem.cases) * (1 if condition == CALM else disturbances)
            why = more_failures(student, teacher, tests * looks)
        if condition == CALM and not why:
            why = too_few_successes([comparison], search.min_success)
        if search.action_rate and not why:
            why = chattering(student, teacher, self.problem.actions.space, search.action_rate)
        if why and condition != CALM:
            return f"with {condition.description}, {why}"
        return why or ""

    def hardest_first(self, earlier: Sequence[Candidate]) -> list[Situation]:
        """By how recently each gave a candidate its score."""
        latest = {(each.worst_teacher, each.worst_condition): i for i, each in enumerate(earlier)}
        situations = self.baselines.by_situation
        return sorted(situations, key=lambda s: -latest.get((s.case, s.condition.kind), -1))

    def judged(
        self, candidate: Candidate, found: Finding, fits: bool, is_confirmation: bool = False
    ) -> Candidate:
        """The candidate, with these figures and a verdict. `fits` is about a target's budgets."""
        verdict: Verdict
        if not fits:
            verdict = "too costly"
        elif is_confirmation:
            verdict = "confirmed" if found.passes else "rejected"
        elif found.passes:
            verdict = "promising"
        else:
            verdict = "hopeless" if self.is_hopeless(found.score) else "short"
        return replace(
            candidate,
            verdict=verdict,
            score=found.score,
            low=found.interval[0],
            high=found.interval[1],
            episodes=len(found.played),
            early_ends=found.played.early_ends,
            shortfall=found.shortfall,
            worst_condition=found.situation.condition.kind,
            worst_teacher=found.situation.case,
        )


def unconfirmed(candidate: Candidate, keep: float) -> Candidate:
    """The candidate without its confirmation, which had another number of episodes."""
    if candidate.verdict not in ("confirmed", "rejected"):
        return candidate
    return replace(candidate, verdict="promising" if candidate.score >= keep else "short")

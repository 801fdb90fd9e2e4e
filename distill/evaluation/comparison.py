"""A student's episodes beside its teacher's and the floor's. Every score derives from these.

A `Comparison` is of one case in one condition. A `CaseComparison` has those of all of a case's
conditions, and a `Scorecard` those of all cases. `Scorer` plays them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distill.arrays import Array
from distill.evaluation.case import Case
from distill.evaluation.conditions import CALM, Condition
from distill.evaluation.episodes import Episodes
from distill.evaluation.score import (
    FLOOR_WORDS,
    Score,
    ScoredAgainst,
    is_ahead,
    lowest,
    score,
)

_STEADY_FLOOR = 0.02  # σ of its returns, as a share of the teacher's lead


@dataclass(frozen=True)
class Baseline:
    """The scale of a score: the teacher, random actions and doing nothing, on the same seeds."""

    teacher: Episodes
    random: Array  # returns, as is the next
    idle: Array
    floor_setting: str = "best"  # `eval.floor`: "random", "idle", or the "best" of them
    # Without seeds, episodes of the same number are independent. Their differences then still have
    # the right mean, and the score's interval is valid, only wider.
    is_paired: bool = True
    distinct: int | None = None  # if later episodes only replay the first ones: how many those are

    def with_teacher(self, teacher: Episodes) -> "Baseline":
        """With other episodes of the teacher, and the same floors, cut or repeated to match."""
        random, idle = np.resize(self.random, len(teacher)), np.resize(self.idle, len(teacher))
        return replace(self, teacher=teacher, random=random, idle=idle)

    def extended(self, more: "Baseline") -> "Baseline":
        """With the episodes of the next seeds too."""
        return replace(
            self,
            teacher=Episodes.joined([self.teacher, more.teacher]),
            random=np.append(self.random, more.random),
            idle=np.append(self.idle, more.idle),
        )

    @property
    def floor_name(self) -> str:
        """Which one scores 0: "random" or "idle"."""
        if self.floor_setting != "best":
            return self.floor_setting
        return "idle" if self.idle.mean() > self.random.mean() else "random"

    @property
    def floor(self) -> Array:
        return self.idle if self.floor_name == "idle" else self.random

    @property
    def lead(self) -> float:
        """The teacher's mean return above the floor: the difference between scores of 1 and 0."""
        return float((self.teacher.returns - self.floor).mean())

    @property
    def has_scale(self) -> bool:
        """Whether the teacher beats the floor by more than chance. If not, there is no score."""
        return is_ahead(self.teacher.returns[: self.distinct], self.floor[: self.distinct])

    @property
    def error_of_scale(self) -> float:
        """The standard error of the teacher's lead over the floor, as a share of that lead."""
        leads = self.teacher.returns - self.floor
        return float(leads.std() / np.sqrt(len(leads)) / leads.mean())

    @property
    def has_steady_floors(self) -> bool:
        """Whether other seeds would give so nearly the same floors that no score would show it."""
        return max(float(self.random.std()), float(self.idle.std())) < _STEADY_FLOOR * self.lead

    @property
    def failure(self) -> float:
        """The return of an outright failure, which the score's interval allows for."""
        return float(min(self.random.mean(), self.idle.mean()))

    @property
    def failure_cost(self) -> float:
        """How far below 1 such a failure scores: more than 1, if it is below the floor."""
        return 1 + (float(self.floor.mean()) - self.failure) / self.lead

    def score(self, returns: Array, among: int = 1) -> Score | None:
        """The score of the first seeds' `returns`, as one of `among` multiple comparisons."""
        returns = returns[: self.distinct]
        first = slice(len(returns))
        return score(returns, self.teacher.returns[first], self.floor[first], self.failure, among)

    def no_better_than_floor(self, who: str = "teacher") -> str:
        """Why there is no score, in words."""
        return f"the {who} is no better than {FLOOR_WORDS[self.floor_name]}"


@dataclass(frozen=True)
class Comparison:
    student: Episodes
    baseline: Baseline  # in the same condition; but its floors are always those of calm episodes

    @property
    def gaps(self) -> Array:
        """Each episode's score, less 1."""
        return (self.student.returns - self.teacher.returns) / self.baseline.lead

    @property
    def teacher(self) -> Episodes:
        return self.baseline.teacher

    @cached_property
    def score(self) -> Score | None:
        """0 at the floor's mean return, and 1 at the teacher's."""
        return self.baseline.score(self.student.returns)

    def extended(self, more: "Comparison") -> "Comparison":
        student = Episodes.joined([self.student, more.student])
        return Comparison(student, self.baseline.extended(more.baseline))


@dataclass(frozen=True)
class CaseComparison:
    case: Case
    by_condition: Mapping[Condition, Comparison]  # calm first

    @property
    def calm(self) -> Comparison:
        return self.by_condition[CALM]

    @cached_property
    def scores(self) -> dict[Condition, Score]:
        """A score for each condition in which the teacher beats the floor, if it does when calm."""
        if self.calm.score is None:
            return {}
        pairs = self.by_condition.items()
        return {condition: each.score for condition, each in pairs if each.score is not None}

    @property
    def worst_condition(self) -> Condition | None:
        return min(self.scores, key=lambda condition: self.scores[condition].value, default=None)

    @cached_property
    def score(self) -> Score | None:
        """The score of its worst condition."""
        return self.score_among(1)

    def score_among(self, cases: int) -> Score | None:
        """The score, with its interval corrected for multiple comparisons across `cases` cases."""
        if not self.scores:
            return None
        # The least of several upper ends is too low by chance, unless each allows for the others.
        among = cases * len(self.scores)
        if among == 1:
            return self.calm.score
        scored = (self.by_condition[condition] for condition in self.scores)
        widened = (each.baseline.score(each.student.returns, among) for each in scored)
        return lowest([each for each in widened if each is not None])

    def extended(self, more: "CaseComparison") -> "CaseComparison":
        pairs = self.by_condition.items()
        joined = {key: each.extended(more.by_condition[key]) for key, each in pairs}
        return CaseComparison(self.case, joined)

    def of_teacher(self) -> "CaseComparison":
        """The teacher compared with itself."""
        pairs = self.by_condition.items()
        own = {key: Comparison(each.teacher, each.baseline) for key, each in pairs}
        return CaseComparison(self.case, own)


@dataclass(frozen=True)
class Scorecard:
    cases: Sequence[CaseComparison]
    is_robust: bool = False  # it was asked to cover disturbances, even if none was left
    against: ScoredAgainst = ScoredAgainst.TEACHER

    def __getitem__(self, name: str) -> CaseComparison:
        return next(each for each in self.cases if each.case.name == name)

    @property
    def worst(self) -> CaseComparison:
        """A case that cannot be scored counts as the worst, so that no gate passes without it."""
        return min(self.cases, key=lambda each: each.score.value if each.score else -np.inf)

    @cached_property
    def score(self) -> Score | None:
        """The score of the worst condition in the worst case."""
        if self.worst.score is None or len(self.cases) == 1:
            return self.worst.score
        widened = (each.score_among(len(self.cases)) for each in self.cases)
        return lowest([each for each in widened if each is not None])

    @property
    def why_unscored(self) -> str:
        """A clause on its worst case, for a scorecard that has no score."""
        who = "teacher" if self.against is ScoredAgainst.TEACHER else "policy"
        why = self.worst.calm.baseline.no_better_than_floor(who)
        return f"{why}, so there is no scale to score on"

    def extended(self, more: "Scorecard") -> "Scorecard":
        """With the episodes of the next seeds too."""
        pairs = zip(self.cases, more.cases, strict=True)
        return replace(self, cases=[first.extended(later) for first, later in pairs])

    def of_teacher(self) -> "Scorecard":
        return replace(self, cases=[each.of_teacher() for each in self.cases])

"""Whether a report's student meets its bar."""

from dataclasses import dataclass

from distill.evaluation.score import GOOD_SCORE, Score
from distill.runs.shapes import Outcome
from distill.settings.schema import ShrinkSettings, StudentSettings


def bar_of(stored: StudentSettings, min_score: float | None) -> float:
    if min_score is not None:
        return min_score
    return stored.shrink.keep if isinstance(stored, ShrinkSettings) else GOOD_SCORE


def is_judged_as_a_search(stored: StudentSettings, min_score: float | None) -> bool:
    return isinstance(stored, ShrinkSettings) and min_score is None


@dataclass(frozen=True)
class Verdict:
    bar: float
    by_lower_end: bool  # of the score's interval, which is a search's own rule
    header: Score | None  # for a search in integers: the score of the C that ships
    shortfall: str | None  # why a search failed the student, whatever its score
    score_passed: bool
    too_few_successes: str | None = None  # a clause, if it missed --min-success

    @property
    def passed(self) -> bool:
        return self.score_passed and not self.shortfall and not self.too_few_successes

    @classmethod
    def of(
        cls,
        score: Score | None,
        stored: StudentSettings,
        outcome: Outcome | None,
        min_score: float | None,
    ) -> "Verdict":
        """A search is held to its own bar and rule, unless the user gives a `min_score`."""
        bar, by_lower_end, header, shortfall = bar_of(stored, min_score), False, None, None
        is_in_integers = isinstance(stored, ShrinkSettings) and stored.integer.enabled
        if is_in_integers and outcome and outcome.score is not None:
            header = Score(outcome.score, outcome.score_interval)
        if is_judged_as_a_search(stored, min_score):
            by_lower_end = bool(score and score.interval)
            shortfall = outcome.shortfall if outcome else None

        def meets_the_bar(each: Score) -> bool:
            return (each.interval[0] if by_lower_end and each.interval else each.value) >= bar

        scores_pass = score is not None and all(map(meets_the_bar, filter(None, (score, header))))
        return cls(bar, by_lower_end, header, shortfall, scores_pass)

"""What an exported file must score, and may cost, for it to be written."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from distill.case_names import naming_case
from distill.errors import InputError
from distill.evaluation.comparison import Scorecard
from distill.evaluation.score import GOOD_SCORE, Score, ScoredAgainst
from distill.evaluation.success_gate import too_few_successes
from distill.export.proving.closed_loop import ClosedLoop
from distill.policies.policy import Policy
from distill.problem.playing import recorded_section
from distill.problem.problem import Problem
from distill.reports.search import COST_WORDS
from distill.runs.folder import CONFIG, POLICY, SUMMARY, Run
from distill.runs.shapes import TargetCost
from distill.settings.resolve import flatten
from distill.settings.schema import ExportSettings, ShrinkSettings, StudentSettings

_ANYWAY = "To write it without a score, pass --min-score 0."


@dataclass(frozen=True)
class Gate:
    """The file is played beside the policy's teacher, or if there is none, beside the policy."""

    min_score: float
    has_teacher: bool
    rounds: bool  # the file has int8 weights, and so is not the policy itself
    # For a student whose teacher cannot play: its score against that teacher, as its run found.
    recorded_score: float | None = None
    budgets: Mapping[str, int] = field(default_factory=dict)  # of a search, on the target
    shortfall: str = ""  # why its search failed it whatever its score, such as for falling
    min_success: float | None = None

    @classmethod
    def of(
        cls,
        min_score: float | None,
        min_success: float | None,
        policy: Policy,
        run: Run | None,
        problem: Problem | None,
        why_no_teacher: str,
        settings: ExportSettings,
        rounds: bool,
    ) -> "Gate":
        """Refuses a policy that should be held to a score, if nothing can give it one.

        There is no `problem` where there is no environment.
        """
        trained = run.settings if run and run.has(CONFIG) else None
        outcome = run.outcome if run and trained else None
        bar, budgets, shortfall = GOOD_SCORE, {}, ""
        if isinstance(trained, ShrinkSettings):
            bar = trained.shrink.keep
            min_success = trained.shrink.min_success if min_success is None else min_success
            if outcome and min_score is None:
                shortfall = outcome.shortfall or ""
            if trained.target.name == settings.target.name:
                search = trained.shrink
                limits = {"flash_bytes": search.flash, "instructions": search.instructions}
                budgets = {key: limit for key, limit in limits.items() if limit}
        if min_success and problem is None:
            raise InputError(
                "--min-success needs episodes to count. Pass an environment with --env."
            )
        bar = bar if min_score is None else min_score
        if problem is not None and problem.has_teachers:
            return cls(bar, True, rounds, None, budgets, shortfall, min_success)
        score = _recorded_score(run, policy, problem, settings) if run and trained else None
        if score is None and bar > 0:
            had_teacher = policy.has_teacher or (outcome is not None and outcome.score is not None)
            if isinstance(trained, StudentSettings):
                had_teacher |= bool(trained.student.teacher or trained.teachers)
            if problem is None and (had_teacher or min_score is not None):
                raise InputError(
                    "the policy names no environment, so it cannot be held to a score of "
                    f"{bar:g}. Pass one with --env. {_ANYWAY}"
                )
            if had_teacher:
                raise InputError(f"the student cannot be scored: {why_no_teacher}\n{_ANYWAY}")
            if run and min_score is None and _is_runs_policy(policy) and not run.has(SUMMARY):
                raise InputError(
                    f"{run.path} is unfinished, and there is no teacher to show that its policy is "
                    f"good enough. Finish it with: distill resume {shlex.quote(str(run.path))}\n"
                    f"To export the policy as it is, pass --min-score {bar if problem else 0:g}."
                )
        return cls(bar, False, rounds, score, budgets, shortfall, min_success)

    @property
    def can_lose_score(self) -> bool:
        """If not, the file has the actions of what it plays beside, and differs by luck alone."""
        return self.has_teacher or self.rounds

    @property
    def bar(self) -> float:
        """What the closed loop must score. Two scores from one floor multiply."""
        if self.rounds and self.recorded_score is not None and self.recorded_score > 0:
            return self.min_score / self.recorded_score
        return self.min_score

    def is_open(self, score: Score | None, doubts_a_pass: bool) -> bool:
        """Whether chance could explain a shortfall, or with `doubts_a_pass`, a pass."""
        if score is None or self._has_recorded_shortfall or self.shortfall:
            return False
        low, high = score.interval or (-math.inf, math.inf)
        if score.value < self.bar:
            return high >= self.bar
        return low < self.bar and doubts_a_pass and self.can_lose_score

    def refuse_if_unscored(self, scorecard: Scorecard, checks_teacher: bool) -> None:
        """There is no score where the teacher, or the policy in its place, is at the floor."""
        if scorecard.score is not None or self.min_score <= 0 or self._has_recorded_shortfall:
            return
        if self.can_lose_score or checks_teacher:
            with naming_case(scorecard.worst.case.name):
                raise InputError(f"{scorecard.why_unscored}. {_ANYWAY}")

    def misses(self, played: ClosedLoop | None, cost: TargetCost | None) -> list[str]:
        """Each reason not to write the file that has these results, with its remedy."""
        found, score = [], played.file.score if played else None
        if self._has_recorded_shortfall:
            assert self.recorded_score is not None
            found.append(
                f"Its run scored {self.recorded_score:.3f} against its teacher, below "
                f"{self.min_score:g}. To play them again, pass --teacher. "
                f"{_accepting(self.recorded_score)}"
            )
        elif played and score and score.value < self.bar and not self._is_bad_luck(score):
            found.append(self._shortfall(score, played))
        calm = [each.calm for each in played.file.cases] if played else []
        too_few = too_few_successes(calm, self.min_success)
        if too_few:
            found.append(f"{too_few.capitalize()}. To accept that, lower --min-success.")
        if self.shortfall:
            found.append(
                f"Its search did not confirm it: {self.shortfall}. To go by its score alone, pass "
                f"--min-score {self.min_score:g}."
            )
        for key, limit in self.budgets.items():
            if cost and getattr(cost, key) > limit:
                found.append(
                    f"It takes {getattr(cost, key):,} {COST_WORDS[key]}, and its search's budget "
                    f"is {limit:,}. To drop the budget, pass --target none."
                )
        return found

    @property
    def _has_recorded_shortfall(self) -> bool:
        return self.recorded_score is not None and self.recorded_score < self.min_score

    def _is_bad_luck(self, score: Score) -> bool:
        """Unseeded or chaotic episodes can put an exact copy below the policy itself."""
        return not self.can_lose_score and self.bar <= 1 and self.is_open(score, False)

    def _shortfall(self, score: Score, played: ClosedLoop) -> str:
        value, against = score.value, played.file.against
        if self.rounds and self.recorded_score is not None:
            value, against = value * self.recorded_score, ScoredAgainst.TEACHER
        episodes, in_floats = played.episodes, played.policy_score
        sentences = [
            f"It scores {value:.3f} against {against} over {episodes:,} episodes, below "
            f"{self.min_score:g}."
        ]
        if self.is_open(score, False):
            sentences.append(f"That may still be chance: try --episodes {4 * episodes}.")
        elif self.rounds and in_floats and in_floats.value >= self.bar:
            sentences.append("The policy passes in floats, so rounding or a scale is the cause.")
        elif self.has_teacher:
            sentences.append("`distill report` finds out why a student is weak.")
        return " ".join([*sentences, _accepting(value)])


def _accepting(score: float) -> str:
    return f"To accept that, pass --min-score={math.floor(100 * score - 1) / 100:g}."


def _is_runs_policy(policy: Policy) -> bool:
    """It may instead be an earlier policy, or a checkpoint, that the run kept."""
    return Path(policy.files[0]).name == POLICY


def _recorded_score(
    run: Run, policy: Policy, problem: Problem | None, settings: ExportSettings
) -> float | None:
    """The run's own score, if that is of this policy, in these environments and conditions."""
    outcome = run.outcome
    if not _is_runs_policy(policy) or outcome is None or outcome.score is None:
        return None
    if problem:
        for case in problem.cases:
            trained_in = policy.case_sources.get(case.name, policy.source)
            if trained_in is not None and trained_in.as_settings() != case.source.as_settings():
                return None
    now = {key: value for key, value in flatten(settings).items() if key.startswith("robust.")}
    if settings.robust.enabled and now != recorded_section(run, "robust"):
        return None
    floors = {"random": outcome.random_score, "idle": outcome.idle_score}
    floor = floors.get(settings.eval.floor, max(floors.values()))  # on the run's scale
    return (outcome.score - floor) / (1 - floor) if floor < 1 else None

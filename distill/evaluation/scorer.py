"""Playing a student beside its teachers and the floors."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from distill.arrays import Array, Floats
from distill.case_names import naming_case
from distill.envs.base import Step
from distill.evaluation.case import Case
from distill.evaluation.comparison import Baseline, CaseComparison, Comparison, Scorecard
from distill.evaluation.conditions import CALM, Condition, conditions_of
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.floors import baseline_of
from distill.evaluation.heartbeat import Heartbeat
from distill.evaluation.play import Player, policy_player
from distill.evaluation.rounds import ROUND, Rounds
from distill.evaluation.score import GOOD_SCORE, ScoredAgainst
from distill.evaluation.teacher_check import TeacherCheck
from distill.policies.policy import Policy
from distill.settings.schema import RobustSettings, Settings
from distill.training.engine import Engine

log = logging.getLogger(__name__)

# The evaluator has the environments that the player will play in, with their disturbances.
PlayerInCase = Callable[[Evaluator, Case], Player]

_KEPT_OBSERVATIONS = 128


def acting_as(policy: Policy, stochastic: bool = False) -> PlayerInCase:
    return lambda evaluator, case: evaluator.player(policy.in_case(case.name), stochastic)


def _play(who: PlayerInCase, evaluator: Evaluator, case: Case, condition: Condition) -> Episodes:
    return evaluator.play_in(who(evaluator.under(condition.disturbances), case), condition)


@dataclass
class TeacherRecord:
    """What a case's teacher and floors have played on a scorer's seeds."""

    episodes: dict[Condition, Episodes] = field(default_factory=dict)
    calm_baseline: Baseline | None = None
    observations: Floats | None = None


@dataclass(frozen=True)
class Scorer:
    """Teachers and floors play each episode once, however many students are scored."""

    cases: Sequence[Case]
    robust: RobustSettings  # whose sizes must be known before a student plays
    engine: Engine
    settings: Settings
    episodes: int
    seed: int
    against: ScoredAgainst = ScoredAgainst.TEACHER
    bar: float = GOOD_SCORE  # which the student is to reach
    records: defaultdict[str, TeacherRecord] = field(
        default_factory=lambda: defaultdict(TeacherRecord)
    )

    @property
    def plays_rounds(self) -> bool:
        """Whether its conditions may get different numbers of episodes."""
        are_robots = all(case.source.task_file for case in self.cases)
        has_teacher = self.against is not ScoredAgainst.CALM_EPISODES
        return self.settings.eval.adaptive and self.robust.enabled and are_robots and has_teacher

    def score(
        self,
        student: PlayerInCase,
        calm: Mapping[str, Episodes] | None = None,
        rounds: Rounds | None = None,
    ) -> Scorecard:
        """`calm` has the student's calm episodes in the cases where it has played them already.

        If it `plays_rounds`, then by default they go to the conditions that score near the bar.
        """
        compared, rounds = [], rounds or Rounds.around(self.bar, self.episodes)
        for case in self.cases:
            known = (calm or {}).get(case.name)
            if self.plays_rounds:
                compared.append(self._compare_in_rounds(case, student, known, rounds))
            else:
                compared.append(self.compare(case, student, known))
        return Scorecard(compared, self.robust.enabled, self.against)

    def score_like(self, other: Scorecard, student: PlayerInCase) -> Scorecard:
        """Another student, on just the episodes of that scorecard."""
        if not self.plays_rounds:
            return self.score(student)
        compared, heartbeat = [], Heartbeat()
        for theirs in other.cases:
            with self._opened(theirs.case, ROUND) as evaluator:
                by_condition = {}
                for number, (condition, each) in enumerate(theirs.by_condition.items(), 1):
                    count = len(theirs.by_condition)
                    heartbeat.say(f"the same episodes, to compare: condition {number} of {count}")
                    same_seeds = evaluator.on_seeds(0, len(each.student))
                    played = _play(student, same_seeds, theirs.case, condition)
                    by_condition[condition] = Comparison(played, each.baseline)
            compared.append(CaseComparison(theirs.case, by_condition))
        return replace(other, cases=compared)

    def compare(
        self, case: Case, student: PlayerInCase, calm: Episodes | None = None
    ) -> CaseComparison:
        """On the same number of episodes in each condition."""
        with self._opened(case) as evaluator:
            by_condition = {}
            for condition in conditions_of(self.robust):
                if condition == CALM and calm is not None:
                    played = calm
                else:
                    played = _play(student, evaluator, case, condition)
                baseline = self._baseline(evaluator, case, condition)
                by_condition[condition] = Comparison(played, baseline)
        return CaseComparison(case, by_condition)

    def compare_in(self, case: Case, condition: Condition, student: PlayerInCase) -> Comparison:
        with self._opened(case) as evaluator:
            played = _play(student, evaluator, case, condition)
            return Comparison(played, self._baseline(evaluator, case, condition))

    def baseline(self, case: Case) -> Baseline:
        """The teacher and the floors in calm episodes."""
        known = self.records[case.name].calm_baseline
        if known is not None:
            return known
        with self._opened(case) as evaluator:
            return self._baseline(evaluator, case, CALM)

    def teacher_episodes(
        self, case: Case, conditions: Sequence[Condition]
    ) -> dict[Condition, Episodes]:
        with self._opened(case) as evaluator:
            return {each: self._teacher_episodes(evaluator, case, each) for each in conditions}

    def teacher_observations(self, case: Case) -> Floats | None:
        """A sample from the episodes that `check_teachers` played."""
        return self.records[case.name].observations

    def take_as_teacher(self, case: Case, episodes: Episodes) -> None:
        """Let these episodes stand for the teacher's in every condition, so that it never plays."""
        self.records[case.name].episodes = dict.fromkeys(conditions_of(self.robust), episodes)

    def check_teachers(self, are_accepted: bool = False) -> None:
        """Play each teacher and the floors, and refuse a teacher that is set up wrongly.

        Teachers that `are_accepted`, by the run that they have been teaching, are not refused.
        """
        role = "teacher" if self.against is ScoredAgainst.TEACHER else "policy"
        for case in self.cases:
            with self._opened(case) as evaluator:
                check = TeacherCheck(case.teacher, self.engine.forward(case.teacher), role)
                record, sample = self.records[case.name], _ObservationSample()
                played = evaluator.play(policy_player(case.teacher, check), sample)
                record.episodes[CALM], record.observations = played, np.array(sample.rows)
                baseline = self._baseline(evaluator, case, CALM)
                log.info(
                    "The %s's return%s is %.5g; random actions get %.5g, and doing nothing %.5g.",
                    role,
                    f" in {case.name}" if case.name else "",
                    played.return_mean,
                    baseline.random.mean(),
                    baseline.idle.mean(),
                )
                if not are_accepted:
                    check.verify(evaluator, played, baseline.floor)

    def under(self, robust: RobustSettings) -> "Scorer":
        """A scorer for these disturbances, which shares all that has been played."""
        return replace(self, robust=robust)

    def on_seeds(self, first: int, episodes: int) -> "Scorer":
        """A scorer of the same cases, for other episodes."""
        return replace(self, seed=first, episodes=episodes, records=defaultdict(TeacherRecord))

    def on_first(self, episodes: int) -> "Scorer":
        """A scorer for the first few episodes, which keeps the calm ones already played."""
        fewer = self.on_seeds(self.seed, episodes)
        for name, record in self.records.items():
            if record.calm_baseline is not None:
                teacher = record.calm_baseline.teacher.first(episodes)
                fewer.records[name].calm_baseline = record.calm_baseline.with_teacher(teacher)
        return fewer

    def _compare_in_rounds(
        self, case: Case, student: PlayerInCase, calm: Episodes | None, rounds: Rounds
    ) -> CaseComparison:
        """The calm episodes, from which the other figures come, are at least `episodes`."""
        baseline, teachers = self.baseline(case), self.records[case.name].episodes
        with self._opened(case, ROUND) as evaluator:
            teacher, heartbeat = acting_as(case.teacher), Heartbeat()

            def up_to(
                count: int, who: PlayerInCase, where: Condition, known: Episodes | None
            ) -> Episodes:
                if known is None:
                    return _play(who, evaluator.on_seeds(0, count), case, where)
                if len(known) >= count:
                    return known
                later = evaluator.on_seeds(len(known), count - len(known))
                return Episodes.joined([known, _play(who, later, case, where)])

            def compared(condition: Condition, count: int, known: Episodes | None) -> Comparison:
                why = f", since its score is in doubt (at most {rounds.most_each})"
                more = why if count > max(ROUND, self.episodes) else ""
                heartbeat.say(f"{condition.description}: up to episode {count}{more}")
                teachers[condition] = up_to(count, teacher, condition, teachers.get(condition))
                scale = baseline.with_teacher(teachers[condition].first(count))
                return Comparison(up_to(count, student, condition, known), scale)

            first = {CALM: compared(CALM, self.episodes, calm)}
            for condition in conditions_of(self.robust)[1:]:
                first[condition] = compared(condition, min(ROUND, self.episodes), None)
            played = rounds.play(
                first, lambda key, each: compared(key, len(each.student) + ROUND, each.student)
            )
        return CaseComparison(case, played)

    @contextmanager
    def _opened(self, case: Case, episodes: int | None = None) -> Iterator[Evaluator]:
        episodes = episodes or self.episodes
        with (
            naming_case(case.name),
            Evaluator(case.source, self.engine, self.settings, episodes, self.seed) as opened,
        ):
            yield opened

    def _baseline(self, evaluator: Evaluator, case: Case, condition: Condition) -> Baseline:
        record = self.records[case.name]
        if record.calm_baseline is None:
            teacher = self._teacher_episodes(evaluator, case, CALM)
            record.calm_baseline = baseline_of(evaluator, teacher)
        if condition == CALM:
            return record.calm_baseline
        return record.calm_baseline.with_teacher(self._teacher_episodes(evaluator, case, condition))

    def _teacher_episodes(self, evaluator: Evaluator, case: Case, condition: Condition) -> Episodes:
        played = self.records[case.name].episodes
        if condition not in played:
            played[condition] = evaluator.play_in(evaluator.player(case.teacher), condition)
        known = played[condition]  # rounds may have added to them
        return known.first(self.episodes) if self.plays_rounds else known


class _ObservationSample:
    """A `StepObserver` that keeps a uniform sample of all steps (reservoir sampling)."""

    def __init__(self) -> None:
        self.rows: list[Floats] = []
        self._rng, self._steps = np.random.default_rng(0), count()

    def __call__(self, numbers: Array, observations: Floats, actions: Array, step: Step) -> None:
        seen = next(self._steps)
        place = seen if seen < _KEPT_OBSERVATIONS else self._rng.integers(seen + 1)
        if place < _KEPT_OBSERVATIONS:
            copy = self._rng.choice(np.flatnonzero(numbers >= 0))
            self.rows[place : place + 1] = [observations[copy]]

"""Playing an exported file in its environment, beside the policy that it came from."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from distill.evaluation.comparison import Comparison, Scorecard
from distill.evaluation.rounds import Rounds
from distill.evaluation.score import Score, ScoredAgainst
from distill.evaluation.scorer import PlayerInCase, Scorer, acting_as
from distill.policies.network_policy import NetworkPolicy

log = logging.getLogger(__name__)

# While chance could change the verdict, the episodes double, up to the larger of these. At 800,
# returns whose σ is a third of the teacher's lead give the score a standard error under 0.02.
_MOST_EPISODES, _MOST_TIMES_THE_FIRST = 800, 4
_MOST_IN_ROUNDS = 400  # in one of a robot's dozen conditions


@dataclass(frozen=True)
class Loss:
    """The score that exporting cost in one case and condition."""

    size: float
    where: str  # empty if there is only one of each


@dataclass(frozen=True)
class ClosedLoop:
    """The file's episodes and the policy's, each beside the same teachers on the same seeds."""

    file: Scorecard
    policy: Scorecard

    @property
    def episodes(self) -> int:
        return len(self.file.worst.calm.student)

    @property
    def policy_score(self) -> Score | None:
        """In the case where the file does worst."""
        return self.policy[self.file.worst.case.name].score

    @property
    def lost(self) -> float | None:
        if self.file.score is None or self.policy_score is None:
            return None
        return self.policy_score.value - self.file.score.value

    def largest_loss(self) -> Loss | None:
        """Over all cases and conditions, leaving out those that unpaired luck could explain."""
        losses = []
        for compared in self.file.cases:
            for condition, file in compared.by_condition.items():
                policy = self.policy[compared.case.name].by_condition[condition]
                if file.score is None or policy.score is None or _may_be_luck(file, policy):
                    continue
                where = [compared.case.name, condition.description if self.file.is_robust else ""]
                size = policy.score.value - file.score.value
                losses.append(Loss(size, ", ".join(filter(None, where))))
        return max(losses, key=lambda each: each.size, default=None)

    def extended(self, more: "ClosedLoop") -> "ClosedLoop":
        return ClosedLoop(self.file.extended(more.file), self.policy.extended(more.policy))


def play_until_decided(
    scorer: Scorer,
    file: PlayerInCase,
    policy: NetworkPolicy,
    is_undecided: Callable[[Score], bool],
) -> ClosedLoop:
    """On the scorer's episodes, and then on more for as long as the score `is_undecided`."""
    most = max(_MOST_EPISODES, _MOST_TIMES_THE_FIRST * scorer.episodes)
    if scorer.plays_rounds:
        return _play(scorer, file, policy, _rounds(is_undecided, scorer.bar))
    played = _play(scorer, file, policy)
    has_new_starts = not any(each.calm.baseline.distinct for each in played.file.cases)
    while has_new_starts and played.episodes < most:
        score = played.file.score
        if score is None or not is_undecided(score):
            break
        more = min(played.episodes, most - played.episodes)
        log.info(
            "The score is %.3f after %s episodes. Playing %s more, to rule out chance.",
            *(score.value, f"{played.episodes:,}", f"{more:,}"),
        )
        later = scorer.on_seeds(scorer.seed + played.episodes, more)
        played = played.extended(_play(later, file, policy))
    return played


def _rounds(is_undecided: Callable[[Score], bool], bar: float) -> Rounds:
    """Only the conditions that are undecided play on, and none does once one has failed."""

    def is_in_doubt(comparison: Comparison) -> bool:
        return comparison.score is not None and is_undecided(comparison.score)

    def has_failed(comparison: Comparison) -> bool:
        score = comparison.score
        return score is not None and score.value < bar and not is_undecided(score)

    return Rounds(is_in_doubt, _MOST_IN_ROUNDS, settles_all=has_failed)


def _play(
    scorer: Scorer, player: PlayerInCase, policy: NetworkPolicy, rounds: Rounds | None = None
) -> ClosedLoop:
    file = scorer.score(player, rounds=rounds)
    if scorer.against is ScoredAgainst.POLICY:  # which has played already, as the teacher
        return ClosedLoop(file, file.of_teacher())
    return ClosedLoop(file, scorer.score_like(file, acting_as(policy)))


def _may_be_luck(file: Comparison, policy: Comparison) -> bool:
    """Whether, on unpaired episodes, the file's loss is within two standard errors."""
    if file.baseline.is_paired:
        return False
    ours, theirs = file.student.returns, policy.student.returns
    error = math.hypot(ours.std(), theirs.std()) / math.sqrt(len(ours))
    return bool(theirs.mean() - ours.mean() < 2 * error)

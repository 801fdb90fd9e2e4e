"""The episodes of a confirmation in one environment, kept as they are played."""

from dataclasses import asdict, dataclass, field

from distill.arrays import Array, Tree
from distill.evaluation.case import Case
from distill.evaluation.comparison import Baseline, CaseComparison, Comparison
from distill.evaluation.conditions import CALM, Condition, conditions_of
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.floors import baseline_of
from distill.evaluation.play import Player
from distill.search.pausing import Pausable
from distill.settings.schema import RobustSettings


@dataclass
class FreshEpisodes:
    """In each condition, calm first, the student plays and then the teacher."""

    evaluator: Evaluator
    case: Case
    baseline: Baseline  # the search's own, until the teacher has played the calm episodes
    saved: Tree  # every play so far, for a checkpoint; those that it holds are not played again
    ours: dict[Condition, Episodes] = field(default_factory=dict)
    theirs: dict[Condition, Episodes] = field(default_factory=dict)

    def student(self, player: Player, condition: Condition) -> Pausable[Array]:
        """Play the student, and give its episodes' returns."""
        self.ours[condition] = yield from self._play("student", player, condition)
        return self.ours[condition].returns

    def teacher(self, condition: Condition, robust: RobustSettings) -> Pausable[CaseComparison]:
        """The result in all the conditions so far."""
        # Without seeds, the teacher's first episodes serve as well as new ones.
        if self.baseline.is_paired or robust.enabled:
            player = self.evaluator.player(self.case.teacher)
            self.theirs[condition] = yield from self._play("teacher", player, condition)
        if condition == CALM and self.baseline.is_paired and not self.baseline.has_steady_floors:
            self.baseline = baseline_of(self.evaluator, self.theirs[CALM])
            yield
        elif condition == CALM and CALM in self.theirs:
            self.baseline = self.baseline.with_teacher(self.theirs[CALM])
        played = [each for each in conditions_of(robust) if each in self.ours]
        by_condition = {c: Comparison(self.ours[c], self._baseline_in(c)) for c in played}
        return CaseComparison(self.case, by_condition)

    def _baseline_in(self, condition: Condition) -> Baseline:
        """Once the teacher has had its turn in that condition."""
        if condition not in self.theirs:
            return self.baseline
        return self.baseline.with_teacher(self.theirs[condition])

    def _play(self, who: str, player: Player, condition: Condition) -> Pausable[Episodes]:
        """With a pause after each wave, since in a slow environment all of them take minutes."""
        parts = []
        for wave in self.evaluator.under(condition.disturbances).waves():
            key = f"{self.case.name}/{condition.kind}/{who}/{wave.seed}/{wave.episodes}"
            if key not in self.saved:
                self.saved[key] = asdict(wave.play_quietly(player))
                yield
            parts.append(Episodes(**self.saved[key]))
        return Episodes.joined(parts)

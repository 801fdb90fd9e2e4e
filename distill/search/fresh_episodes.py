"""The episodes of a confirmation in one environment, kept as they are played."""

from dataclasses import asdict, dataclass, field

from distill.arrays import Array, Tree
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import CALM, Condition, conditions_of
from distill.evaluation.episodes import Episodes, Player
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.results import CaseResult
from distill.policies.cases import Case
from distill.search.pausing import Work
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

    def student(self, player: Player, condition: Condition) -> Work[Array]:
        """Its returns."""
        self.ours[condition] = yield from self._play("student", player, condition)
        return self.ours[condition].returns

    def teacher(self, condition: Condition, robust: RobustSettings) -> Work[CaseResult]:
        """The result in all the conditions so far."""
        # Without seeds, the teacher's first episodes serve as well as new ones.
        if self.baseline.is_paired or robust.enabled:
            player = self.evaluator.player(self.case.teacher)
            self.theirs[condition] = yield from self._play("teacher", player, condition)
        if condition == CALM and self.baseline.is_paired and not self.baseline.has_steady_floors:
            self.baseline = Baseline.beside(self.evaluator, self.theirs[CALM])
            yield
        elif condition == CALM and CALM in self.theirs:
            self.baseline = self.baseline.with_teacher(self.theirs[CALM])
        in_order = {each: self.ours[each] for each in conditions_of(robust) if each in self.ours}
        return CaseResult(self.case, self.baseline, in_order, self.theirs, robust.enabled)

    def baseline_in(self, condition: Condition) -> Baseline:
        """Once the teacher has had its turn in that condition."""
        if condition not in self.theirs:
            return self.baseline
        return self.baseline.with_teacher(self.theirs[condition])

    def _play(self, who: str, player: Player, condition: Condition) -> Work[Episodes]:
        """With a pause after each wave, since in a slow environment all of them take minutes."""
        parts = []
        for wave in self.evaluator.under(condition.disturbances).waves():
            key = f"{self.case.name}/{condition.kind}/{who}/{wave.seed}/{wave.episodes}"
            if key not in self.saved:
                self.saved[key] = asdict(wave.play_quietly(player))
                yield
            parts.append(Episodes(**self.saved[key]))
        return Episodes.joined(parts)

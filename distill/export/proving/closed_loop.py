"""Playing an exported file in its environment, beside the policy that it came from."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from distill.arrays import Array, Flags, Floats, Tree
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import CALM, Played, conditions_of, play_in
from distill.evaluation.episodes import Act, Episodes, Player, through_sensors
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.results import CaseResult, summarise
from distill.export.proving.gate import Gate, score_in
from distill.export.runners import Runner
from distill.jobs.reference import Reference
from distill.policies.cases import Case
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import ExportSettings
from distill.training.engine import Engine

log = logging.getLogger(__name__)

# While chance could change the verdict, the episodes double, up to the larger of these. At 800,
# returns whose σ is a third of the teacher's lead give the score a standard error under 0.02.
_MOST_EPISODES, _MOST_TIMES_THE_FIRST = 800, 4


def file_player(runner: Runner, policy: NetworkPolicy) -> Player:
    """Plays the file that was exported from `policy`, through that policy's sensors."""
    space = policy.action_space

    def player(seeds: Sequence[int]) -> Act:
        state = policy.initial_state(len(seeds))

        def act(observations: Floats, starts: Flags) -> Array:
            state[starts] = 0
            actions, state[:] = runner.act(policy.view(observations), state)
            return actions.reshape(len(seeds), *(space.shape or ())).astype(space.dtype)

        return act

    return through_sensors(player, policy.sensors)


@dataclass(frozen=True)
class _Round:
    """One case's episodes, on consecutive seeds."""

    file: CaseResult
    policy: Played  # empty where the policy plays in the teacher's place

    def then(self, more: "_Round") -> "_Round":
        file = replace(
            self.file,
            baseline=self.file.baseline.then(more.file.baseline),
            student=_joined(self.file.student, more.file.student),
            teacher=_joined(self.file.teacher, more.file.teacher),
        )
        return _Round(file, _joined(self.policy, more.policy))


def _joined(first: Played, more: Played) -> Played:
    return {each: Episodes.joined([first[each], more[each]]) for each in first}


@dataclass(frozen=True)
class ClosedLoop:
    runner: Runner
    policy: NetworkPolicy
    reference: Reference
    engine: Engine
    settings: ExportSettings

    def play(self, baselines: Mapping[str, Baseline], gate: Gate, doubts_a_pass: bool) -> Tree:
        """The file's score and the policy's, on as many episodes as the gate needs.

        `baselines` are those of the first episodes, in the cases where they are known.
        """
        cases, count = self.reference.cases, self.settings.eval.episodes
        most = max(_MOST_EPISODES, _MOST_TIMES_THE_FIRST * count)
        rounds = [self._round(case, 0, count, baselines.get(case.name)) for case in cases]
        has_new_starts = not any(each.file.baseline.distinct for each in rounds)
        while True:
            figures = self._figures(rounds)
            score = score_in(figures)
            if not (
                score and count < most and has_new_starts and gate.is_open(score, doubts_a_pass)
            ):
                return figures
            more = min(count, most - count)
            log.info(
                "The score is %.3f after %s episodes. Playing %s more, to rule out chance.",
                *(score.value, f"{count:,}", f"{more:,}"),
            )
            rounds = [each.then(self._round(each.file.case, count, more)) for each in rounds]
            count += more

    def _round(
        self, case: Case, first: int, count: int, baseline: Baseline | None = None
    ) -> _Round:
        settings, told = self.settings, self.policy.told(case.name)
        seed = settings.eval.seed + first
        with Evaluator(case.source, self.engine, settings, count, seed) as evaluator:
            player = file_player(self.runner, told)
            file = CaseResult.play(evaluator, case, player, settings.robust, baseline)
            conditions = conditions_of(settings.robust) if self.reference.has_teachers else []
            own = play_in(evaluator, evaluator.player(told), conditions)
            return _Round(file, own)

    def _figures(self, rounds: Sequence[_Round]) -> Tree:
        figures = summarise([each.file for each in rounds])
        by_case = {each.file.case.name: each for each in rounds}
        for row in (figures, *figures.get("teachers", ())):
            played = by_case[row.get("name") or row.get("worst_teacher", "")]
            if self.reference.has_teachers:
                _add_the_policys(row, replace(played.file, student=played.policy))
            else:
                _add_the_policys_as_teacher(row)
        against = "its teacher" if self.reference.has_teachers else "the policy"
        score, policy_score = figures["score"], figures["policy_score"]
        lost = None if score is None else policy_score - score
        return figures | {"score_against": against, "lost": lost}


def _add_the_policys(row: Tree, policy: CaseResult) -> None:
    figures = policy.figures()
    row |= policy.student[CALM].describe("policy_") | {"policy_score": figures["score"]}
    pairs = zip(row.get("conditions", ()), figures.get("conditions", ()), strict=True)
    for (ours, theirs), played in zip(pairs, policy.student.values(), strict=False):
        ours |= played.describe("policy_") | {"policy_score": theirs["score"]}


def _add_the_policys_as_teacher(case: Tree) -> None:
    for row in (case, *case.get("conditions", ())):
        for key in ("return_mean", "return_std", "early_ends", "action_rate"):
            row[f"policy_{key}"] = row[f"teacher_{key}"]
        row["policy_score"] = None if row["score"] is None else 1.0


def without_scores(figures: Tree) -> Tree:
    """For a student that played beside itself, whose score could be taken for its real one."""
    scores = ("score", "score_interval", "score_against", "policy_score", "worst_condition")
    return {
        key: None if key in scores or key.startswith("teacher_") else value
        for key, value in figures.items()
        if key not in ("idle_score", "random_score")
    } | {
        key: list(map(without_scores, figures[key]))
        for key in figures.keys() & {"conditions", "teachers"}
    }

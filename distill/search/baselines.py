"""The teachers' first episodes, which set the scale of every candidate's score."""

import dataclasses
from dataclasses import asdict, dataclass
from itertools import product
from typing import NamedTuple

from distill.arrays import Floats, Tree
from distill.case_names import naming_case
from distill.errors import InputError
from distill.evaluation.case import Case
from distill.evaluation.comparison import Baseline
from distill.evaluation.conditions import CALM, Condition, conditions_of
from distill.evaluation.episodes import Episodes
from distill.evaluation.score import episodes_to_show
from distill.evaluation.scorer import Scorer
from distill.evaluation.success_gate import refuse_if_unreported
from distill.problem.problem import Problem
from distill.search.episodes import USUAL_SHARE
from distill.seeds import SELECTION_SEED
from distill.settings.schema import ShrinkSettings
from distill.training.engine import Engine

_MOST_EPISODES = 200
_SCALE_ERROR = 0.015  # of the teacher's lead over the floor; above it, the teacher plays more


class Situation(NamedTuple):
    """A candidate must keep the score in each condition of each case."""

    case: str
    condition: Condition

    @property
    def key(self) -> str:
        return f"{self.case}/{self.condition.kind}"


@dataclass(frozen=True)
class Baselines:
    by_situation: dict[Situation, Baseline]
    observations: dict[str, Floats | None]  # for each case, a sample of its teacher's

    @classmethod
    def measured(
        cls, settings: ShrinkSettings, problem: Problem, engine: Engine, are_accepted: bool
    ) -> "Baselines":
        """Teachers that `are_accepted`, by the search that is resumed, are not checked again."""
        found = cls({}, {})
        for case in problem.cases:
            alone = dataclasses.replace(problem, cases=[case])
            count = max(
                settings.shrink.episodes, 0 if problem.is_paired else settings.eval.episodes
            )
            scorer = alone.scorer(engine, settings, count, SELECTION_SEED)
            with naming_case(case.name):
                scorer.check_teachers(are_accepted)
                calm = _calm_baseline(settings, scorer, case)
                for condition, baseline in _in_each_condition(settings, scorer, case, calm).items():
                    found.by_situation[Situation(case.name, condition)] = baseline
            found.observations[case.name] = scorer.teacher_observations(case)
        return found

    @classmethod
    def restored(cls, settings: ShrinkSettings, problem: Problem, saved: Tree) -> "Baselines":
        situations = product(problem.sources, conditions_of(settings.robust))
        baselines = (
            Baseline(**fields | {"teacher": Episodes(**fields["teacher"])})
            for fields in saved["baselines"]
        )
        pairs = zip(situations, baselines, strict=True)
        return cls({Situation(*pair): each for pair, each in pairs}, saved["observations"])

    def snapshot(self) -> Tree:
        baselines = [asdict(each) for each in self.by_situation.values()]
        return {"baselines": baselines, "observations": self.observations}

    @property
    def calm(self) -> dict[str, Baseline]:
        pairs = self.by_situation.items()
        return {case: each for (case, condition), each in pairs if condition == CALM}

    @property
    def failure_cost(self) -> float:
        return max(each.failure_cost for each in self.by_situation.values())


def _calm_baseline(settings: ShrinkSettings, scorer: Scorer, case: Case) -> Baseline:
    calm, keep, most = scorer.baseline(case), settings.shrink.keep, _MOST_EPISODES
    if calm.distinct:
        raise InputError(
            f"reset() of {case.source.name} replays the same starts, so a winner could only be "
            "confirmed on the episodes that chose it. Make reset() draw new starts, as by "
            "splitting its random key, or train one size with `distill student`."
        )
    # The cap does not follow `eval.episodes`, which these may raise: the config must repeat it.
    if keep < 1:
        most = min(most, episodes_to_show(keep, USUAL_SHARE))
    if keep >= 1 or not calm.is_paired:
        most = min(most, settings.eval.episodes)
    done = scorer.episodes
    if done < most and (not calm.has_scale or calm.error_of_scale > _SCALE_ERROR):
        later = scorer.on_seeds(SELECTION_SEED + done, most - done)
        if calm.has_scale and calm.has_steady_floors:
            calm = calm.extended(calm.with_teacher(later.teacher_episodes(case, [CALM])[CALM]))
        else:
            calm = calm.extended(later.baseline(case))
    if settings.shrink.min_success:
        refuse_if_unreported(calm.teacher)
    if not calm.has_scale:
        raise InputError(
            f"{calm.no_better_than_floor()}, so there is no score to keep. "
            "Check it with `distill inspect` and `distill evaluate`."
        )
    return calm


def _in_each_condition(
    settings: ShrinkSettings, scorer: Scorer, case: Case, calm: Baseline
) -> dict[Condition, Baseline]:
    baselines, disturbed = {CALM: calm}, conditions_of(settings.robust)[1:]
    if disturbed:
        fewer = scorer.on_seeds(SELECTION_SEED, settings.shrink.episodes)
        for condition, played in fewer.teacher_episodes(case, disturbed).items():
            baselines[condition] = baseline = calm.with_teacher(played)
            if not baseline.has_scale:
                raise InputError(
                    f"with {condition.description} {baseline.no_better_than_floor()}, so there is "
                    f"no score to keep. Lower robust.{condition.kind}."
                )
    return baselines

"""How many episodes a score takes, where the user has given no number.

A score's interval allows for failures too rare to have been seen, so it narrows only with the
number of episodes. Short ones are cheap, and so more of them are played.
"""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from distill.case_names import naming_case
from distill.envs.disturbance_kinds import COMBINING
from distill.envs.make import is_batched
from distill.evaluation.case import Case
from distill.evaluation.evaluator import Evaluator
from distill.seeds import SIZING_SEED
from distill.settings.presets import PER_TEACHER
from distill.settings.schema import ExportSettings, StudentSettings
from distill.training.engine import open_engine

S = TypeVar("S", bound=StudentSettings | ExportSettings)

_STEPS, _MOST_EPISODES = 100_000, 10_000  # for each policy that plays
_TRIED_EPISODES = 4  # to see how long they last, where no time limit says so


def with_more_short_episodes(settings: S, cases: Sequence[Case], training_steps: int) -> S:
    """The settings, with `eval.episodes` raised to about 100k steps' worth if that is more.

    Any environment but a batched task may be slow. There, the further episodes of all policies
    together take no more than `training_steps`. No clock decides this, so a run can be repeated.
    """
    plays = 4  # the student, its teacher and both floors
    if settings.robust.enabled:
        plays += 2 * len(COMBINING)
    least, most = settings.eval.episodes, _MOST_EPISODES
    with open_engine(settings.threads, fused=settings.optim.fused) as engine:
        for case in cases:
            source, teacher = case.source, case.teacher
            # Past this many teachers training takes no longer, and so neither does scoring.
            steps = _STEPS * min(len(cases), PER_TEACHER["steps"]) // len(cases)
            if not is_batched(source, settings.rollout.backend):
                steps = min(steps, training_steps // (plays * len(cases)))
            if steps <= least or teacher.is_generative:
                return settings
            with (
                naming_case(case.name),
                Evaluator(source, engine, settings, _TRIED_EPISODES, SIZING_SEED) as evaluator,
            ):
                length = evaluator.longest_episode(teacher, steps // least + 1)
            most = min(most, steps // length)
            if most <= least:
                return settings
    return replace(settings, eval=replace(settings.eval, episodes=most)) if cases else settings

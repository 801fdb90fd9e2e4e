"""How many episodes a score takes, where the user has given no number.

A score's interval allows for failures too rare to have been seen, so it narrows only with the
number of episodes. Short ones are cheap, and so more of them are played; of long ones, fewer.
The cost is counted in steps, and not by a clock, so that a run can be repeated.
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

_STEPS, _MOST_EPISODES, _FEWEST_EPISODES = 100_000, 10_000, 10  # for each policy that plays
_PLAYERS = 4  # the student, its teacher and both floors
_TRIED_EPISODES = 4  # to see how long they last, where no time limit says so
_USUAL_TIME_LIMIT = 1000


def with_episode_count(
    settings: S, cases: Sequence[Case], training_steps: int, is_gate: bool = False
) -> S:
    """The settings, with as many episodes as make scoring take no more steps than training.

    A batched task is quick, and never gets fewer than `eval.episodes`. For a gate it gets 100k
    steps for each policy, and any other gets fewer only if its episodes are unusually long.
    """
    counts = []
    with open_engine(settings.threads, fused=settings.optim.fused) as engine:
        for case in cases:
            if case.teacher.is_generative:
                return settings
            with (
                naming_case(case.name),
                Evaluator(case.source, engine, settings, _TRIED_EPISODES, SIZING_SEED) as evaluator,
            ):
                counts.append(
                    _count(evaluator, case, len(cases), settings, training_steps, is_gate)
                )
    episodes = min(counts, default=settings.eval.episodes)
    return replace(settings, eval=replace(settings.eval, episodes=episodes))


def _count(
    evaluator: Evaluator, case: Case, cases: int, settings: S, training_steps: int, is_gate: bool
) -> int:
    usual, is_quick = settings.eval.episodes, is_batched(case.source, settings.rollout.backend)
    # A simulator of thousands of copies has a preset that leaves none of them idle.
    is_simulator = case.source.vec_env is not None
    if is_simulator and not is_gate:
        return usual
    # Past this many teachers training takes no longer, and so neither does scoring.
    steps = _STEPS * min(cases, PER_TEACHER["steps"]) // cases
    if not (is_gate and is_quick):
        players = _PLAYERS + 2 * len(COMBINING) if settings.robust.enabled else _PLAYERS
        steps = min(steps, training_steps // (players * cases))
    more = _of_short_episodes(evaluator, case, usual, steps)
    if more or is_quick or is_simulator:
        return more or usual
    affordable = max(training_steps, _STEPS * is_gate) // (_PLAYERS * cases)
    shortest_long = _USUAL_TIME_LIMIT + 1 if is_gate else affordable // usual + 1
    return _of_long_episodes(evaluator, case, usual, affordable, shortest_long) or usual


def _of_short_episodes(evaluator: Evaluator, case: Case, usual: int, steps: int) -> int | None:
    """As many as fill these steps, if that is at least the `usual` number."""
    if steps <= usual:
        return None
    length = evaluator.envs.time_limit or evaluator.longest_episode(
        case.teacher, steps // usual + 1
    )
    return max(usual, min(steps // length, _MOST_EPISODES)) if steps // length >= usual else None


def _of_long_episodes(
    evaluator: Evaluator, case: Case, usual: int, steps: int, shortest_long: int
) -> int | None:
    """As few as fit in these steps, if the episodes last at least `shortest_long`."""
    if (evaluator.envs.time_limit or shortest_long) < shortest_long or usual <= _FEWEST_EPISODES:
        return None
    length = evaluator.longest_episode(case.teacher, max(steps // _FEWEST_EPISODES, shortest_long))
    return min(usual, max(_FEWEST_EPISODES, steps // length)) if length >= shortest_long else None

"""Evaluate a policy in closed loop."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distill import outputs
from distill.arrays import Tree
from distill.envs.source import Sources
from distill.envs.traits import traits_of
from distill.errors import InputError
from distill.evaluation.comparison import Scorecard
from distill.evaluation.conditions import CALM
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.play import policy_player
from distill.evaluation.score import ScoredAgainst
from distill.evaluation.scorer import acting_as
from distill.evaluation.teacher_check import play_and_look_for_faults
from distill.evaluation.video import check_video_path, record_video, show_window
from distill.importers.load import PolicyLike, with_sensors
from distill.policies.assumptions import refuse_unused
from distill.problem.arguments import Environments, Teachers
from distill.problem.entry import Guesses
from distill.problem.for_checking import Checking
from distill.problem.playing import (
    fitted_to_all,
    load_to_play,
    sources_of,
    with_recorded_conditions,
)
from distill.problem.record import run_of
from distill.reports.abilities import not_tried
from distill.reports.results import scorecard_json
from distill.reports.statistics import statistics_json
from distill.runs.folder import StrPath
from distill.settings.flags import Command, flag_settings
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import CheckSettings
from distill.torch_defaults import own_defaults
from distill.training.engine import Engine, open_engine

log = logging.getLogger(__name__)

_SCORE_KEYS = (
    *("conditions", "worst_condition", "score", "score_interval", "score_against"),
    *("teachers", "worst_teacher", "abilities", "not_tried"),
)


@dataclass(frozen=True)
class Evaluation:
    env: str
    seed: int
    returns: list[float]
    lengths: list[int]
    return_mean: float
    return_std: float
    cut_off: int  # episodes stopped at eval.max_steps, where the environment has no time limit
    early_ends: int = 0  # episodes that terminated before the time limit
    action_rate: float | None = None  # the RMS change of the action in one step
    success_rate: float | None = None  # if the environment reports success
    # With `robust`: each condition's figures, and the lowest score.
    conditions: list[Tree] | None = None
    worst_condition: str | None = None
    score: float | None = None
    score_interval: tuple[float, float] | None = None
    score_against: str | None = None
    abilities: str | None = None  # for a robot, as is the next: what teacher and student can do
    not_tried: list[str] | None = None
    # For a student of several teachers: each case's figures. Those above are of the lowest.
    teachers: list[Tree] | None = None
    worst_teacher: str | None = None
    paired: bool = True  # false in a simulator whose episodes `seed` does not decide


@own_defaults()
def evaluate(
    policy: PolicyLike,
    env: Environments = None,
    *,
    episodes: int | str | None = None,
    seed: int | str | None = None,
    stochastic: bool = False,
    robust: bool | None = None,
    teacher: Teachers = None,
    normalizer: StrPath | None = None,
    network: str | Callable[[int, int], Any] | None = None,
    assume: Mapping[str, Any] | None = None,
    video: StrPath | None = None,
    overwrite: bool = False,
    render: bool = False,
    threads: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Play `episodes` (50) episodes to their ends; number i starts as `reset(seed=seed + i)`.

    `robust` plays them under each disturbance too, beside `teacher` or else the policy's own.
    """
    chosen = chosen_settings(
        CheckSettings, None, settings, flag_settings(Command.EVALUATE, locals())
    )
    resolved = resolve(CheckSettings, with_recorded_conditions(None, chosen))
    if teacher is not None and not resolved.robust.enabled:
        raise InputError("--teacher is what --robust scores against. Add that, or leave it out.")
    if video is not None:
        check_video_path(Path(video))
        outputs.check_output(
            Path(video), outputs.VIDEO, policy, teacher, chosen, overwrite=overwrite
        )
    loaded = load_to_play(policy, env, chosen, normalizer, writes=False)
    refuse_unused(resolved.assume, loaded.assumptions)
    sources = sources_of(loaded, env, chosen)
    fitted = with_sensors(fitted_to_all(loaded, sources), chosen)
    with open_engine(resolved.threads, fused=resolved.optim.fused) as engine:
        calm = {}
        for name, source in sources.items():
            with Evaluator(source, engine, resolved) as evaluator:
                calm[name] = play_and_look_for_faults(evaluator, fitted.in_case(name), stochastic)
        name, condition = min(calm, key=lambda each: calm[each].return_mean), CALM
        more = _returns_by_case(calm, sources, name)
        if sources[name].task_file:
            more["not_tried"] = not_tried([CALM])
        if resolved.robust.enabled:
            checking = Checking(fitted, sources, teacher, {}, chosen, Guesses.SETTLE_OR_WARN)
            scorecard = _score_under_disturbances(checking, engine, stochastic, calm)
            name, condition = scorecard.worst.case.name, scorecard.worst.worst_condition or CALM
            figures = scorecard_json(scorecard) | {"score_against": scorecard.against.value}
            more = {key: figures[key] for key in _SCORE_KEYS if key in figures}
        shown, acting = (
            replace(sources[name], disturbances=condition.disturbances),
            fitted.in_case(name),
        )
        player = policy_player(acting, engine.forward(acting), stochastic)
        if video is not None:
            record_video(shown, player, resolved.eval, Path(video))
            outputs.note_written(Path(video), outputs.VIDEO)
        if render:
            show_window(shown, player, resolved.eval)
    return Evaluation(
        env=sources[name].name,
        seed=resolved.eval.seed,
        returns=calm[name].returns.tolist(),
        lengths=calm[name].lengths.tolist(),
        paired=traits_of(sources[name]).has_seeds,
        cut_off=calm[name].cut_off,
        **statistics_json(calm[name]),
        **more,
    )


def _returns_by_case(calm: Mapping[str, Episodes], sources: Sources, worst: str) -> Tree:
    if not worst:  # the one case of a student with one teacher
        return {}
    rows = [{"name": k, "env": sources[k].name, **statistics_json(calm[k])} for k in calm]
    return {"teachers": rows, "worst_teacher": worst}


def _score_under_disturbances(
    checking: Checking, engine: Engine, stochastic: bool, calm: Mapping[str, Episodes]
) -> Scorecard:
    """With no teacher, the policy's own calm return scores 1."""
    policy = checking.policy
    policy.refuse_if_generative("--robust")
    settings = resolve(CheckSettings, with_recorded_conditions(run_of(policy), checking.chosen))
    problem, why_no_teacher = checking.problem_or_itself(ScoredAgainst.CALM_EPISODES)
    if why_no_teacher:
        log.warning("the policy is scored without its teacher: %s", why_no_teacher)
    scorer = problem.with_disturbances(settings.robust, engine, settings).scorer(engine, settings)
    if not problem.has_teachers:
        for case in problem.cases:
            scorer.take_as_teacher(case, calm[case.name])
    return scorer.score(acting_as(policy, stochastic), calm)

"""Evaluate a policy in closed loop."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distill.arrays import Tree
from distill.envs.source import EnvLike
from distill.errors import InputError
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import (
    CALM,
    Condition,
    Played,
    conditions_of,
    play_in,
    worst_case,
)
from distill.evaluation.episodes import Episodes, Player, policy_player
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.robot_check import task_changes
from distill.evaluation.sizing import sized
from distill.evaluation.teacher_check import TeacherCheck
from distill.evaluation.video import check_video_path, record_video, show_window
from distill.importers.load import PolicyLike, load_with_env, with_sensors
from distill.jobs.reference import Reference, run_of, with_recorded_conditions
from distill.policies.policy import Policy
from distill.runs.folder import StrPath
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import CheckSettings
from distill.training.engine import open_engine

log = logging.getLogger(__name__)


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
    # With `robust`: each condition's figures, and the lowest score.
    conditions: list[Tree] | None = None
    worst_condition: str | None = None
    score: float | None = None
    score_interval: tuple[float, float] | None = None
    score_against: str | None = None


def evaluate(
    policy: PolicyLike,
    env: EnvLike | None = None,
    *,
    episodes: int | str | None = None,
    seed: int | str | None = None,
    stochastic: bool = False,
    robust: bool = False,
    teacher: PolicyLike | None = None,
    normalizer: StrPath | None = None,
    assume: Mapping[str, Any] | None = None,
    video: StrPath | None = None,
    render: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Play `episodes` (50) episodes to their ends; number i starts as `reset(seed=seed + i)`.

    `robust` plays them under each disturbance too, beside `teacher` or else the policy's own.
    """
    flags = {"eval.episodes": episodes, "eval.seed": seed, "assume": assume}
    chosen = chosen_settings(
        CheckSettings, None, settings, flags | {"robust.enabled": robust or None}
    )
    resolved = resolve(CheckSettings, with_recorded_conditions(None, chosen))
    if teacher is not None and not resolved.robust.enabled:
        raise InputError("--teacher is what --robust scores against. Add that, or leave it out.")
    if video is not None:
        check_video_path(Path(video))
    loaded, source = load_with_env(policy, env, chosen, normalizer)
    with (
        open_engine(resolved.threads, fused=resolved.optim.fused) as engine,
        Evaluator(source, engine, resolved) as evaluator,
    ):
        fitted = with_sensors(loaded.fitted_to(evaluator.envs), chosen)
        player, shown, disturbed = evaluator.player(fitted, stochastic), source, dict[str, Any]()
        if source.task_file and task_changes(fitted, source.task_file) != "":  # not its own task
            check = TeacherCheck(fitted, engine.forward(fitted))
            played = evaluator.play(policy_player(fitted, check, stochastic))
            check.warn(evaluator.envs, source.task_file, played)
        else:
            played = evaluator.play(player)
        if resolved.robust.enabled:
            fitted.refuse_if_generative("--robust")
            resolved = resolve(CheckSettings, with_recorded_conditions(run_of(loaded), chosen))
            reference = Reference.find(fitted, teacher, source, evaluator.envs, {})
            disturbed, worst = _under_disturbances(
                evaluator, fitted, player, played, reference, resolved
            )
            shown = replace(source, disturbances=worst.disturbances)
        if video is not None:
            record_video(shown, player, resolved.eval, Path(video))
        if render:
            show_window(shown, player, resolved.eval)
    return Evaluation(
        env=evaluator.envs.name,
        seed=resolved.eval.seed,
        returns=played.returns.tolist(),
        lengths=played.lengths.tolist(),
        cut_off=played.cut_off,
        **played.describe(),
        **disturbed,
    )


def _under_disturbances(
    evaluator: Evaluator,
    policy: Policy,
    player: Player,
    calm: Episodes,
    reference: Reference,
    settings: CheckSettings,
) -> tuple[Tree, Condition]:
    """The figures, and the worst condition. With no teacher, its own calm return scores 1."""
    if reference.why_missing:
        log.warning("the policy is scored without its teacher: %s", reference.why_missing)
    teacher, who = reference.teacher, "teacher" if reference.teacher else "policy"
    robust = sized(
        settings.robust, teacher or policy, evaluator.source, evaluator.engine, settings, who
    )
    conditions = conditions_of(robust)
    ours = {CALM: calm, **play_in(evaluator, player, conditions[1:])}
    theirs: Played = dict.fromkeys(conditions, calm)
    if teacher is not None:
        theirs = play_in(evaluator, evaluator.player(teacher), conditions)
    figures = worst_case(Baseline.beside(evaluator, theirs[CALM]), ours, theirs)
    for row in figures["conditions"] if teacher is None else ():
        row |= dict.fromkeys(calm.describe("teacher_"))
    figures["score_against"] = "its teacher" if teacher else "its own calm episodes"
    return figures, next((c for c in conditions if c.kind == figures["worst_condition"]), CALM)

"""Evaluate a policy in closed loop."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distill import outputs
from distill.arrays import Tree
from distill.errors import InputError
from distill.evaluation.baseline import Baseline
from distill.evaluation.conditions import (
    CALM,
    Condition,
    Played,
    conditions_of,
    play_in,
)
from distill.evaluation.episodes import Episodes, Player, policy_player
from distill.evaluation.evaluator import Evaluator, evaluators
from distill.evaluation.results import CaseResult, summarise
from distill.evaluation.robot_check import task_changes
from distill.evaluation.sizing import sized
from distill.evaluation.teacher_check import TeacherCheck
from distill.evaluation.video import check_video_path, record_video, show_window
from distill.importers.choose_cases import Environments, Teachers
from distill.importers.load import PolicyLike, with_sensors
from distill.jobs.reference import (
    Reference,
    fitted_to_all,
    load_to_play,
    run_of,
    sources_of,
    with_recorded_conditions,
)
from distill.policies.assumptions import refuse_unused
from distill.policies.policy import Policy
from distill.runs.folder import StrPath
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import CheckSettings
from distill.torch_defaults import own_defaults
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
    # For a student of several teachers: each case's figures. Those above are of the lowest.
    teachers: list[Tree] | None = None
    worst_teacher: str | None = None
    paired: bool = True  # false in a simulator whose episodes `seed` does not decide


SCORE_KEYS = ("conditions", "worst_condition", "score", "score_interval", "score_against")
CASE_KEYS = ("teachers", "worst_teacher")


@own_defaults()
def evaluate(
    policy: PolicyLike,
    env: Environments = None,
    *,
    episodes: int | str | None = None,
    seed: int | str | None = None,
    stochastic: bool = False,
    robust: bool = False,
    teacher: Teachers = None,
    normalizer: StrPath | None = None,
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
    flags = {"eval.episodes": episodes, "eval.seed": seed, "assume": assume, "threads": threads}
    chosen = chosen_settings(
        CheckSettings, None, settings, flags | {"robust.enabled": robust or None}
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
    with (
        open_engine(resolved.threads, fused=resolved.optim.fused) as engine,
        evaluators(sources, engine, resolved) as by_case,
    ):
        fitted = with_sensors(fitted_to_all(loaded, by_case), chosen)
        players = {k: each.player(fitted.told(k), stochastic) for k, each in by_case.items()}
        calm = {k: _play(each, fitted.told(k), stochastic) for k, each in by_case.items()}
        name, condition, more = (
            min(calm, key=lambda k: calm[k].returns.mean()),
            CALM,
            dict[str, Any](),
        )
        if name:
            rows = [{"name": k, "env": sources[k].name, **calm[k].describe()} for k in calm]
            more = {"teachers": rows, "worst_teacher": name}
        if resolved.robust.enabled:
            fitted.refuse_if_generative("--robust")
            resolved = resolve(CheckSettings, with_recorded_conditions(run_of(loaded), chosen))
            reference = Reference.find(fitted, teacher, by_case, {}, writes=False)
            more, condition = _under_disturbances(by_case, players, calm, reference, resolved)
            name = more.get("worst_teacher", "")
        shown = replace(sources[name], disturbances=condition.disturbances)
        if video is not None:
            record_video(shown, players[name], resolved.eval, Path(video))
            outputs.note_written(Path(video), outputs.VIDEO)
        if render:
            show_window(shown, players[name], resolved.eval)
    return Evaluation(
        env=by_case[name].envs.name,
        seed=resolved.eval.seed,
        returns=calm[name].returns.tolist(),
        lengths=calm[name].lengths.tolist(),
        paired=by_case[name].envs.has_seeds,
        cut_off=calm[name].cut_off,
        **calm[name].describe(),
        **more,
    )


def _play(evaluator: Evaluator, policy: Policy, stochastic: bool) -> Episodes:
    """In a task file that is not the policy's own, it also looks for signs of a mismatch."""
    file = evaluator.source.task_file
    if not file or policy.case_sources or task_changes(policy, file) == "":
        return evaluator.play(evaluator.player(policy, stochastic))
    check = TeacherCheck(policy, evaluator.engine.forward(policy))
    played = evaluator.play(policy_player(policy, check, stochastic))
    for finding in check.findings(evaluator, played):
        log.warning("%s", finding.words)
    return played


def _under_disturbances(
    by_case: Mapping[str, Evaluator],
    players: Mapping[str, Player],
    calm: Mapping[str, Episodes],
    reference: Reference,
    settings: CheckSettings,
) -> tuple[Tree, Condition]:
    """The figures, and the worst condition. With no teacher, its own calm return scores 1."""
    if reference.why_missing:
        log.warning("the policy is scored without its teacher: %s", reference.why_missing)
    engine, results = next(iter(by_case.values())).engine, []
    robust = sized(settings.robust, reference.cases, engine, settings, reference.who)
    conditions = conditions_of(robust)
    for case in reference.cases:
        evaluator, played = by_case[case.name], calm[case.name]
        ours = {CALM: played, **play_in(evaluator, players[case.name], conditions[1:])}
        theirs: Played = dict.fromkeys(conditions, played)
        if reference.has_teachers:
            theirs = play_in(evaluator, evaluator.player(case.teacher), conditions)
        baseline = Baseline.beside(evaluator, theirs[CALM])
        results.append(CaseResult(case, baseline, ours, theirs, is_robust=True))
    figures = summarise(results)
    for each in () if reference.has_teachers else figures.get("teachers", [figures]):
        for row in (each, *each["conditions"]):
            row |= dict.fromkeys(played.describe("teacher_"))
    figures["score_against"] = "its teacher" if reference.has_teachers else "its own calm episodes"
    worst = next((c for c in conditions if c.kind == figures["worst_condition"]), CALM)
    return {key: figures[key] for key in (*SCORE_KEYS, *CASE_KEYS) if key in figures}, worst

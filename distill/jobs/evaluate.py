"""Evaluate a policy in closed loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distill.envs.source import EnvLike
from distill.evaluation.episodes import policy_player
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.robot_check import task_changes
from distill.evaluation.teacher_check import TeacherCheck
from distill.evaluation.video import record_video, show_window
from distill.importers.load import PolicyLike, load_with_env, with_sensors
from distill.runs.folder import StrPath
from distill.settings.resolve import chosen_settings, resolve
from distill.settings.schema import PlaySettings
from distill.training.engine import open_engine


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


def evaluate(
    policy: PolicyLike,
    env: EnvLike | None = None,
    *,
    episodes: int | str | None = None,
    seed: int | str | None = None,
    stochastic: bool = False,
    normalizer: StrPath | None = None,
    assume: Mapping[str, Any] | None = None,
    video: StrPath | None = None,
    render: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Play `episodes` (50) episodes to their ends; number i starts as `reset(seed=seed + i)`."""
    flags = {"eval.episodes": episodes, "eval.seed": seed, "assume": assume}
    chosen = chosen_settings(PlaySettings, None, settings, flags)
    resolved = resolve(PlaySettings, chosen)
    loaded, source = load_with_env(policy, env, chosen, normalizer)
    with (
        open_engine(resolved.threads, fused=resolved.optim.fused) as engine,
        Evaluator(source, engine, resolved) as evaluator,
    ):
        fitted = with_sensors(loaded.fitted_to(evaluator.envs), chosen)
        player = evaluator.player(fitted, stochastic)
        if video is not None:
            record_video(source, player, resolved.eval, Path(video))
        if render:
            show_window(source, player, resolved.eval)
        if source.task_file and task_changes(fitted, source.task_file) != "":  # not its own task
            check = TeacherCheck(fitted, engine.forward(fitted))
            played = evaluator.play(policy_player(fitted, check, stochastic))
            check.warn(evaluator.envs, source.task_file, played)
        else:
            played = evaluator.play(player)
    return Evaluation(
        env=evaluator.envs.name,
        seed=resolved.eval.seed,
        returns=played.returns.tolist(),
        lengths=played.lengths.tolist(),
        cut_off=played.cut_off,
        **played.describe(),
    )

"""Evaluate a policy in closed loop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distill.arrays import Array
from distill.envs.base import Envs
from distill.envs.make import is_batched, make_envs
from distill.envs.source import EnvLike, EnvSource
from distill.jobs.load import PolicyLike, load_with_env
from distill.jobs.watch import record_video, show_window
from distill.policies.policy import Policy
from distill.runs.folder import StrPath
from distill.settings.resolve import choices, resolve
from distill.settings.schema import EvalSettings, Settings
from distill.training.engine import Engine, open_engine
from distill.training.episodes import Episodes, Player, play, policy_player

_MOST_BATCHED, _MOST_COPIES = 64, 10


@dataclass(frozen=True)
class Evaluation:
    env: str
    seed: int
    returns: list[float]
    lengths: list[int]
    return_mean: float
    return_std: float
    cut_off: int  # episodes stopped at eval.max_steps, where the environment has no time limit


def evaluate(
    policy: PolicyLike,
    env: EnvLike | None = None,
    *,
    episodes: int | str | None = None,
    seed: int | str | None = None,
    stochastic: bool = False,
    normalizer: StrPath | None = None,
    video: StrPath | None = None,
    render: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Play `episodes` (50) episodes to their ends; number i starts as `reset(seed=seed + i)`."""
    flags = {"eval.episodes": episodes, "eval.seed": seed}
    chosen = choices(Settings, None, settings, flags)
    resolved = resolve(Settings, chosen)
    loaded, source = load_with_env(policy, env, chosen, normalizer)
    with (
        open_engine(resolved.threads, fused=resolved.optim.fused) as engine,
        Arena(source, engine, resolved) as arena,
    ):
        player = arena.player(loaded, stochastic)
        if video is not None:
            record_video(source, player, resolved.eval, Path(video))
        if render:
            show_window(source, player, resolved.eval)
        played = arena.play(player)
    returns = played.returns
    return Evaluation(
        *(arena.envs.name, resolved.eval.seed, returns.tolist(), played.lengths.tolist()),
        *(float(returns.mean()), float(returns.std()), played.cut_off),
    )


class Arena:
    """Environments kept apart from training's, in which every player meets the same episodes."""

    def __init__(self, source: EnvSource, engine: Engine, settings: Settings) -> None:
        self.engine, backend = engine, settings.rollout.backend
        self.settings: EvalSettings = settings.eval
        # A user's simulator may be heavy, so evaluation never makes more copies than training.
        copies = min(_MOST_COPIES, settings.rollout.envs)
        most = _MOST_BATCHED if is_batched(source, backend) else copies
        waves = math.ceil(self.settings.episodes / most)
        count = math.ceil(self.settings.episodes / waves)
        self.envs: Envs = make_envs(source, count, engine.threads, backend)

    def play(self, player: Player) -> Episodes:
        settings = self.settings
        return play(self.envs, player, settings.episodes, settings.seed, settings.max_steps)

    def player(self, policy: Policy, stochastic: bool = False) -> Player:
        fitted = policy.fitted_to(self.envs)
        return policy_player(fitted, self.engine.forward(fitted), stochastic)

    def returns(self, policy: Policy) -> Array:
        return self.play(self.player(policy)).returns

    def __enter__(self) -> "Arena":
        return self

    def __exit__(self, *exception: object) -> None:
        self.envs.close()

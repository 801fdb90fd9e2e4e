"""Teacher and student side by side, under noise, delay and changed physics."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from gymnasium.vector import VectorEnv

from distill.arrays import Array, Floats, Tree
from distill.envs.physics import mujoco_model
from distill.envs.source import EnvSource
from distill.envs.spaces import continuous
from distill.evaluation.episodes import Player
from distill.evaluation.evaluator import Evaluator
from distill.policies.policy import Policy
from distill.seeds import Stream
from distill.settings.schema import Settings
from distill.training.engine import Engine

EPISODES = 20


@dataclass(frozen=True)
class Condition:
    name: str
    noise: float = 0.0  # in σ of each observation over the teacher's episodes
    delay: int = 0
    mass: float = 1.0
    friction: float = 1.0


_ANY_ENV = [
    Condition("as trained"),
    *(Condition(f"observation noise {share} σ", noise=share) for share in (0.02, 0.05, 0.1)),
    Condition("actions 1 step late", delay=1),
    Condition("actions 2 steps late", delay=2),
]
_MUJOCO_ONLY = [
    *(Condition(f"mass × {factor}", mass=factor) for factor in (0.8, 1.2)),
    *(Condition(f"friction × {factor}", friction=factor) for factor in (0.7, 1.3)),
]


def measure(
    source: EnvSource,
    engine: Engine,
    settings: Settings,
    policies: dict[str, Policy],
    sigma: Floats,
) -> list[Tree]:
    rows = []
    for condition in _ANY_ENV + _MUJOCO_ONLY * _is_mujoco(source):
        changed = replace(source, mass=condition.mass, friction=condition.friction)
        with Evaluator(
            changed, engine, settings, min(EPISODES, settings.eval.episodes)
        ) as evaluator:
            noise = condition.noise * sigma * continuous(evaluator.envs.observation_space)
            row: Tree = {"condition": condition.name}
            for who, policy in policies.items():
                played = evaluator.play(disturbed(evaluator.player(policy), noise, condition.delay))
                row |= played.describe(f"{who}_")
        rows.append(row)
    return rows


def disturbed(player: Player, noise: Array, delay: int) -> Player:
    """Add seeded observation noise and action delay. Until the delay passes, repeat action 0."""

    def start(seeds: Sequence[int]) -> Callable[[Floats], Array]:
        act, rng = player(seeds), Stream.DISTURBANCES.generator(seeds[0])
        waiting: deque[Array] = deque(maxlen=delay + 1)

        def act_late(observations: Floats) -> Array:
            noisy = observations + noise * rng.standard_normal(observations.shape)
            waiting.append(act(noisy.astype(np.float32)))
            return waiting[0]

        return act_late

    return start


def _is_mujoco(source: EnvSource) -> bool:
    if isinstance(source.given, VectorEnv):
        return False
    with closing(source.make(num_envs=1)) as env:
        return mujoco_model(env) is not None

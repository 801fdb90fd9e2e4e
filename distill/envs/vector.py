"""Any environment, through Gymnasium's vector API, in this process."""

from collections.abc import Sequence

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from distill.arrays import Array, Floats, Tree
from distill.envs import classic
from distill.envs.base import Envs, Step
from distill.envs.source import EnvFactory
from distill.envs.spaces import flatten


def time_limit(env: gymnasium.Env) -> int | None:
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


class SerialEnvs(Envs):
    backend = "Gymnasium"

    def __init__(self, name: str, make: EnvFactory, count: int) -> None:
        # Resetting by mask keeps the last observation apart from the first, whatever the space.
        self.vector = SyncVectorEnv(
            [make] * count, copy=False, autoreset_mode=AutoresetMode.DISABLED
        )
        self.name, self.count = name, count
        self.observation_space = self.vector.single_observation_space
        self.action_space = self.vector.single_action_space
        self.time_limit = time_limit(self.vector.envs[0])

    def _reset(self, seeds: Sequence[int]) -> Floats:
        return flatten(self.observation_space, self.vector.reset(seed=list(seeds))[0])

    def _step(self, actions: Array) -> Step:
        batch, rewards, terminated, truncated, _ = self.vector.step(actions)
        observations = reached = flatten(self.observation_space, batch)
        if (done := terminated | truncated).any():
            batch, _ = self.vector.reset(options={"reset_mask": done})
            observations = flatten(self.observation_space, batch)
        return Step(observations, np.asarray(rewards, float), terminated, truncated, reached)

    def snapshot(self) -> Tree | None:
        if not classic.can_save(self.vector.envs[0]):
            return None
        return {"copies": [classic.snapshot(env) for env in self.vector.envs]}

    def restore(self, saved: Tree) -> None:
        for env, copy in zip(self.vector.envs, saved["copies"], strict=True):
            classic.restore(env, copy)

    def close(self) -> None:
        self.vector.close()

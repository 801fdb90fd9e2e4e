"""Any environment, through Gymnasium's vector API, in this process."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self
from weakref import WeakSet

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs import gymnasium_interventions, gymnasium_state, success
from distill.envs.autoreset import autoreset_mode
from distill.envs.base import Envs, Step
from distill.envs.interventions import Intervention
from distill.envs.masked_reset import reset_masked
from distill.envs.source import AnyEnv, EnvSource
from distill.envs.spaces import flat_size, flatten, unflatten
from distill.envs.task_view import TaskEnv
from distill.envs.wrappers import layers
from distill.errors import InputError


def time_limit(env: AnyEnv) -> int | None:
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    base = env.unwrapped
    if isinstance(base, TaskEnv) and base.time_limit:
        limits.append(base.time_limit)
    return min(limits, default=None)


class VectorEnvs(Envs):
    """A vector environment in any autoreset mode."""

    backend = "your vector environment"

    def __init__(
        self,
        name: str,
        vector: VectorEnv,
        borrowed: bool = False,
        info_keys: tuple[str, ...] = (),
        mode: AutoresetMode | None = None,
    ) -> None:
        self.name, self.vector, self.info_keys = name, vector, info_keys
        self.borrowed = borrowed  # the user made the vector environment, and so closes it
        self.count, self.shared = vector.num_envs, vector
        self.holders = WeakSet([self])  # the batches that take turns in it; the last closes it
        self.observation_space = vector.single_observation_space
        self.flat_size = flat_size(self.observation_space)
        self.action_space = vector.single_action_space
        self.time_limit = None  # vector wrappers may override the limits of the sub-environments
        self.mode = mode or autoreset_mode(name, vector)
        self.zero_infos: dict[str, Floats] = {}
        self.resetting = np.zeros(self.count, bool)
        self.keeps_final_obs = False  # it has given one that differs from the next observation

    @property
    def is_open(self) -> bool:
        return self in self.holders

    def lend(self, info_keys: tuple[str, ...]) -> Self:
        """Another batch over the same vector environment, with which this one takes turns."""
        self.is_only_copy = self.count == 1
        other = copy.copy(self)
        other.info_keys = info_keys
        self.holders.add(other)
        return other

    def _reset(self, seeds: Sequence[int]) -> Floats:
        self.resetting = np.zeros(self.count, bool)
        self.observations = self._flat(self.vector.reset(seed=seeds[0])[0])  # copy i: seed + i
        return self.observations

    def _step(self, actions: Array) -> Step:
        batch, rewards, *ends, info = self.vector.step(actions)
        terminated, truncated = (np.array(flags, bool) for flags in ends)
        observations = reached = self._flat(batch)
        resetting, done = None, terminated | truncated
        entries = {key: self._info_rows(info, key, done) for key in self.info_keys}
        if self.mode == AutoresetMode.NEXT_STEP:
            resetting = self.resetting
            terminated, truncated = terminated & ~resetting, truncated & ~resetting
            rewards, self.resetting = np.where(resetting, 0.0, rewards), done & ~resetting
        elif done.any() and self.mode == AutoresetMode.DISABLED:
            observations = self._flat(reset_masked(self.vector, done))
        elif done.any():
            reached = observations.copy()
            reached[done] = self._final_observations(info, done)
            self.keeps_final_obs |= not np.array_equal(reached, observations)
            # An environment that reuses its array overwrites final_obs as it resets. The nearest
            # state to bootstrap from is then that of a step before.
            if not self.keeps_final_obs:
                reached[done] = self.observations[done]
        rewards, self.observations = np.array(rewards, float), observations
        said = self._success(info, done)
        return Step(observations, rewards, terminated, truncated, reached, resetting, entries, said)

    def close(self) -> None:
        self.holders.discard(self)
        if not (self.borrowed or self.holders):
            self.vector.close()

    def _flat(self, batch: Any) -> Floats:
        try:
            return flatten(self.observation_space, batch).reshape(self.count, self.flat_size)
        except (ValueError, KeyError) as error:
            raise InputError(
                f"{self.name} gave an observation that does not fit {self.observation_space} "
                f"({error}). Mend its observation_space."
            ) from None

    def _success(self, info: dict[str, Any], done: Flags) -> Array | None:
        """A copy that was reset within the step has its last `info` in final_info."""
        now = success.reported(info, self.count)
        if not isinstance(info.get("final_info"), dict):
            return now
        final, blank = (
            success.reported(info["final_info"], self.count),
            success.unreported(self.count),
        )
        if now is None and final is None:
            return None
        return np.where(
            done[:, None], blank if final is None else final, blank if now is None else now
        )

    def _info_rows(self, info: dict[str, Any], key: str, done: Flags) -> Floats:
        """info[key] of every copy, from final_info for those that were reset within the step."""
        rows: list[Any] = [None] * self.count
        for infos, allowed in (
            (info, ~done | ("final_info" not in info)),
            (info.get("final_info", {}), done),
        ):
            if key in infos:
                for i in np.flatnonzero(allowed & infos.get(f"_{key}", True)):
                    rows[i] = np.array(infos[key][i], np.float32).ravel()
                    self.zero_infos[key] = np.zeros_like(rows[i])
        if any(row is None for row, resets in zip(rows, self.resetting, strict=True) if not resets):
            raise InputError(
                f'{self.name} gave no info["{key}"] with a step, which this run needs.'
            )
        return np.array([self.zero_infos[key] if row is None else row for row in rows])

    def _final_observations(self, info: dict[str, Any], done: Flags) -> Floats:
        if "final_obs" not in info:
            raise InputError(
                f'{self.name} resets within the same step, so it must give info["final_obs"].'
            )
        final = info["final_obs"]
        if isinstance(final, list) or getattr(final, "dtype", None) == np.object_:
            rows = [flatten(self.observation_space, final[i]) for i in np.flatnonzero(done)]
            return np.concatenate(rows)
        return self._flat(final)[done]


class SerialEnvs(VectorEnvs):
    """Copies of one environment, stepped in turn."""

    backend = "Gymnasium"
    vector: SyncVectorEnv
    stopped: Sequence[int] = ()  # the copies whose results nobody reads

    def __init__(self, source: EnvSource, count: int, made: Sequence[gymnasium.Env] = ()) -> None:
        """`made` are the copies, if they are open already."""
        makers: list[Callable[[], gymnasium.Env]] = [partial(_itself, env) for env in made]
        makers = makers or [source.make] * count
        # Resetting by mask keeps the last observation apart from the first, whatever the space.
        vector = SyncVectorEnv(makers, False, "same", AutoresetMode.DISABLED)
        super().__init__(source.name, vector, info_keys=source.info_keys)
        self.time_limit = time_limit(vector.envs[0])
        self.simulator = gymnasium_interventions.simulator_of(vector.envs[0])
        if len({id(env.unwrapped) for env in self.vector.envs}) < count:
            raise InputError(f"{self.name} gave the same object twice. It must make a new one.")

    def _reset(self, seeds: Sequence[int]) -> Floats:
        self.stopped = []
        self.observations = self._flat(self.vector.reset(seed=list(seeds))[0])
        return self.observations

    def keep_only(self, needed: Flags) -> None:
        if not self.info_keys:
            self.stopped = np.flatnonzero(~needed).tolist()

    def _step(self, actions: Array) -> Step:
        if not self.stopped:
            return super()._step(actions)
        every = self.vector.envs
        self.vector.envs = list(every)
        for i in self.stopped:
            self.vector.envs[i] = _Stopped(unflatten(self.observation_space, self.observations[i]))
        try:
            return super()._step(actions)
        finally:
            self.vector.envs = every

    def intervene(self, intervention: Intervention) -> None:
        envs = self.vector.envs
        for i, env in enumerate(envs):
            envs[i] = gymnasium_interventions.intervene(env, intervention.of([i]))

    def snapshot(self) -> Tree | None:
        # The only copy may be in another batch's episode.
        if self.is_only_copy or not gymnasium_state.can_save(self.vector.envs[0]):
            return None
        return {"copies": [gymnasium_state.snapshot(env) for env in self.vector.envs]}

    def restore(self, saved: Tree) -> bool:
        if "copies" not in saved or not gymnasium_state.can_save(self.vector.envs[0]):
            return False
        for env, state in zip(self.vector.envs, saved["copies"], strict=True):
            gymnasium_state.restore(env, state)
        return True


class _Stopped(gymnasium.Env):
    """Stands in for a copy that need not be simulated."""

    def __init__(self, observation: Any) -> None:
        self.observation = observation

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.observation, 0.0, False, False, {}


def _itself(env: gymnasium.Env) -> gymnasium.Env:
    return env

"""A simulator with rsl_rl's `VecEnv` interface, such as mjlab's or Isaac Lab's, as `Envs`."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from torch import Tensor

from distill.arrays import Array, Flags, Floats
from distill.envs import spaces, success
from distill.envs.base import Envs, Step
from distill.envs.source import EnvSource
from distill.envs.vec_env import must_reset_together
from distill.errors import InputError

log = logging.getLogger(__name__)

_LONGEST_EPISODE = 100_000  # a longer limit, as in a task's settings for playing, stands for none
_UNSTAGGERED = 4  # one copy in this many keeps its first episode whole, for the metrics


class RslRlEnvs(Envs):
    """`count` of the simulator's copies, from all over it. Any others get the action 0.

    Several of these may share one simulator, and take turns. None of them closes it.
    """

    backend, has_seeds = "rsl_rl's VecEnv", False
    seconds: dict[str, float]

    def __init__(self, source: EnvSource, env: Any, count: int) -> None:
        self.name, self.shared, self.info_keys = source.name, env, source.info_keys
        self.total, self.device = int(env.num_envs), str(getattr(env, "device", "cpu"))
        self.count, self.can_reset = min(count, self.total), hasattr(env, "reset")
        self.resets_together = must_reset_together(env)
        # Not the first few: simulators give out terrains and other variants by a copy's index.
        self.copies = np.sort(np.random.default_rng(0).permutation(self.total)[: self.count])
        self.indices = torch.as_tensor(self.copies, device=self.device)
        with torch.inference_mode():
            self.observation_space = self._space_of(env.get_observations(), "get_observations()")
        spaces.check_size(self.name, self.observation_space)
        stated = torch.as_tensor(getattr(env, "max_episode_length", np.inf), dtype=torch.float64)
        self.limits = np.broadcast_to(stated.cpu().numpy(), self.total)[self.copies]
        # Simulators differ by a step either way in when that limit ends an episode.
        longest = self.limits.max()
        self.time_limit = int(longest) + 1 if longest <= _LONGEST_EPISODE else None
        self.lengths, self.seconds = np.zeros(self.count, np.int64), defaultdict(float)
        limit, shape = self._clip(source), (int(env.num_actions),)
        self.action_space = spaces.as_only_a_clip(Box(-limit, limit, shape, np.float32))

    # rsl_rl steps it in inference mode, and the tensors made then can be changed in no other.
    @torch.inference_mode()
    def _reset(self, seeds: Sequence[int]) -> Floats:
        if self.can_reset:
            self.shared.reset()
            self._set_step_counts(0)  # Isaac Lab's direct tasks randomise them in a full reset
        self.lengths[:] = 0
        groups = self.shared.get_observations()
        self.observations = self._to_host(list(_tensors(self.observation_space, groups)))
        return self.observations

    @torch.inference_mode()
    def stagger(self, rng: np.random.Generator) -> Flags:
        if not (hasattr(self.shared, "episode_length_buf") and self.time_limit and self.can_reset):
            return np.zeros(self.count, bool)
        is_whole = np.arange(self.count) % _UNSTAGGERED == 0
        self.lengths = (rng.random(self.count) * (self.limits - 1) * ~is_whole).astype(np.int64)
        self._set_step_counts(self.lengths)
        return self.lengths > 0

    def _set_step_counts(self, steps: Array | int) -> None:
        """Of this batch's copies. The others start from 0, in case all must end together."""
        counts = getattr(self.shared, "episode_length_buf", None)
        if counts is None:
            return
        every = np.zeros(self.total, np.int64)
        every[self.copies] = steps
        is_tensor = isinstance(counts, Tensor)
        counts[:] = torch.from_numpy(every).to(counts) if is_tensor else every

    @torch.inference_mode()
    def _step(self, actions: Array) -> Step:
        started, sent = perf_counter(), np.zeros((self.total, actions.shape[1]), np.float32)
        sent[self.copies] = actions
        on_device, stepping = self._actions(sent), perf_counter()
        result = self._stepped(on_device)
        if not on_device.is_cpu:  # or the copy below would include the wait for the step
            torch.accelerator.synchronize(on_device.device)
        stepped, step = perf_counter(), self._as_step(*result)
        self.seconds["simulator_seconds"] += stepped - stepping
        self.seconds["copy_seconds"] += perf_counter() - stepped + stepping - started
        self.observations = step.observations
        return step

    def _actions(self, actions: Array) -> Tensor:
        """In the simulator's default dtype, as a network made beside it would give them."""
        return torch.from_numpy(actions).to(self.device, torch.get_default_dtype())

    def _stepped(self, actions: Tensor) -> tuple[Any, Any, Any, Any]:
        result = self.shared.step(actions)
        if len(result) != 4:
            raise InputError(f"step() of {self.name} must give (groups, rewards, dones, extras).")
        groups, rewards, dones, extras = result
        extras = {} if extras is None else extras
        if not hasattr(extras, "get"):
            raise InputError(f"the extras of {self.name} must be a dict, not {str(extras)[:40]}.")
        time_outs = extras.get("time_outs")
        for each in (rewards, dones, dones if time_outs is None else time_outs):
            if not _is_array(each) or math.prod(each.shape) != self.total:
                raise InputError(
                    f"{self.name} must give one reward, one done and one time-out for each of its "
                    f"{self.total} copies, as tensors or NumPy arrays."
                )
        return groups, rewards, dones, extras

    def _as_step(self, groups: Any, rewards: Any, dones: Any, extras: Any) -> Step:
        time_outs = extras.get("time_outs")
        columns = [rewards, dones, dones if time_outs is None else time_outs]
        table = self._to_host([*columns, *_tensors(self.observation_space, groups)])
        observations, done = np.ascontiguousarray(table[:, 3:]), table[:, 1] != 0
        self.lengths += 1
        if time_outs is None:  # the task has a finite horizon: its end is real, but it is not early
            terminated, truncated = done, done & (self.lengths >= self.limits - 1)
        else:
            truncated = done & (table[:, 2] != 0)
            terminated = done & ~truncated
        self.lengths[done], reached = 0, observations
        if done.all() and bool(dones.all()):  # which the simulator takes for a full reset
            self._set_step_counts(0)
        if done.any():
            reached = np.where(done[:, None], self._last(extras.get("final_obs")), observations)
        info = {key: self._extra(extras, key) for key in self.info_keys}
        step = Step(
            observations, table[:, 0].astype(float), terminated, truncated, reached, None, info
        )
        said = success.reported(extras, self.total)
        return step if said is None else step._replace(success=said[self.copies])

    def _last(self, final: Any) -> Floats:
        """Where episodes ended. A group that `final_obs` lacks keeps its value of a step before."""
        last, start = self.observations.copy(), 0
        assert isinstance(self.observation_space, Dict)
        for key, group in spaces.subspaces(self.observation_space):
            stop = start + spaces.flat_size(group)
            if final is not None and key in set(final.keys()):
                last[:, start:stop] = self._to_host(list(_tensors(group, final[key])))
            start = stop
        return last

    def _extra(self, extras: Any, key: str) -> Floats:
        value = extras.get(key)
        if not _is_array(value):
            raise InputError(f'{self.name} gave no tensor extras["{key}"], which this run needs.')
        return self._to_host([value])

    def _to_host(self, arrays: list[Any]) -> Floats:
        """This batch's rows, in one transfer."""
        rows = self._side_by_side(arrays)
        return (rows if self.count == self.total else rows[self.indices]).cpu().numpy()

    def _side_by_side(self, arrays: list[Any]) -> Tensor:
        """A copy, since simulators reuse tensors."""
        tensors = [torch.as_tensor(x, dtype=torch.float32, device=self.device) for x in arrays]
        return torch.cat([each.reshape(self.total, -1) for each in tensors], 1)

    def _space_of(self, value: Any, where: str) -> Space:
        is_group = where != "get_observations()"
        if is_group and _is_array(value) and value.shape[:1] == (self.total,):
            return Box(-np.inf, np.inf, tuple(value.shape[1:]) or (1,), np.float32)
        keys = list(value.keys()) if hasattr(value, "keys") else []
        if not keys:
            found = f"the shape {tuple(value.shape)}" if _is_array(value) else None
            raise InputError(
                f"{where} of {self.name} has {found or f'the type {type(value).__name__}'}. "
                f"From rsl_rl 3 on, it gives groups by name, each a tensor of {self.total} rows."
            )
        return Dict({key: self._space_of(value[key], f"{where}[{key!r}]") for key in keys})

    def _clip(self, source: EnvSource) -> float:
        clip = getattr(self.shared, "clip_actions", None)
        if clip is None:
            return 1.0 if source.found_once("clip", self._clips_at_one) else np.inf
        if isinstance(clip, bool) or not float(clip) > 0:
            raise InputError(f"clip_actions of {self.name} is {clip}. It must be above 0, or None.")
        return float(clip)

    def _clips_at_one(self) -> bool:
        """MuJoCo Playground's wrapper does, and does not say so. An export must clip there too.

        Its reset() always gives the same starts, so actions of several sizes can be compared.
        """
        if not self.can_reset:
            return False
        # All the copies, whatever this batch's size: in a few, the motors may be saturated.
        signs = np.random.default_rng(0).choice([-1, 1], (self.total, int(self.shared.num_actions)))

        def outcome(size: float) -> Tensor:
            self.shared.reset()
            groups, rewards, _, _ = self._stepped(self._actions(size * signs))
            return self._side_by_side([rewards, *_tensors(self.observation_space, groups)])

        with torch.inference_mode():
            within, at_one, beyond = outcome(0.9), outcome(1), outcome(2)
            clips = bool((beyond - at_one).abs().sum() < 0.01 * (within - at_one).abs().sum())
        self.reset(range(self.count))  # so that other batches notice
        if clips:
            log.info("%s clips actions to ±1, so policies and their exports do too.", self.name)
        return clips


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray)


def _tensors(space: Space, value: Any) -> Iterator[Tensor]:
    """In the order in which the space is flattened."""
    if not isinstance(space, Dict):
        yield value
        return
    for key, part in spaces.subspaces(space):
        yield from _tensors(part, value[key])

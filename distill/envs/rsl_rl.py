"""A simulator with rsl_rl's `VecEnv` interface, such as mjlab's or Isaac Lab's, as `Envs`."""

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
from distill.envs import spaces
from distill.envs.base import Envs, Step
from distill.errors import InputError

_LONGEST_EPISODE = 100_000  # a longer limit, as in a task's settings for playing, stands for none
_UNSTAGGERED = 4  # one copy in this many keeps its first episode whole, for the metrics


class RslRlEnvs(Envs):
    """`count` of the simulator's copies, from all over it. Any others get the action 0.

    Several of these may share one simulator, and take turns. None of them closes it.
    """

    backend, has_seeds = "rsl_rl's VecEnv", False
    seconds: dict[str, float]

    def __init__(self, name: str, env: Any, count: int, info_keys: tuple[str, ...] = ()) -> None:
        self.name, self.shared, self.info_keys = name, env, info_keys
        self.total, self.device = int(env.num_envs), str(getattr(env, "device", "cpu"))
        self.count, self.can_reset = min(count, self.total), hasattr(env, "reset")
        # Not the first few: simulators give out terrains and other variants by a copy's index.
        self.copies = np.sort(np.random.default_rng(0).permutation(self.total)[: self.count])
        self.indices = torch.as_tensor(self.copies, device=self.device)
        with torch.inference_mode():
            self.observation_space = self._space_of(env.get_observations(), "get_observations()")
        if (size := spaces.flat_size(self.observation_space)) > spaces.MAX_SIZE:
            raise InputError(f"{name} observes {size:,} numbers. The limit is {spaces.MAX_SIZE:,}.")
        self.action_space = spaces.clip_box(int(env.num_actions), self._clip())
        stated = torch.as_tensor(getattr(env, "max_episode_length", np.inf), dtype=torch.float64)
        self.limits = np.broadcast_to(stated.cpu().numpy(), self.total)[self.copies]
        # Simulators differ by a step either way in when that limit ends an episode.
        longest = self.limits.max()
        self.time_limit = int(longest) + 1 if longest <= _LONGEST_EPISODE else None
        self.lengths, self.seconds = np.zeros(self.count, np.int64), defaultdict(float)

    # rsl_rl steps it in inference mode, and the tensors made then can be changed in no other.
    @torch.inference_mode()
    def _reset(self, seeds: Sequence[int]) -> Floats:
        if self.can_reset:
            self.shared.reset()
        self.lengths[:] = 0
        groups = self.shared.get_observations()
        self.observations = self._to_host(list(_tensors(self.observation_space, groups)))
        return self.observations

    @torch.inference_mode()
    def stagger(self, rng: np.random.Generator) -> Flags:
        counts = getattr(self.shared, "episode_length_buf", None)
        if not (isinstance(counts, Tensor) and self.time_limit and self.can_reset):
            return np.zeros(self.count, bool)
        is_whole = np.arange(self.count) % _UNSTAGGERED == 0
        self.lengths = (rng.random(self.count) * (self.limits - 1) * ~is_whole).astype(np.int64)
        counts[self.indices] = torch.as_tensor(self.lengths).to(counts)
        return self.lengths > 0

    @torch.inference_mode()
    def _step(self, actions: Array) -> Step:
        started, sent = perf_counter(), np.zeros((self.total, actions.shape[1]), np.float32)
        sent[self.copies] = actions
        on_device, stepping = torch.from_numpy(sent).to(self.device), perf_counter()
        if len(result := self.shared.step(on_device)) != 4:
            raise InputError(f"step() of {self.name} must give (groups, rewards, dones, extras).")
        if not on_device.is_cpu:  # or the copy below would include the wait for the step
            torch.accelerator.synchronize(on_device.device)
        stepped, step = perf_counter(), self._as_step(*result)
        self.seconds["simulator_seconds"] += stepped - stepping
        self.seconds["copy_seconds"] += perf_counter() - stepped + stepping - started
        self.observations = step.observations
        return step

    def _as_step(self, groups: Any, rewards: Tensor, dones: Tensor, extras: Any) -> Step:
        time_outs = extras.get("time_outs")
        columns = [rewards, dones, dones if time_outs is None else time_outs]
        if any(each.numel() != self.total for each in columns):
            raise InputError(
                f"{self.name} must give one reward, one done and one time-out for each of its "
                f"{self.total} copies."
            )
        table = self._to_host([*columns, *_tensors(self.observation_space, groups)])
        observations, done = np.ascontiguousarray(table[:, 3:]), table[:, 1] != 0
        self.lengths += 1
        if time_outs is None:  # the task has a finite horizon: its end is real, but it is not early
            terminated, truncated = done, done & (self.lengths >= self.limits - 1)
        else:
            terminated = done & ~(truncated := done & (table[:, 2] != 0))
        self.lengths[done], reached = 0, observations
        if done.any():
            reached = np.where(done[:, None], self._last(extras.get("final_obs")), observations)
        info = {key: self._extra(extras, key) for key in self.info_keys}
        return Step(
            observations, table[:, 0].astype(float), terminated, truncated, reached, None, info
        )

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
        if not isinstance(value := extras.get(key), Tensor):
            raise InputError(f'{self.name} gave no tensor extras["{key}"], which this run needs.')
        return self._to_host([value])

    def _to_host(self, tensors: list[Tensor]) -> Floats:
        """Side by side, in one transfer. The result is a copy, since simulators reuse tensors."""
        rows = torch.cat([each.reshape(self.total, -1).float() for each in tensors], 1)
        return (rows if self.count == self.total else rows[self.indices]).cpu().numpy()

    def _space_of(self, value: Any, where: str) -> Space:
        is_group = where != "get_observations()"
        if is_group and isinstance(value, Tensor) and value.shape[:1] == (self.total,):
            return Box(-np.inf, np.inf, tuple(value.shape[1:]) or (1,), np.float32)
        if not hasattr(value, "keys") or not (keys := list(value.keys())):
            found = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else None
            raise InputError(
                f"{where} of {self.name} has {found or f'the type {type(value).__name__}'}. "
                f"From rsl_rl 3 on, it gives groups by name, each a tensor of {self.total} rows."
            )
        return Dict({key: self._space_of(value[key], f"{where}[{key!r}]") for key in keys})

    def _clip(self) -> float:
        if (clip := getattr(self.shared, "clip_actions", None)) is None:
            return np.inf
        if isinstance(clip, bool) or not float(clip) > 0:
            raise InputError(f"clip_actions of {self.name} is {clip}. It must be above 0, or None.")
        return float(clip)


def _tensors(space: Space, value: Any) -> Iterator[Tensor]:
    """In the order in which the space is flattened."""
    if not isinstance(space, Dict):
        yield value
        return
    for key, part in spaces.subspaces(space):
        yield from _tensors(part, value[key])

"""ale-py's vector environment, in place of Gymnasium's AtariPreprocessing and a frame stack.

It gives the same frames as those, and other frames than Stable-Baselines3's AtariWrapper.
"""

from collections.abc import Sequence

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from distill.arrays import Array, Floats
from distill.envs import atari
from distill.envs.base import Envs, Step
from distill.envs.source import EnvSource
from distill.envs.wrappers import split

_OF_THE_GAME = {
    "game",
    "repeat_action_probability",
    "full_action_space",
    "max_num_frames_per_episode",
}
_FRAMES, _STACK = "AtariPreprocessing", "FrameStackObservation"


class AtariEnvs(Envs):
    """A seed gives another number of no-ops at the start than it does in Gymnasium."""

    backend = "ale-py's vector environment"
    time_limit = None

    @staticmethod
    def reproduces(source: EnvSource) -> bool:
        spec, wrappers = source.recipe(), dict(map(split, source.wrappers))
        if not (isinstance(spec, EnvSpec) and atari.is_game(spec)) or source.info_keys:
            return False
        if list(wrappers) not in ([_FRAMES], [_FRAMES, _STACK]) or len(source.wrappers) > len(
            wrappers
        ):
            return False
        others = {k: v for k, v in (spec.kwargs | source.kwargs).items() if k not in _OF_THE_GAME}
        return (
            {"obs_type": "rgb"} | others == {"obs_type": "rgb", "frameskip": 1}
            and wrappers[_FRAMES].keys() <= {"noop_max", "frame_skip", "screen_size"}
            and wrappers[_FRAMES].get("frame_skip", 4) > 1
            and isinstance(wrappers[_FRAMES].get("screen_size", 84), int)
            and wrappers.get(_STACK, {}).get("padding_type", "reset") in ("reset", "zero")
        )

    def __init__(self, source: EnvSource, probe: gymnasium.Env, count: int, threads: int) -> None:
        self.name, self.count = source.name, count
        self.observation_space, self.action_space = probe.observation_space, probe.action_space
        wrappers, game = dict(map(split, source.wrappers)), source.recipe().kwargs | source.kwargs
        frames, stack = wrappers[_FRAMES], wrappers.get(_STACK, {})
        self.frames, self.pads_with_zeros = (
            stack.get("stack_size", 1),
            stack.get("padding_type") == "zero",
        )
        self.vector = atari.ale().AtariVectorEnv(
            num_envs=count,
            num_threads=min(threads, count),
            autoreset_mode=AutoresetMode.SAME_STEP,
            img_height=frames.get("screen_size", 84),
            img_width=frames.get("screen_size", 84),
            frameskip=frames.get("frame_skip", 4),
            noop_max=frames.get("noop_max", 30),
            stack_num=1,
            reward_clipping=False,
            use_fire_reset=False,
            **{key: value for key, value in game.items() if key in _OF_THE_GAME},
        )

    def _reset(self, seeds: Sequence[int]) -> Floats:
        self.stacks = self._begun(self.vector.reset(seed=np.array(seeds) % 2**31)[0])
        return self._flat()

    def _step(self, actions: Array) -> Step:
        newest, rewards, terminated, truncated, info = self.vector.step(actions)
        done = terminated | truncated
        last = (
            np.where(done[:, None, None, None], info["final_obs"], newest) if done.any() else newest
        )
        self.stacks = np.concatenate([self.stacks[:, 1:], last], 1)
        observations = reached = self._flat()
        if done.any():
            self.stacks[done] = self._begun(newest[done])
            observations = self._flat()
        return Step(observations, rewards.astype(float), terminated, truncated, reached)

    def close(self) -> None:
        self.vector.close()

    def _begun(self, first: Array) -> Array:
        padding = np.zeros_like(first) if self.pads_with_zeros else first
        return np.concatenate([padding] * (self.frames - 1) + [first], 1)

    def _flat(self) -> Floats:
        return self.stacks.reshape(self.count, -1).astype(np.float32)

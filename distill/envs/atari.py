"""Atari games from ale-py: their ids, and Stable-Baselines3's preprocessing."""

import re
from collections import deque
from importlib.util import find_spec
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from distill.arrays import Array
from distill.errors import InputError
from distill.extras import require

_NOOP, _FIRE = 0, 1


def ale() -> Any:
    """The module `ale_py`, which registers its games. It prints no banner."""
    module = require("ale_py", "atari", "an Atari game")
    module.ALEInterface.setLoggerMode(module.LoggerMode.Error)
    return module


def register_if_a_game(name: str) -> None:
    """For an id that is not registered."""
    is_surely_one = re.fullmatch(r"ALE/.+|\w+NoFrameskip-v\d", name)
    if is_surely_one or (re.fullmatch(r"\w+-v[04]", name) and find_spec("ale_py")):
        ale()


def is_game(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def refuse_double_skipping(env: Any) -> None:
    """Both the game and its AtariWrapper skip frames, which is nearly always a mistake."""
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, AtariWrapper):
        env = env.env
    if isinstance(env, AtariWrapper) and 1 not in (env.frame_skip, env.game._frameskip):
        raise InputError(
            f"this game skips frames itself, and AtariWrapper repeats each action {env.frame_skip} "
            "times more. Give --env an id such as PongNoFrameskip-v4. If the agent was trained "
            "with both, say so with --set env_kwargs.frameskip=4."
        )


class AtariWrapper(gymnasium.Wrapper):
    """What a model sees behind Stable-Baselines3's wrapper of this name, and VecFrameStack.

    An episode here is a whole game, and its rewards are the game's points. Where that wrapper
    would end an episode at a lost life, this one starts the next life as it would, and goes on.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        action_repeat_probability: float = 0.0,
        frames: int = 4,
        clip_reward: bool = False,
    ) -> None:
        super().__init__(env)
        if clip_reward:
            raise InputError("AtariWrapper's rewards are the game's points. Leave out clip_reward.")
        self.game = cast(Any, env.unwrapped)
        if getattr(self.game, "ale", None) is None:
            raise InputError("AtariWrapper is for an Atari game, such as PongNoFrameskip-v4.")
        if min(frame_skip, screen_size, frames) < 1 or max(screen_size, frames, noop_max) > 1024:
            raise InputError("AtariWrapper's sizes must be from 1 to 1,024. Check env_wrappers.")
        self.cv2 = require("cv2", "atari", "AtariWrapper")
        self.noop_max, self.frame_skip, self.side = noop_max, frame_skip, screen_size
        self.restarts_lives, self.stickiness = terminal_on_life_loss, action_repeat_probability
        self.has_fire = "FIRE" in self.game.get_action_meanings()
        self.observation_space = Box(0, 255, (frames, screen_size, screen_size), np.uint8)
        self.stack, self.screens = deque[Array](maxlen=frames), deque[Array](maxlen=2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Any]:
        screen, info = self.env.reset(seed=seed, options=options)
        self.screens.extend([screen, screen])
        self.points, self.terminated, self.truncated, self.action = 0.0, False, False, _NOOP
        for _ in range(self.np_random.integers(1, self.noop_max + 1) if self.noop_max else 0):
            self._play(_NOOP, 1)
        self.lives = self.game.ale.lives()
        return self._first_observation(), info

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._play(action, self.frame_skip)
        before, self.lives = self.lives, self.game.ale.lives()
        if self.restarts_lives and 0 < self.lives < before:
            self._play(_NOOP, self.frame_skip)
            observation = self._first_observation()
        else:
            observation = self._observation()
        points, self.points = self.points, 0.0
        return observation, points, self.terminated, self.truncated, {"lives": self.lives}

    def _first_observation(self) -> Array:
        """Of a life, in a game that waits for its first shot."""
        for action in (_FIRE, _FIRE + 1) if self.has_fire else ():
            self._play(action, self.frame_skip)
        self.lives = self.game.ale.lives()
        self.stack.extend(np.zeros(self.observation_space.shape or (), np.uint8))
        return self._observation()

    def _play(self, action: int, frames: int) -> None:
        for _ in range(frames):
            if self.terminated or self.truncated:
                return
            if not self.stickiness or self.np_random.random() >= self.stickiness:
                self.action = action
            screen, points, self.terminated, self.truncated, _ = self.env.step(self.action)
            self.screens.append(screen)
            self.points += float(points)
        if frames == 1:  # only over skipped frames is the brighter of two taken
            self.screens.append(screen)

    def _observation(self) -> Array:
        cv2 = self.cv2
        grey = cv2.cvtColor(np.maximum(*self.screens), cv2.COLOR_RGB2GRAY)
        self.stack.append(cv2.resize(grey, (self.side, self.side), interpolation=cv2.INTER_AREA))
        return np.array(self.stack)

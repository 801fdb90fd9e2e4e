"""Action masks. An environment that has `action_masks()` gives them after each observation."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete

from distill.arrays import Flags
from distill.envs.spaces import flat_size, group_sizes, outline, with_masks
from distill.errors import InputError

METHOD = "action_masks"  # sb3-contrib's name for it


def has_masks(env: gymnasium.Env) -> bool:
    is_discrete = isinstance(env.action_space, Discrete | MultiDiscrete | MultiBinary)
    return is_discrete and env.has_wrapper_attr(METHOD)


class ObservedMasks(gymnasium.Wrapper):
    """Its observation is the environment's, and then a flag for each choice: 1 if it is allowed.

    Policies choose only allowed actions. Random actions and action noise do not, so any choice of
    theirs that is ruled out is drawn again from those that are allowed.
    """

    def __init__(self, env: gymnasium.Env, name: str) -> None:
        super().__init__(env)
        space: Any = env.action_space
        is_binary = isinstance(space, MultiBinary)
        sizes = [2] * flat_size(space) if is_binary else group_sizes(space)
        self.name, self.edges, self.rng = name, np.cumsum(sizes), np.random.default_rng(0)
        self.observation_space = with_masks(env.observation_space, sum(sizes))
        self.allowed: list[Flags] = []  # for each group of choices

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.rng = np.random.default_rng([seed, 1])  # apart from the environment's own numbers
        observation, info = self.env.reset(seed=seed, options=options)
        return (observation, self._mask()), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self._allowed(action))
        return (observation, self._mask()), reward, terminated, truncated, info

    def _allowed(self, action: Any) -> Any:
        space = self.action_space
        start = getattr(space, "start", 0)
        choices = np.ravel(action - start).astype(int)
        for group, allowed in enumerate(self.allowed):
            if not allowed[choices[group]]:
                choices[group] = self.rng.choice(np.flatnonzero(allowed))
        return np.asarray(choices.reshape(np.shape(action)) + start, space.dtype)[()]

    def _mask(self) -> Flags:
        """Where nothing is allowed, as is common at an episode's end, everything is."""
        given = self.env.get_wrapper_attr(METHOD)()
        mask = np.hstack([np.ravel(each) for each in given]).astype(bool)  # it may be in groups
        if len(mask) != self.edges[-1]:
            raise InputError(
                f"{METHOD}() of {self.name} gave {len(mask)} flags. For "
                f"{outline(self.action_space)} it must give {self.edges[-1]}: one for each choice."
            )
        self.allowed = [each | ~each.any() for each in np.split(mask, self.edges[:-1])]
        return np.concatenate(self.allowed)

"""From a distribution's samples (unclipped actions) to actions that the environment accepts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs import spaces
from distill.errors import InputError
from distill.maths.distributions import Categorical, Family, Gaussian

FIXED_SIGMA = 0.1  # for a policy that gives only actions
MIN_LOG_PROBABILITY = -20.0  # without it, the reverse KL to a deterministic teacher is infinite
_SATURATION = 3.0  # tanh gives 0.995 here


@dataclass(frozen=True, eq=False)
class BoxActions:
    """action = clip(offset + scale · unclipped), with tanh(unclipped) if it squashes."""

    space: Box
    offset: Floats
    scale: Floats
    squash: bool = False

    @classmethod
    def spanning(cls, space: Box, squash: bool = False) -> "BoxActions":
        """The scaling in which −1 to 1 spans the box; an unbounded dimension is not scaled."""
        offset, scale = spaces.span(space)
        return cls(space, offset.astype(np.float32), scale.astype(np.float32), squash)

    @classmethod
    def unscaled(cls, space: Box) -> "BoxActions":
        return cls(space, np.zeros(space.low.size, np.float32), np.ones(space.low.size, np.float32))

    @cached_property
    def family(self) -> Family:
        return Gaussian(len(self.offset))

    @cached_property
    def limits(self) -> Floats:
        """[2, size]: the lowest and highest unclipped actions that still change the action."""
        if self.squash:
            return np.outer([-_SATURATION, _SATURATION], np.ones(len(self.offset))).astype("f4")
        bounds = np.stack([self.space.low.ravel(), self.space.high.ravel()]).astype(float)
        return ((bounds - self.offset) / self.scale).clip(-1e30, 1e30).astype(np.float32)

    def scaled(self, unclipped: Floats) -> Floats:
        """In the environment's units, but not yet clipped to its box."""
        return self.offset + self.scale * (np.tanh(unclipped) if self.squash else unclipped)

    def __call__(self, unclipped: Floats) -> Array:
        actions = self.scaled(unclipped)
        if self.space.dtype.kind != "f":
            actions = actions.round()
        shaped = actions.reshape(len(unclipped), *self.space.shape)
        clipped = np.minimum(np.maximum(shaped, self.space.low), self.space.high)
        return clipped.astype(self.space.dtype, copy=False)

    def centred_on(self, actions: Array) -> Floats:
        """The parameters of a narrow distribution around each action."""
        means = (actions.reshape(len(actions), -1) - self.offset) / self.scale
        if self.squash:
            means = np.arctanh(means.clip(-np.tanh(_SATURATION), np.tanh(_SATURATION)))
        return np.hstack([means, np.full_like(means, np.log(FIXED_SIGMA))]).astype(np.float32)

    def describe(self) -> Tree:
        fields = {"offset": self.offset, "scale": self.scale, "squash": self.squash}
        return {"space": spaces.describe(self.space), **fields}


@dataclass(frozen=True, eq=False)
class DiscreteActions:
    """action = start + the sampled index."""

    space: Discrete | MultiDiscrete | MultiBinary

    @cached_property
    def family(self) -> Categorical:
        if isinstance(self.space, MultiBinary):
            return Categorical((2,) * spaces.flat_size(self.space))
        return Categorical(tuple(spaces.group_sizes(self.space)))

    def __call__(self, indices: Floats) -> Array:
        shaped = indices.astype(np.int64).reshape(len(indices), *(self.space.shape or ()))
        return np.asarray(shaped + getattr(self.space, "start", 0), self.space.dtype)

    def centred_on(self, actions: Array) -> Floats:
        """The parameters of a nearly deterministic distribution at each action."""
        if self.outside(actions).any():
            raise InputError(f"an action lies outside {self.space}: {actions.ravel()[:8]}.")
        indices = self._indices(actions)
        parameters = np.full((len(actions), self.family.width), MIN_LOG_PROBABILITY, np.float32)
        np.put_along_axis(parameters, indices.astype(int) + self.family.starts, 0.0, axis=1)
        return parameters

    def outside(self, actions: Array) -> Flags:
        indices = self._indices(actions)
        return ((indices < 0) | (indices >= self.family.groups) | (indices % 1 != 0)).any(1)

    def describe(self) -> Tree:
        return {"space": spaces.describe(self.space)}

    def _indices(self, actions: Array) -> Array:
        return np.reshape(actions - getattr(self.space, "start", 0), (len(actions), -1))


Actions = BoxActions | DiscreteActions


def actions_for(space: Space) -> Actions:
    if isinstance(space, Box):
        return BoxActions.spanning(space)
    if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        return DiscreteActions(space)
    raise InputError(
        f"actions of type {type(space).__name__} are not supported. Wrap the environment so "
        "that it takes a Box, Discrete, MultiDiscrete or MultiBinary."
    )


def is_same_scaling(one: Actions, other: Actions) -> bool:
    fields = ("offset", "scale", "squash")
    return all(np.array_equal(getattr(one, name, 0), getattr(other, name, 0)) for name in fields)


def scaled_as(earlier: Actions | None, actions: Actions) -> Actions:
    """`actions`, with the offset and scale of any `earlier` ones for the same box."""
    if isinstance(earlier, BoxActions) and isinstance(actions, BoxActions):
        return replace(actions, offset=earlier.offset, scale=earlier.scale)
    return actions


def rebuild_actions(description: Tree) -> Actions:
    space = spaces.rebuild(description["space"])
    if not isinstance(space, Box):
        return actions_for(space)
    offset, scale = (
        description[name].astype(np.float32).reshape(space.low.size) for name in ("offset", "scale")
    )
    return BoxActions(space, offset, scale, bool(description["squash"]))

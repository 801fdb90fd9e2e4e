"""The convolutions of Stable-Baselines3's CnnPolicy."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from distill.errors import InputError
from distill.importers.mlp import USE_A_FUNCTION, Layer, StateDict
from distill.policies.images import Image

# The first that a file has is the actor's. PPO saves a shared one under the last two.
_OWNERS = ("q_net.", "actor.", "pi_", "")
_STRIDES = (4, 2, 1)


class NatureCnn(NamedTuple):
    convolutions: list[Layer]
    linear: Layer  # which, like each of those, is followed by ReLU

    @classmethod
    def popped(cls, tensors: StateDict) -> "NatureCnn | None":
        found = []
        for owner in (f"{each}features_extractor" for each in _OWNERS):
            if tensors.has(f"{owner}.cnn."):
                parts = [f"{owner}.cnn.{n}" for n in (0, 2, 4)] + [f"{owner}.linear.0"]
                pop = tensors.remaining.pop
                found.append([Layer(pop(f"{each}.weight"), pop(f"{each}.bias")) for each in parts])
        return cls(found[0][:-1], found[0][-1]) if found else None

    def lowered(self, observed: Box) -> tuple[Image, list[Layer]]:
        """The linear layer becomes a convolution over the whole map, and so keeps its ReLU."""
        channels, height, width = observed.shape
        widths = tuple(len(layer.bias) for layer in self.convolutions)
        kernels = tuple(layer.weight.shape[-1] for layer in self.convolutions)
        shape = channels, height, width
        last = Image(0, shape, False, widths, 1, kernels, _STRIDES).stages[-1].after
        weight, bias = self.linear
        sizes = (*kernels, max(last[1:])), (*_STRIDES, 1)
        image = Image(0, shape, False, (*widths, len(bias)), 1, *sizes)
        return image, [*self.convolutions, Layer(weight.reshape(len(bias), *last), bias)]


def one_frame(path: Path, observed: Space, frames: int) -> Box:
    """The environment's image, of which VecFrameStack gave the model this many."""
    if not (isinstance(observed, Box) and len(observed.shape) == 3) or observed.shape[0] % frames:
        raise InputError(f"{path} has a CNN on {observed}, which is no image. {USE_A_FUNCTION}")
    low, high = (np.split(side, frames)[0] for side in (observed.low, observed.high))
    return Box(low, high, dtype=low.dtype.type)

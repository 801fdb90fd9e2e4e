"""Convolutions over an image that lies among a network's flat inputs."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Annotated, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from msgspec import Meta, Struct
from torch import Tensor, nn

from distill.envs.spaces import flat_size, subspaces
from distill.errors import InputError
from distill.policies.view import members
from distill.settings.schema import PolicySettings, Widths

_SMALLEST_SIDE, _LARGE_SIDE = 8, 64
# Set while an engine has the kernels compute the convolutions.
COMPILED = ContextVar[Callable[..., Tensor] | None]("compiled convolutions", default=None)
Side = Annotated[int, Meta(ge=1, le=1 << 16)]


class ConvolutionShape(NamedTuple):
    """One convolution, without padding. Shapes are (channels, height, width)."""

    before: tuple[int, int, int]
    after: tuple[int, int, int]
    kernel: tuple[int, int]
    stride: int


class Image(Struct, frozen=True, forbid_unknown_fields=True):
    start: Annotated[int, Meta(ge=0)]  # among the inputs
    shape: tuple[Side, Side, Side]  # channels, height, width
    channels_last: bool
    channels: Widths  # of the convolutions
    frames: Side = 1  # stacked before the rows, where channels come last; they share the channels
    kernels: Widths = ()  # each convolution's side; without these, `stages` chooses
    strides: Widths = ()

    def __post_init__(self) -> None:
        if self.shape[0] % self.frames:
            raise ValueError("its frames do not share its channels evenly")
        if not {len(self.kernels), len(self.strides)} <= {0, len(self.channels)}:
            raise ValueError("its kernels or strides are not one for each convolution")

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))

    @property
    def stages(self) -> list[ConvolutionShape]:
        """By default each halves the image, or quarters a large one, and drops no pixel."""
        stages, shape = [], self.shape
        for number, channels in enumerate(self.channels):
            stride = 4 if min(shape[1:]) >= _LARGE_SIDE else 2
            if self.strides:
                stride = self.strides[number]
            high, wide = (min(side, max(3, 2 * stride - -side % stride)) for side in shape[1:])
            if self.kernels:
                high, wide = (min(side, self.kernels[number]) for side in shape[1:])
            after = (channels, (shape[1] - high) // stride + 1, (shape[2] - wide) // stride + 1)
            stages.append(ConvolutionShape(shape, after, (high, wide), stride))
            shape = after
        return stages

    def outputs(self, inputs: int) -> int:
        """The number of outputs: the last convolution's, plus the inputs outside the image."""
        return math.prod(self.stages[-1].after) + inputs - math.prod(self.shape)

    def module(self) -> "Convolutions":
        return Convolutions(self)

    @property
    def parameters(self) -> int:
        return sum(s.after[0] * (1 + s.before[0] * math.prod(s.kernel)) for s in self.stages)


class Convolutions(nn.Module):
    def __init__(self, image: Image) -> None:
        super().__init__()
        self.image = image
        self.layers = nn.ModuleList(
            nn.Conv2d(s.before[0], s.after[0], s.kernel, s.stride) for s in image.stages
        )

    def forward(self, x: Tensor) -> Tensor:
        rows, span = x.reshape(-1, x.shape[-1]), self.image.span
        compiled = COMPILED.get()
        if compiled:
            features = compiled(self.image, rows, *self.parameters())
        else:
            features = self._convolved(rows[:, span]).flatten(1)
        features = features.reshape(*x.shape[:-1], features.shape[1])
        return torch.cat([features, x[..., : span.start], x[..., span.stop :]], -1)

    def _convolved(self, pixels: Tensor) -> Tensor:
        channels, height, width = self.image.shape
        if self.image.channels_last:
            frames = pixels.reshape(-1, height, width, channels // self.image.frames)
            pixels = frames.permute(0, 3, 1, 2)
        maps = pixels.reshape(-1, channels, height, width)
        maps = maps.contiguous(memory_format=torch.channels_last)  # nearly twice as fast on a CPU
        for layer in self.layers:
            maps = layer(maps).relu()
        return maps

    def initialise(self, generator: torch.Generator) -> None:
        initialise_orthogonal(self, 2**0.5, generator)


def initialise_orthogonal(module: nn.Module, gain: float, generator: torch.Generator) -> None:
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
        else:
            nn.init.orthogonal_(parameter, gain, generator)


class Picture(NamedTuple):
    """An image among the elements that a policy observes."""

    start: int
    box: Box
    is_alone: bool  # it observes nothing else

    @property
    def layout(self) -> tuple[int, tuple[int, int, int], bool]:
        """Its frames, each one's (channels, height, width), and whether channels come last."""
        frames, *shape = (1, 1, *self.box.shape)[-4:]
        if shape[2] < shape[0]:
            return frames, (shape[2], shape[0], shape[1]), True
        return frames, (shape[0], shape[1], shape[2]), False

    @property
    def is_one_frame(self) -> bool:
        """Grey or in colour, and no stack."""
        frames, (depth, _, _), _ = self.layout
        return frames == 1 and depth in (1, 3)

    def image(self, settings: PolicySettings) -> Image:
        """The convolutions over it, and over as many earlier frames as `history` asks for."""
        if settings.history and not self.is_alone:
            raise InputError(
                "policy.history stacks an image only if the policy observes nothing else. Use "
                "--memory, or stack the image in the environment."
            )
        if not settings.channels:
            raise InputError("a CNN needs policy.channels, such as [16, 16, 16].")
        frames, (depth, height, width), channels_last = self.layout
        frames *= settings.history + 1
        shape, sizes = (frames * depth, height, width), (settings.kernels, settings.strides)
        try:
            return Image(self.start, shape, channels_last, settings.channels, frames, *sizes)
        except ValueError as error:
            raise InputError(
                f"the CNN cannot be built: {error}. Check policy.channels, policy.kernels and "
                "policy.strides."
            ) from None


def is_picture(space: Space) -> bool:
    if not (isinstance(space, Box) and 2 <= len(space.shape) <= 4):
        return False
    return space.dtype == np.uint8 and sorted((1, *space.shape)[-3:])[1] >= _SMALLEST_SIDE


def beside_pictures(space: Space) -> tuple[Space, tuple[int, ...]] | None:
    """What a Dict with images holds besides, and those elements. A single key stands for itself."""
    if not isinstance(space, Dict):
        return None
    others = {key: each for key, each in subspaces(space) if not is_picture(each)}
    if not 0 < len(others) < len(space):
        return None
    keys, sizes = zip(*((key, flat_size(each)) for key, each in subspaces(space)), strict=True)
    is_other = np.repeat([key in others for key in keys], sizes)
    rest = Dict(others) if len(others) > 1 else next(iter(others.values()))
    return rest, tuple(np.flatnonzero(is_other).tolist())


def find_picture(space: Space, view: tuple[int, ...] | None, encoder: str) -> Picture | None:
    """The image that is observed whole, if `policy.encoder` wants convolutions on it."""
    if encoder == "none":
        return None
    found, seen = [], np.array(view or ())
    for _, box, span in members(space):
        if not isinstance(box, Box) or not 2 <= len(box.shape) <= 4:
            continue
        place = int(np.argmax(seen == span.start)) if view else span.start
        is_seen = not view or np.array_equal(seen[place : place + len(span)], span)
        if is_seen and (is_picture(box) or encoder == "cnn"):
            found.append(Picture(place, box, len(span) == (len(seen) or flat_size(space))))
    if len(found) > 1 or (encoder == "cnn" and not found):
        raise InputError(
            "a CNN takes one image, a Box of 2 to 4 dimensions, and the policy observes "
            f"{len(found)}. Of several, name one with --observe, or stack them along their "
            "channels; or set policy.encoder=none."
        )
    return found[0] if found else None

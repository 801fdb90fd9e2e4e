"""Convolutions over an image that lies among a network's flat inputs."""

import math
from typing import Annotated, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from msgspec import Meta, Struct
from torch import Tensor, nn

from distill.errors import InputError
from distill.policies.view import members
from distill.settings.schema import PolicySettings, Widths

_SMALLEST_SIDE, _LARGE_SIDE = 8, 64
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

    def __post_init__(self) -> None:
        if self.shape[0] % self.frames:
            raise ValueError("its frames do not share its channels evenly")

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))

    @property
    def stages(self) -> list[ConvolutionShape]:
        """The convolutions. Each halves the image, or quarters a large one, and drops no pixel."""
        stages, shape = [], self.shape
        for channels in self.channels:
            stride = 4 if min(shape[1:]) >= _LARGE_SIDE else 2
            high, wide = (min(side, 2 * stride - -side % stride) for side in shape[1:])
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
        (channels, height, width), span = self.image.shape, self.image.span
        if self.image.channels_last:
            frames = x[..., span].reshape(-1, height, width, channels // self.image.frames)
            maps = frames.permute(0, 3, 1, 2).reshape(-1, channels, height, width)
        else:
            maps = x[..., span].reshape(-1, channels, height, width)
        for layer in self.layers:
            maps = layer(maps).relu()
        features = maps.reshape(*x.shape[:-1], -1)
        return torch.cat([features, x[..., : span.start], x[..., span.stop :]], -1)

    def initialise(self, generator: torch.Generator) -> None:
        initialise_orthogonal(self, 2**0.5, generator)


def initialise_orthogonal(module: nn.Module, gain: float, generator: torch.Generator) -> None:
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
        else:
            nn.init.orthogonal_(parameter, gain, generator)


def find_image(
    space: Space, view: tuple[int, ...] | None, settings: PolicySettings
) -> tuple[Image, Box] | None:
    """The image that is observed whole, if the settings want convolutions on it."""
    found, seen = [], np.array(view or ())
    if settings.encoder != "none":
        for _, box, span in members(space):
            if not isinstance(box, Box) or not 2 <= len(box.shape) <= 4:
                continue
            frames, *shape = (1, 1, *box.shape)[-4:]
            is_image = box.dtype == np.uint8 and sorted(shape)[1] >= _SMALLEST_SIDE
            place = int(np.argmax(seen == span.start)) if view else span.start
            is_seen = not view or np.array_equal(seen[place : place + len(span)], span)
            if is_seen and (is_image or settings.encoder == "cnn"):
                channels_last = shape[2] < shape[0]
                depth, height, width = (shape[2], shape[0], shape[1]) if channels_last else shape
                stacked = frames * depth, height, width
                found.append((Image(place, stacked, channels_last, settings.channels, frames), box))
    if len(found) > 1 or (settings.encoder == "cnn" and not found):
        raise InputError(
            "a CNN takes one image, a Box of 2 to 4 dimensions, and the policy observes "
            f"{len(found)}. Stack several along their channels, or set policy.encoder=none."
        )
    if found and (settings.history or not settings.channels):
        raise InputError(
            "a CNN needs policy.channels, and takes no policy.history. For memory use --memory, "
            "or the wrapper FrameStackObservation."
        )
    return found[0] if found else None

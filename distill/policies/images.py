"""Convolutions over an image that lies among a network's flat inputs."""

import math
from typing import Annotated, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple
from msgspec import Meta, Struct
from torch import Tensor, nn

from distill.envs.spaces import flat_size, parts
from distill.errors import InputError
from distill.settings.schema import PolicySettings, Widths

_SMALLEST_SIDE, _LARGE_SIDE = 8, 64
Side = Annotated[int, Meta(ge=1, le=1 << 16)]


class Stage(NamedTuple):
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
    def stages(self) -> list[Stage]:
        """Each halves the image, or quarters a large one, with a kernel that reaches both edges."""
        stages, shape = [], self.shape
        for channels in self.channels:
            stride = 4 if min(shape[1:]) >= _LARGE_SIDE else 2
            high, wide = (min(side, 2 * stride - -side % stride) for side in shape[1:])
            after = (channels, (shape[1] - high) // stride + 1, (shape[2] - wide) // stride + 1)
            stages.append(Stage(shape, after, (high, wide), stride))
            shape = after
        return stages

    def outputs(self, inputs: int) -> int:
        """The last convolution's, and then the inputs that are not the image."""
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
        return torch.cat(
            [maps.reshape(*x.shape[:-1], -1), x[..., : span.start], x[..., span.stop :]], -1
        )

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                parameter.zero_()
            else:
                nn.init.orthogonal_(parameter, 2**0.5, generator)


def find_image(
    space: Space, view: tuple[int, ...] | None, settings: PolicySettings
) -> tuple[Image, Box] | None:
    """The image that is observed whole, if the settings want convolutions on it."""
    found, seen = [], np.array(view or ())
    for start, box in _boxes(space) if settings.encoder != "none" else ():
        frames, *shape = (
            box.shape if len(box.shape) == 4 else (1, *[1] * (len(box.shape) == 2), *box.shape)
        )
        is_wanted = settings.encoder == "cnn" or box.dtype == np.uint8
        if (
            len(shape) != 3
            or not is_wanted
            or (settings.encoder == "auto" and sorted(shape)[1] < _SMALLEST_SIDE)
        ):
            continue
        place = int(np.argmax(seen == start)) if view else start
        if not view or np.array_equal(
            seen[place : place + box.low.size], start + np.arange(box.low.size)
        ):
            is_last = shape[2] < shape[0]
            depth, height, width = (shape[2], shape[0], shape[1]) if is_last else shape
            found.append(
                (
                    Image(
                        place, (frames * depth, height, width), is_last, settings.channels, frames
                    ),
                    box,
                )
            )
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


def _boxes(space: Space, start: int = 0) -> list[tuple[int, Box]]:
    if not isinstance(space, Dict | Tuple):
        return [(start, space)] if isinstance(space, Box) else []
    found = []
    for _, part in parts(space):
        found += _boxes(part, start)
        start += flat_size(part)
    return found

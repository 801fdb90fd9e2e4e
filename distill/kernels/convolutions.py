"""An image's convolutions, forward and backward, as one operation of torch's autograd.

At a student's few channels, torch spends most of its time changing layouts. Here a map is
[places, channels], with the channels padded to `LANES`, and pixels are read wherever they lie.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from distill.arrays import Array, Floats
from distill.kernels.activations import ZERO
from distill.kernels.compiler import inner, kernel, view
from distill.kernels.lanes import LANES, broadcast, fma, load, store
from distill.policies.images import COMPILED, Convolutions, Image

Together = Callable[[Sequence[Callable[[], Any]]], list[Any]]  # makes calls, perhaps in parallel
_MOST_CHANNELS = 64
_SHARE = 16  # images that are summed by themselves, so that any number of threads gives one result


class Window(NamedTuple):
    """Where one convolution reads in its flat input: at each corner, plus each offset."""

    corners: Array  # for each place of its output
    offsets: Array  # for each of its weights' [channel, row, column]


@inner
def add_products(
    x: Floats, firsts: Array, offsets: Array, table: Floats, sums: Floats, rows: Array
) -> None:
    """sums[rows[p]] += Σₖ x[firsts[p] + offsets[k]] · table[k]. The `rows` must differ."""
    last = len(firsts) - 1
    for j in range(0, table.shape[1], LANES):
        for a in range(0, len(firsts), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            ya, yb = load(sums, rows[a], j), load(sums, rows[b], j)
            yc, yd = load(sums, rows[c], j), load(sums, rows[d], j)
            at_a, at_b, at_c, at_d = firsts[a], firsts[b], firsts[c], firsts[d]
            for k in range(len(offsets)):
                weights, offset = load(table, k, j), offsets[k]
                ya = fma(broadcast(x[np.uint64(at_a + offset)]), weights, ya)
                yb = fma(broadcast(x[np.uint64(at_b + offset)]), weights, yb)
                yc = fma(broadcast(x[np.uint64(at_c + offset)]), weights, yc)
                yd = fma(broadcast(x[np.uint64(at_d + offset)]), weights, yd)
            store(sums, rows[a], j, ya)
            store(sums, rows[b], j, yb)
            store(sums, rows[c], j, yc)
            store(sums, rows[d], j, yd)


@kernel
def _forward(
    x: Floats, window: Window, table: Floats, bias: Floats, places: Array, y: Floats
) -> None:
    """From x [images, inputs] to y [images, places · channels], after ReLU."""
    for n in range(len(x)):
        flat = y[n]
        maps = view(flat, 0, (len(places), len(bias)))
        for p in range(len(places)):
            for j in range(len(bias)):
                maps[p, j] = bias[j]
        add_products(x[n], window.corners, window.offsets, table, maps, places)
        for i in range(len(flat)):
            flat[i] = ZERO if flat[i] < ZERO else flat[i]


@kernel
def _backward_to_weights(
    x: Floats, window: Window, y: Floats, dy: Floats, rows: Array, d_table: Floats
) -> None:
    """Takes dy back through the ReLU. The last row of `d_table` is for the bias."""
    for n in range(len(x)):
        flat, activated = dy[n], y[n]
        for i in range(len(flat)):
            flat[i] = flat[i] if activated[i] > ZERO else ZERO
        maps = view(flat, 0, (len(window.corners), d_table.shape[1]))
        add_products(x[n], window.offsets, window.corners, maps, d_table, rows)
        for p in range(len(maps)):
            for j in range(maps.shape[1]):
                d_table[len(rows), j] += maps[p, j]


@kernel
def _backward_to_inputs(dy: Floats, own: Window, taps: Floats, rows: Array, dx: Floats) -> None:
    """A tap is one place in the window. It has weights [outputs, inputs], and its `rows` of dx."""
    for n in range(len(dy)):
        maps = view(dx[n], 0, (dx.shape[1] // taps.shape[2], taps.shape[2]))
        for tap in range(len(taps)):
            add_products(dy[n], own.corners, own.offsets, taps[tap], maps, rows[tap])


class _Layer:
    """One convolution with its current weights, laid out for the kernels."""

    def __init__(self, window: Window, weight: Floats, bias: Floats) -> None:
        self.window, self.weight, self.outputs = window, weight, len(bias)
        self.table, self.bias = _padded(weight.reshape(self.outputs, -1).T), _padded(bias)
        self.places = np.arange(len(window.corners))

    def forward(self, x: Floats) -> Floats:
        y = np.empty((len(x), len(self.places) * len(self.bias)), np.float32)
        _forward(x, self.window, self.table, self.bias, self.places, y)
        return y

    def gradients(self, x: Floats, y: Floats, dy: Floats) -> list[Floats]:
        """Of its weight and its bias."""
        d_table = np.zeros((len(self.table) + 1, len(self.bias)), np.float32)
        _backward_to_weights(x, self.window, y, dy, np.arange(len(self.table)), d_table)
        d_table = d_table[:, : self.outputs]
        return [d_table[:-1].T.reshape(self.weight.shape), d_table[-1]]

    def backward(self, x: Floats, dy: Floats) -> Floats:
        """For an x that another layer made."""
        taps = _padded(self.weight.reshape(*self.weight.shape[:2], -1).transpose(2, 0, 1))
        rows = (self.window.offsets[: len(taps), None] + self.window.corners) // taps.shape[2]
        own, dx = Window(self.places * len(self.bias), np.arange(self.outputs)), np.zeros_like(x)
        _backward_to_inputs(dy, own, taps, rows, dx)
        return dx


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, together: Together, image: Image, x: Tensor, *weights: Tensor) -> Tensor:
        arrays = [each.detach().numpy() for each in weights]
        layers = list(map(_Layer, _windows(image), arrays[::2], arrays[1::2]))
        rows = x.contiguous().numpy()
        shares = np.split(rows, range(_SHARE, len(rows), _SHARE))
        ctx.layers, ctx.together = layers, together
        ctx.tapes = together([partial(_tape, layers, share) for share in shares])
        last = layers[-1]
        maps = np.concatenate([tape[-1] for tape in ctx.tapes])
        maps = maps.reshape(len(rows), len(last.places), len(last.bias))[..., : last.outputs]
        return torch.from_numpy(maps).transpose(1, 2).flatten(1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        last, count = ctx.layers[-1], len(gradients[0])
        maps = _padded(gradients[0].numpy().reshape(count, last.outputs, -1).swapaxes(1, 2))
        shares = np.split(maps.reshape(count, -1), range(_SHARE, count, _SHARE))
        pairs = zip(ctx.tapes, shares, strict=True)
        each = ctx.together([partial(_gradients, ctx.layers, *pair) for pair in pairs])
        totals = (torch.from_numpy(np.sum(parts, 0)) for parts in zip(*each, strict=True))
        return None, None, None, *totals


def has_convolutions(network: nn.Module) -> bool:
    """Over an image, on the CPU, and of so few channels that the kernels are faster than torch."""
    found = (each for each in network.modules() if isinstance(each, Convolutions))
    return any(
        each.layers[0].weight.is_cpu and max(each.image.channels) <= _MOST_CHANNELS
        for each in found
    )


@contextmanager
def compiled_convolutions(together: Together) -> Iterator[None]:
    """Meanwhile this thread's convolutions use the kernels, and give no gradient for the pixels."""
    token = COMPILED.set(partial(_Convolve.apply, together))
    try:
        yield
    finally:
        COMPILED.reset(token)


def _tape(layers: Sequence[_Layer], x: Floats) -> list[Floats]:
    tape = [x]
    for layer in layers:
        tape.append(layer.forward(tape[-1]))
    return tape


def _gradients(layers: Sequence[_Layer], tape: Sequence[Floats], dy: Floats) -> list[Floats]:
    gradients: list[Floats] = []
    for number in reversed(range(len(layers))):
        gradients[:0] = layers[number].gradients(tape[number], tape[number + 1], dy)
        if number:
            dy = layers[number].backward(tape[number], dy)
    return gradients


@cache
def _windows(image: Image) -> list[Window]:
    """The first reads a whole row of the network's inputs."""
    channels, height, width = image.shape
    places: Array = np.arange(image.span.start, image.span.stop)  # [channel, row, column]
    if image.channels_last:
        places = places.reshape(image.frames, height, width, -1).transpose(0, 3, 1, 2)
    places, windows = places.reshape(channels, height, width), []
    for _, (channels, height, width), (high, wide), stride in image.stages:
        corners = places[0, : height * stride : stride, : width * stride : stride] - places[0, 0, 0]
        windows.append(Window(corners.flatten(), places[:, :high, :wide].flatten()))
        maps = np.arange(height * width * _lanes_for(channels)).reshape(height, width, -1)
        places = maps.transpose(2, 0, 1)[:channels]
    return windows


def _lanes_for(channels: int) -> int:
    return math.ceil(channels / LANES) * LANES


def _padded(array: Floats) -> Floats:
    """A copy with zeros after its last axis, which has the channels."""
    padded = np.zeros((*array.shape[:-1], _lanes_for(array.shape[-1])), np.float32)
    padded[..., : array.shape[-1]] = array
    return padded

"""Keeping the images of a buffer's rows: as bytes, and each frame once however it is stacked."""

import math
import zlib

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.policies.images import Image


class FrameStore:
    """A row is *packed* by putting the numbers of its image's planes in place of the pixels.

    A plane is one channel of one frame, or a whole frame whose three colours come last. Equal
    planes have one number, which is how consecutive stacks come to share their frames.
    """

    def __init__(self, image: Image, is_bytes: bool) -> None:
        self.span, self.dtype = image.span, np.dtype(np.uint8 if is_bytes else np.float32)
        depth = image.shape[0] // image.frames
        self.interleaved = depth if image.channels_last and depth != 3 else 1
        self.count = image.frames * self.interleaved if image.channels_last else image.shape[0]
        self.size = math.prod(image.shape) // self.count
        self.planes: dict[int, bytes] = {}
        self.numbers: dict[bytes, int] = {}
        self.compressed: dict[int, bytes] = {}  # of those that a checkpoint has held
        self.unused: list[int] = []  # reused, since a float32 holds only small whole numbers

    @property
    def nbytes(self) -> int:
        return len(self.planes) * self.size * self.dtype.itemsize

    def packed_width(self, width: int) -> int:
        return width - self.count * (self.size - 1)

    def packed(self, rows: Floats) -> Floats:
        pixels = rows[:, self.span].astype(self.dtype).reshape(-1, self.size, self.interleaved)
        planes = pixels.swapaxes(1, 2).reshape(-1, self.size)
        numbers = np.array([self._number(plane.tobytes()) for plane in planes], np.float32)
        before, after = rows[:, : self.span.start], rows[:, self.span.stop :]
        return np.hstack([before, numbers.reshape(len(rows), self.count), after])

    def unpacked(self, packed: Floats) -> Floats:
        """From [..., packed width] to [..., width]."""
        start, shape = self.span.start, packed.shape[:-1]
        joined = b"".join([self.planes[number] for number in self._numbers_in(packed).tolist()])
        planes = np.frombuffer(joined, self.dtype).reshape(-1, self.interleaved, self.size)
        pixels = planes.swapaxes(1, 2).reshape(*shape, self.count * self.size)
        parts = packed[..., :start], pixels, packed[..., start + self.count :]
        return np.concatenate(parts, -1, dtype=np.float32)

    def keep_only(self, packed: Floats) -> None:
        """Drop the planes that none of these rows has."""
        for number in self.planes.keys() - set(np.unique(self._numbers_in(packed)).tolist()):
            del self.numbers[self.planes.pop(number)]
            self.compressed.pop(number, None)
            self.unused.append(number)

    def snapshot(self) -> Tree:
        for number in self.planes.keys() - self.compressed.keys():
            self.compressed[number] = zlib.compress(self.planes[number], 1)
        return {
            "numbers": np.array(list(self.compressed), np.int64),
            "lengths": np.array(list(map(len, self.compressed.values())), np.int64),
            "compressed": np.frombuffer(b"".join(self.compressed.values()), np.uint8),
        }

    def restore(self, saved: Tree) -> None:
        pieces = np.split(saved["compressed"], np.cumsum(saved["lengths"]))[:-1]
        self.compressed = dict(zip(saved["numbers"].tolist(), map(bytes, pieces), strict=True))
        most = self.size * self.dtype.itemsize
        self.planes = {
            number: zlib.decompressobj().decompress(each, most)
            for number, each in self.compressed.items()
        }
        self.numbers = {plane: number for number, plane in self.planes.items()}
        self.unused = [n for n in range(max(self.planes, default=0)) if n not in self.planes]

    def _number(self, plane: bytes) -> int:
        if plane not in self.numbers:
            number = self.unused.pop() if self.unused else len(self.planes)
            self.planes[number], self.numbers[plane] = plane, number
        return self.numbers[plane]

    def _numbers_in(self, packed: Floats) -> Array:
        return packed[..., self.span.start : self.span.start + self.count].astype(np.int64).ravel()


class UnpackedRows:
    """Packed rows as an update's inputs. Only those that are picked become floats."""

    dtype = np.dtype(np.float32)

    def __init__(self, packed: Floats, frames: FrameStore) -> None:
        self.packed, self.frames = packed, frames

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, picks: Array) -> Floats:
        return self.frames.unpacked(self.packed[picks])

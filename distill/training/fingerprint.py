"""Keeps a run from resuming on other data than it began with."""

import zlib

import numpy as np

from distill.arrays import Array, Tree
from distill.errors import InputError
from distill.state import Stateful


class Fingerprint(Stateful):
    saved = ("checksum",)

    def __init__(self, *arrays: Array) -> None:
        self.checksum = 0
        for array in arrays:
            self.checksum = zlib.crc32(np.ascontiguousarray(array).data, self.checksum)

    def restore(self, saved: Tree) -> None:
        if saved["checksum"] != self.checksum:
            raise InputError(
                "the data that the run learns from has changed since it began. "
                "Restore that file, or start a new run."
            )

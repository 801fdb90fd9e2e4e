"""The buffer of a student that sees an image, which is bounded in bytes as well as in rows."""

import logging
from collections.abc import Sequence

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.files import MIB
from distill.methods.imitation.labelled_buffer import LabelledBuffer
from distill.policies.network_policy import NetworkPolicy
from distill.training import buffer
from distill.training.frames import FrameStore, UnpackedRows
from distill.training.optimiser import Optimiser

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 512  # as floats


class ImageBuffer(LabelledBuffer):
    """Its first column holds rows that its `FrameStore` has packed."""

    def __init__(
        self, capacity: int, optimiser: Optimiser, policy: NetworkPolicy, in_pairs: bool
    ) -> None:
        assert policy.architecture.image is not None
        self.frames = FrameStore(policy.architecture.image, policy.has_byte_image)
        super().__init__(capacity, optimiser, policy.family.width, in_pairs)
        self.asked = self.capacity

    def stored_width(self, width: int) -> int:
        return self.frames.packed_width(width)

    @property
    def inputs(self) -> UnpackedRows:
        return UnpackedRows(self.columns[0], self.frames)

    def add(self, *blocks: Floats) -> None:
        super().add(self.frames.packed(blocks[0]), *blocks[1:])
        self.frames.keep_only(self.columns[0])
        if self.frames.nbytes > buffer.MOST_BYTES:
            self._shorten(len(self) * buffer.MOST_BYTES // self.frames.nbytes)

    def newest(self, count: int) -> list[Floats]:
        """As floats, and so no more of them than fit."""
        rows = buffer.rows_that_fit(count, self.network.inputs, count)
        packed, *others = super().newest(rows)
        return [self.frames.unpacked(packed), *others]

    def states_after(self, sequences: Array) -> Floats:
        step = max(1, _ROWS_AT_ONCE // self.length)
        blocks = np.split(sequences, range(step, len(sequences), step))
        return np.concatenate([self.network.step(self.inputs[block])[1] for block in blocks])

    def snapshot(self) -> Tree:
        fitting = self.capacity if self.capacity < self.asked else None
        return super().snapshot() | {"frames": self.frames.snapshot(), "rows_that_fit": fitting}

    def restore(self, saved: Tree) -> None:
        """Without `frames`, the saved rows are whole."""
        self.capacity = min(self.asked, saved["rows_that_fit"] or self.asked)
        inputs, *others = saved["columns"]
        if saved["frames"] is None:
            inputs = self.frames.packed(inputs)
        else:
            self.frames.restore(saved["frames"])
        super().restore({"added": saved["added"], "columns": [inputs, *others]})

    def redistribute(self, saved: Sequence[Tree], rank: int, ranks: int) -> None:
        """Each rank takes one rank's buffer, since planes are numbered within one."""
        self.restore(saved[rank % len(saved)])

    def _shorten(self, rows: int) -> None:
        if self.capacity == self.asked:
            log.info(
                f"The buffer keeps the newest {rows:,} steps, whose images take "
                f"{buffer.MOST_BYTES // MIB} MiB."
            )
        whole = super().snapshot()
        self.capacity = max(rows, self.length)
        super().restore(whole)
        self.frames.keep_only(self.columns[0])

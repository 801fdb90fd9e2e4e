"""Running statistics over all ranks, and the normalisers that they set."""

import logging

import numpy as np

from distill.arrays import Array, Floats
from distill.maths.glitches import without_glitches
from distill.maths.moments import Moments
from distill.policies.networks import Normaliser
from distill.training.distributed.group import SINGLE_PROCESS, ProcessGroup

log = logging.getLogger(__name__)


class SharedMoments(Moments):
    """The moments of all ranks' rows together, which are the same on each rank."""

    def __init__(self, size: int, group: ProcessGroup) -> None:
        super().__init__(size)
        self.group = group

    def add(self, rows: Array) -> None:
        if self.group.size == 1:
            return super().add(rows)
        local = np.hstack(
            [len(rows), rows.mean(0, dtype=np.float64), rows.var(0, dtype=np.float64)]
        )
        for row in self.group.all_gather(local):
            self.merge(int(row[0]), *np.split(row[1:], 2))


class ObservationStatistics(SharedMoments):
    saved = (*Moments.saved, "enabled")

    def __init__(
        self, normaliser: Normaliser, enabled: bool, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        self.columns = np.delete(np.arange(len(normaliser.mean)), normaliser.fixed)
        super().__init__(len(self.columns), group)
        self.normaliser, self.enabled, self.has_noted = normaliser, enabled, False

    def follow(self, inputs: Floats) -> None:
        """Add a network's `inputs`, except pixels and recurrent state, and set its normaliser."""
        if not self.enabled:
            return
        rows = inputs.take(self.columns, axis=1)
        mended = without_glitches(rows, self)
        if mended is not rows and not self.has_noted:
            self._note(rows, mended)
        self.add(mended)
        self.normaliser.set(self.mean, self.sigma, columns=self.columns)

    def _note(self, rows: Floats, mended: Floats) -> None:
        self.has_noted, (row, column) = True, np.argwhere(rows != mended)[0]
        log.info(
            "Near step %s, input %d was %.3g, far outside its usual range. Such values are "
            "clipped, and left out of the inputs' mean and σ.",
            f"{self.count + (row + 1) * self.group.size:,}",
            self.columns[column],
            rows[row, column],
        )

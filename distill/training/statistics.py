"""Running statistics over all ranks, and the normalisers that they set."""

import numpy as np

from distill.arrays import Array, Floats
from distill.maths.moments import Moments
from distill.policies.networks import Normaliser
from distill.training.distributed.group import SINGLE_PROCESS, ProcessGroup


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
        self.normaliser, self.enabled = normaliser, enabled

    def follow(self, inputs: Floats) -> None:
        """Add a network's `inputs`, except pixels and recurrent state, and set its normaliser."""
        if self.enabled:
            self.add(inputs.take(self.columns, axis=1))
            self.normaliser.set(self.mean, self.sigma, columns=self.columns)

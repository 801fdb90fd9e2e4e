"""Running statistics over all ranks, and the normalisers that they set."""

import logging

import numpy as np
import torch

from distill.arrays import Array, Floats
from distill.maths.glitches import without_glitches
from distill.maths.moments import Moments
from distill.policies.networks import Normaliser
from distill.state import Stateful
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


class MeanFrame(Stateful):
    """The mean of an image of bytes. Less that, what never moves is zero."""

    saved = ("count", "mean", "is_followed")

    def __init__(self, normaliser: Normaliser, stacked: int, group: ProcessGroup) -> None:
        """The `stacked` frames of a policy's own stack share one mean."""
        self.normaliser, self.stacked, self.group = normaliser, stacked, group
        pixels = normaliser.fixed
        self.newest = slice(pixels.stop - (pixels.stop - pixels.start) // stacked, pixels.stop)
        self.count, self.is_followed = 0, True
        self.mean = np.zeros(self.newest.stop - self.newest.start)

    def follow(self, inputs: Floats) -> None:
        if not self.is_followed:
            return
        local = np.hstack([len(inputs), inputs[:, self.newest].sum(0, dtype=np.float64)])
        count, sums = np.split(np.sum(self.group.all_gather(local), 0), [1])
        self.count += int(count[0])
        self.mean = self.mean + (sums - count * self.mean) / self.count
        # Whole, since it also stands for the frames before an episode's start, which are bytes.
        whole = np.tile(self.mean.round(), self.stacked)
        self.normaliser.mean[self.normaliser.fixed] = torch.tensor(whole).to(self.normaliser.mean)


class ObservationStatistics(SharedMoments):
    saved: tuple[str, ...] = (*Moments.saved, "enabled")

    def __init__(
        self,
        normaliser: Normaliser,
        enabled: bool,
        group: ProcessGroup = SINGLE_PROCESS,
        mean_frame: MeanFrame | None = None,
    ) -> None:
        self.mean_frame = mean_frame
        if mean_frame:
            self.saved = (*self.saved, "mean_frame")
        self.columns = np.delete(np.arange(len(normaliser.mean)), normaliser.fixed)
        super().__init__(len(self.columns), group)
        self.normaliser, self.enabled, self.has_noted = normaliser, enabled, False

    def follow(self, inputs: Floats) -> None:
        """Add a network's `inputs`, except any recurrent state, and set its normaliser."""
        if not self.enabled:
            return
        if self.mean_frame:
            self.mean_frame.follow(inputs)
        rows = inputs.take(self.columns, axis=1)
        mended = without_glitches(rows, self)
        if mended is not rows and not self.has_noted:
            self._note(rows, mended)
        self.add(mended)
        self.normaliser.set(self.mean, self.sigma, columns=self.columns)

    def continue_from_normaliser(self, rows: int) -> None:
        """Take the statistics that it has, as if they had come from this many rows."""
        mean = self.normaliser.mean.cpu().double().numpy()
        self.mean, self.count = mean[self.columns], rows
        self.variance = self.normaliser.scale.cpu().double().numpy()[self.columns] ** -2
        if self.mean_frame:  # weights that never saw a mean frame would not bear a sudden one
            self.mean_frame.is_followed = False

    def _note(self, rows: Floats, mended: Floats) -> None:
        self.has_noted, (row, column) = True, np.argwhere(rows != mended)[0]
        log.info(
            "Near step %s, input %d was %.3g, far outside its usual range. Such values are "
            "clipped, and left out of the inputs' mean and σ.",
            f"{self.count + (row + 1) * self.group.size:,}",
            self.columns[column],
            rows[row, column],
        )

"""A student's inputs with their labels, and the updates drawn from them."""

import math
from collections.abc import Iterator

import numpy as np

from distill.arrays import Array, Flags, Floats
from distill.kernels.inference import last_states
from distill.policies.networks import Network
from distill.settings.schema import DistillationSettings
from distill.training.buffer import Buffer, note_if_fewer, rows_that_fit
from distill.training.frames import UnpackedRows
from distill.training.optimiser import Optimiser
from distill.training.sequences import sequence_spans, sequences_in, windows
from distill.training.update import Loss, Update

_ROWS_PER_UPDATE = 1 << 16  # short epochs are joined, to spend less time in Python


def buffer_rows(asked: int, width: int, are_images: bool, quiet: bool = False) -> int:
    """The capacity of a buffer of floats. For images, asking for more never raises the limit."""
    rows = rows_that_fit(asked, width, asked if are_images else DistillationSettings().buffer)
    if not quiet:
        note_if_fewer("student.buffer", asked, rows, width)
    return rows


class LabelledBuffer(Buffer):
    """Inputs and labels. A recurrent student has a third column: at a sequence's first row, its
    length and whether it follows on from the sequence before it. With `in_pairs`, so that a loss
    can compare consecutive steps, any other's third column says whether a row follows the last.
    """

    def __init__(
        self, capacity: int, optimiser: Optimiser, label_width: int, in_pairs: bool = False
    ) -> None:
        assert isinstance(optimiser.network, Network)
        self.optimiser, self.network = optimiser, optimiser.network
        self.length = optimiser.settings.sequence
        self.is_recurrent, self.in_pairs = bool(self.network.state_size), in_pairs
        super().__init__(
            max(capacity, self.length * self.is_recurrent),
            self.stored_width(self.network.inputs + self.network.state_size),
            label_width,
            *([2] if self.is_recurrent else [1] * in_pairs),
        )

    def stored_width(self, width: int) -> int:
        return width

    @property
    def inputs(self) -> Floats | UnpackedRows:
        return self.columns[0]

    def add_episodes(self, inputs: Floats, labels: Floats, begins: Flags) -> None:
        """Rows in time order, with a flag where an episode, or a piece of one, begins."""
        if not self.is_recurrent:
            return self.add(
                inputs, labels, *[(~begins[:, None]).astype(np.float32)] * self.in_pairs
            )
        places = np.column_stack([sequence_spans(begins, self.length), ~begins])
        return self.add(inputs, labels, places.astype(np.float32))

    def updates(self, loss: Loss, rows: int, rng: np.random.Generator) -> Iterator[list[Update]]:
        """As many gradient steps as the optimiser's epochs would take on `rows` rows."""
        inputs, labels = self.inputs, self.columns[1]
        batch = {"label": labels}
        if self.is_recurrent and self.in_pairs:
            batch["follows"] = (self.columns[2][:, 0] == 0).astype(np.float32)
        minibatch = self.optimiser.settings.minibatch
        steps = self.optimiser.settings.epochs * math.ceil(rows / minibatch)
        per_update = math.ceil(_ROWS_PER_UPDATE / minibatch)
        for done in range(0, steps, per_update):
            count = min(per_update, steps - done)
            if self.is_recurrent:
                order, size = self._sequences(count, minibatch, rng)
            elif self.in_pairs:
                order, size = self._pairs(count, minibatch, rng)
            else:
                order, size = rng.integers(len(labels), size=count * minibatch), minibatch
            yield [Update(self.optimiser, loss, inputs, batch, order, size)]

    def _pairs(self, count: int, minibatch: int, rng: np.random.Generator) -> tuple[Array, int]:
        """Each row after the step before it; or twice, where the buffer lacks that step."""
        size = math.ceil(minibatch / 2)
        later = rng.integers(len(self), size=count * size)
        follows = (self.columns[2][later, 0] > 0) & (later != self.added % len(self))
        return np.column_stack([(later - follows) % len(self), later]).ravel(), 2 * size

    def _sequences(self, count: int, minibatch: int, rng: np.random.Generator) -> tuple[Array, int]:
        spans, follows = self.columns[2].astype(np.int64).T
        firsts = np.flatnonzero(spans)
        size = sequences_in(minibatch, spans[firsts])
        picks = rng.choice(firsts, count * size)
        ages = (picks - self.added) % len(self)  # the oldest have lost what came before them
        self._refresh_states(np.unique(picks[(follows[picks] > 0) & (ages >= self.length)]))
        return windows(picks, spans[picks], np.arange(len(self))), size

    def _refresh_states(self, firsts: Array) -> None:
        """A stored state came from older weights, so run the sequence before it again."""
        if len(firsts):
            before = (firsts[:, None] + np.arange(-self.length, 0)) % len(self)
            states = self.states_after(before)
            self.columns[0][firsts, -self.network.state_size :] = states

    def states_after(self, sequences: Array) -> Floats:
        """The cell's state after each of these [sequences, time] of row numbers."""
        return last_states(self.network, self.optimiser.settings.fused, self.columns[0], sequences)

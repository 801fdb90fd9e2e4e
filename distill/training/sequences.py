"""Cutting episodes into the sequences that a recurrent cell trains on."""

import math

import numpy as np

from distill.arrays import Array, Flags

PADDING = -1


def sequence_spans(begins: Flags, length: int) -> Array:
    """For rows in time order: a sequence's number of rows at its first, and 0 at the others.

    No sequence crosses a row that `begins` an episode, or a piece of one.
    """
    rows = np.arange(len(begins))
    into_piece = rows - np.maximum.accumulate(np.where(begins, rows, 0))
    firsts = np.flatnonzero(into_piece % length == 0)
    spans = np.zeros(len(begins), np.int64)
    spans[firsts] = np.diff(firsts, append=len(begins))
    return spans


def windows(firsts: Array, spans: Array, numbers: Array) -> Array:
    """[sequences, longest]: the `numbers` of each sequence's rows, then padding. They may wrap."""
    offsets = np.arange(spans.max())
    rows = numbers[(firsts[:, None] + offsets) % len(numbers)]
    return np.where(offsets < spans[:, None], rows, PADDING)


def sequences_in(minibatch: int, spans: Array) -> int:
    """How many sequences hold about `minibatch` rows."""
    return math.ceil(minibatch / spans.mean())

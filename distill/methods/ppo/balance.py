"""Balanced sampling: which of a rollout's samples to train on, where rewards are sparse."""

import numpy as np

from distill.arrays import Array, Flags

COUNTS = ("positive", "negative", "wasted")  # its metrics: samples of each kind, and left out


def balanced(
    mode: str, positive: Flags, batch: int, rng: np.random.Generator, must_end: bool
) -> Array | None:
    """The indices of `batch` samples; None if more must be collected first.

    If it `must_end`, the latest samples make up whatever is missing.
    """
    if mode == "filter":
        kept = _filtered(positive, batch)
    else:
        classes = (np.flatnonzero(positive), np.flatnonzero(~positive))
        shares = (batch // 2, batch - batch // 2)
        draw = _repeated if mode == "oversample" else _first
        kept = np.concatenate(
            [draw(each, share, rng) for each, share in zip(classes, shares, strict=True)]
        )
    if len(kept) == batch:
        return kept
    if not must_end:
        return None
    return np.concatenate([kept, np.setdiff1d(np.arange(len(positive)), kept)[len(kept) - batch :]])


def _filtered(positive: Flags, batch: int) -> Array:
    """A sample is kept while its class leads the other by at most a hundredth of the batch."""
    kept, lead = [], 0
    for number, sign in enumerate((2 * positive - 1).tolist()):
        if sign * lead <= batch / 100:
            kept.append(number)
            lead += sign
            if len(kept) == batch:
                break
    return np.array(kept, np.int64)


def _repeated(members: Array, count: int, rng: np.random.Generator) -> Array:
    return np.resize(rng.permutation(members), count) if len(members) else members


def _first(members: Array, count: int, rng: np.random.Generator) -> Array:
    return members[:count]

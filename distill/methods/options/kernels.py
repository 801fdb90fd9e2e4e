"""Compiled losses on the outputs of each sample's option, in the form of kernels.losses.

The last target is the option, and the last hyperparameter the number of options.
"""

import numpy as np

from distill.arrays import Array, Floats
from distill.kernels.activations import ZERO
from distill.kernels.compiler import inner
from distill.kernels.losses import squared_error, surrogate


def option_surrogate(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    count = int(hyper[-1])
    blocks = 1 if len(groups) else 2  # all options' means come before all their ln σ
    picked, d_picked = _picked(result, targets[-1], count, blocks)
    surrogate(picked, targets[:-1], groups[: len(groups) // count], hyper, d_picked, terms)
    _exchange(gradients, d_picked, targets[-1], blocks, False)


def option_squared_error(
    result: Floats, targets: Floats, groups: Array, hyper: Floats, gradients: Floats, terms: Floats
) -> None:
    picked, d_picked = _picked(result, targets[-1], int(hyper[-1]), 1)
    squared_error(picked, targets[:-1], groups, hyper, d_picked, terms)
    _exchange(gradients, d_picked, targets[-1], 1, False)


@inner
def _picked(result: Floats, options: Floats, count: int, blocks: int) -> tuple[Floats, Floats]:
    """The outputs of each sample's option, and room for their gradients."""
    picked = np.empty((len(result) // count, result.shape[1]), np.float32)
    _exchange(result, picked, options, blocks, True)
    return picked, np.empty(picked.shape, np.float32)


@inner
def _exchange(every: Floats, picked: Floats, options: Floats, blocks: int, picks: bool) -> None:
    """Copies from all options' rows to the picked ones; or back, with zeros for other options."""
    block, count = len(picked) // blocks, len(every) // len(picked)
    for row in range(len(every)):
        option, j = row // block % count, row // (block * count) * block + row % block
        for i in range(len(options)):
            if not picks:
                every[row, i] = picked[j, i] if options[i] == option else ZERO
            elif options[i] == option:
                picked[j, i] = every[row, i]

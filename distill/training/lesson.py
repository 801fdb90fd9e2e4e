"""What a method hands to the loop: a network, a loss, and the rows to train it on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from distill.arrays import Array, Floats
from distill.fused.update import KernelLoss
from distill.training.learner import Learner
from distill.training.sequences import PADDING


class Loss(ABC):
    terms: tuple[str, ...]  # the names under which its parts are reported
    summed = False  # over the minibatch, rather than averaged

    @abstractmethod
    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The number to minimise, and each term per row."""

    def kernel(self) -> KernelLoss | None:
        """The compiled twin, if there is one."""
        return None


@dataclass(frozen=True)
class Lesson:
    """One epoch for one network: a step on each `minibatch` rows of `order` in turn.

    For a recurrent network, `order` is [sequences, time] and `minibatch` counts sequences.
    """

    learner: Learner
    loss: Loss
    inputs: Floats
    targets: Floats
    order: Array
    minibatch: int
    # If given, the epoch is one step instead: on the mean of these parts' finite gradients.
    parts: Sequence[Array] = ()
    cuts: Sequence[int] = ()  # where in `order` the later minibatches begin, if they are uneven

    @property
    def rows(self) -> int:
        return self.order.size if self.order.ndim == 1 else int((self.order != PADDING).sum())

    @property
    def updates(self) -> int:
        return len(self.cuts) + 1 if self.cuts else math.ceil(len(self.order) / self.minibatch)

    def minibatches(self) -> list[Array]:
        if self.cuts:
            return np.split(self.order, self.cuts)
        starts = range(0, len(self.order), self.minibatch)
        return [self.order[start : start + self.minibatch] for start in starts]

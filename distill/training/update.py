"""What a method hands to the loop: an optimiser, a loss, and the samples to train on."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from distill.arrays import Array, Floats
from distill.errors import InputError
from distill.training.frames import UnpackedRows
from distill.training.optimiser import Optimiser
from distill.training.sequences import PADDING

Batch = Mapping[str, Tensor]  # a minibatch's fields by name, each with a row for each sample
LossValue = tuple[Tensor, dict[str, Tensor]]  # what to minimise, and metrics for each sample
LossFunction = Callable[[Tensor, Batch], LossValue]  # of the network's outputs


def checked(value: LossValue, rows: int) -> LossValue:
    """A wrong shape shows that [rows] met [rows, 1], which torch broadcasts without a word."""
    if not (isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict)):
        raise InputError("a loss must return a scalar and a dict, such as `losses.mean(), {}`.")
    for name, metric in value[1].items():
        shape = tuple(metric.shape) if isinstance(metric, Tensor) else ()
        if shape != (rows,):
            raise InputError(
                f"the loss's metric {name!r} has the shape {shape}. It must be a tensor with one "
                f"value for each sample, ({rows},)."
            )
    return value


class Kernel(NamedTuple):
    """The compiled gradient of a loss, from distill.kernels.losses, and what it reads."""

    function: Callable[..., None]
    fields: tuple[str, ...]  # of the batch, in the order of the function's `targets`
    hyperparameters: Sequence[float]
    metrics: tuple[str, ...]  # in the order of the function's `terms`
    weight: float = 1.0  # multiplies the gradient
    if_given: tuple[str, ...] = ()  # further fields, which a batch may lack


class Loss:
    """A loss function that may have a kernel. Any other `LossFunction` runs in torch."""

    summed = False  # over the minibatch, rather than averaged
    is_users = False  # it calls a user's function, which may draw random numbers

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        raise NotImplementedError

    def kernel(self) -> Kernel | None:
        return None


@dataclass(frozen=True)
class Update:
    """One epoch for one network: a gradient step on each `minibatch` samples of `order` in turn.

    `order` holds row numbers of `inputs` and of the fields of `batch`. To train a recurrent network
    on sequences, it is [sequences, time], and `minibatch` counts sequences.
    """

    optimiser: Optimiser
    loss: LossFunction
    inputs: Floats | UnpackedRows
    batch: Mapping[str, Array]
    order: Array
    minibatch: int
    # If given, the epoch is one step instead: on the mean of these segments' finite gradients.
    segments: Sequence[Array] = ()
    cuts: Sequence[int] = ()  # where in `order` the later minibatches begin, if they are uneven

    def __post_init__(self) -> None:
        if self.inputs.dtype != np.float32:
            raise InputError(f"an Update's inputs must be float32, not {self.inputs.dtype}.")
        for name, field in self.batch.items():
            if len(field) != len(self.inputs):
                raise InputError(
                    f"batch[{name!r}] has {len(field)} rows, for {len(self.inputs)} inputs."
                )

    @cached_property
    def kernel(self) -> Kernel | None:
        return self.loss.kernel() if isinstance(self.loss, Loss) else None

    @property
    def is_summed(self) -> bool:
        return isinstance(self.loss, Loss) and self.loss.summed

    @property
    def rows(self) -> int:
        return self.order.size if self.order.ndim == 1 else int((self.order != PADDING).sum())

    @property
    def steps(self) -> int:
        return len(self.cuts) + 1 if self.cuts else math.ceil(len(self.order) / self.minibatch)

    def minibatches(self) -> list[Array]:
        starts = self.cuts or range(self.minibatch, len(self.order), self.minibatch)
        return np.split(self.order, starts) if len(self.order) else []

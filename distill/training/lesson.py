"""What a method hands to the loop: a network, a loss, and the rows to train it on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from distill.arrays import Array, Floats
from distill.fused.update import KernelLoss
from distill.training.learner import Learner


class Loss(ABC):
    terms: tuple[str, ...]  # the names under which its parts are reported

    @abstractmethod
    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The number to minimise, and each term per row."""

    def kernel(self) -> KernelLoss | None:
        """The compiled twin, if there is one."""
        return None


@dataclass(frozen=True)
class Lesson:
    """One epoch for one network: a step on each `minibatch` rows of `order` in turn."""

    learner: Learner
    loss: Loss
    inputs: Floats
    targets: Floats
    order: Array
    minibatch: int

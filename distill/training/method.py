"""What the loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Protocol

from distill.arrays import Tree
from distill.policies.network_policy import NetworkPolicy
from distill.training.collector import Rollout
from distill.training.lesson import Lesson


class Stateful(Protocol):
    def snapshot(self) -> Tree: ...

    def restore(self, saved: Tree) -> None: ...


class Method(ABC):
    policy: NetworkPolicy  # it acts, and it is the run's result
    samples_actions: bool
    parts: dict[str, Stateful]  # everything that changes as it trains, for the checkpoint

    @abstractmethod
    def prepare(self, rollout: Rollout) -> None:
        """Take in new experience."""

    @abstractmethod
    def epochs(self) -> Iterator[Sequence[Lesson]]:
        """Each epoch's lessons. Code between two yields runs between those epochs."""

    @abstractmethod
    def finish(self) -> dict[str, float]:
        """Act after the update, and return the method's own metrics."""

"""What the loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, runtime_checkable

from distill.arrays import Array, Tree
from distill.maths.schedules import SCHEDULES
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import OptimSettings
from distill.training.collector import Pilot
from distill.training.lesson import Lesson
from distill.training.rollout import Rollout
from distill.training.team import Team


class Stateful(Protocol):
    def snapshot(self) -> Tree: ...

    def restore(self, saved: Tree) -> None: ...


@runtime_checkable
class Local(Stateful, Protocol):
    """A part that differs from rank to rank."""

    def inherit(self, saved: Sequence[Tree], team: Team) -> None:
        """Take this rank's share of what another number of ranks saved."""


# Collects one more rollout, given whether to sample the actions and who else may take a step.
Collect = Callable[[bool, Pilot | None], Rollout]


class Method(ABC):
    policy: NetworkPolicy  # it acts, and it is the run's result
    optim: OptimSettings
    parts: dict[str, Stateful]  # everything that changes as it trains, for the checkpoint
    has_kernel = True  # for its policy's loss, if the network is one that kernels serve
    remaining = 1.0  # the share of the run that is still to go

    def begin(self, steps: int, remaining: float) -> float:
        """Start an iteration, after this many steps. Returns its step size."""
        self.remaining = remaining
        return self.optim.lr * SCHEDULES[self.optim.schedule](remaining)

    @abstractmethod
    def gather(self, collect: Collect) -> None:
        """Collect as many rollouts as it needs, and prepare them."""

    @abstractmethod
    def epochs(self) -> Iterator[Sequence[Lesson]]:
        """Each epoch's lessons. Code between two yields runs between those epochs."""

    @abstractmethod
    def finish(self) -> dict[str, float]:
        """Act after the update, and return the method's own metrics."""

    def samples(self) -> dict[str, Array]:
        """What histograms are drawn of, after an iteration."""
        return {
            name: p.detach().cpu().numpy() for name, p in self.policy.network.named_parameters()
        }

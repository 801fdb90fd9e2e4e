"""One method after another, on one policy and in one run."""

from collections.abc import Callable, Iterator, Sequence

from distill.arrays import Array
from distill.state import Stateful
from distill.training.method import Collect, Method
from distill.training.update import Update


class Stages(Method):
    """`first` trains until step `boundary` and `second` until `total`, each with its schedules."""

    has_kernel = True

    def __init__(
        self, first: Method, second: Method, boundary: int, total: int, between: Callable[[], None]
    ) -> None:
        super().__init__(first.setup, first.policy)
        self.first, self.second, self.current = first, second, first
        self.boundary, self.total, self.between = boundary, total, between

    def components(self) -> dict[str, Stateful]:
        first, second = self.first.components(), self.second.components().items()
        return first | {
            f"later_{name}": each for name, each in second if each not in first.values()
        }

    def begin(self, steps: int, remaining: float) -> float:
        if steps == self.boundary:
            self.between()
        self.current, start, end = self.first, 0, self.boundary
        if steps >= self.boundary:
            self.current, start, end = self.second, self.boundary, self.total
        return self.current.begin(steps, (end - steps) / (end - start))

    def gather(self, collect: Collect) -> None:
        self.current.gather(collect)

    def epochs(self) -> Iterator[Sequence[Update]]:
        return self.current.epochs()

    def finish(self) -> dict[str, float]:
        return self.current.finish()

    def histograms(self) -> dict[str, Array]:
        return self.current.histograms()

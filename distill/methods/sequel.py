"""One method after another, on one policy and in one run."""

from collections.abc import Callable, Iterator, Sequence

from distill.arrays import Array
from distill.training.lesson import Lesson
from distill.training.method import Collect, Method


class Sequel(Method):
    """Each has schedules of its own. `hand_over` runs once, between them."""

    def __init__(
        self,
        first: Method,
        second: Method,
        boundary: int,
        total: int,
        hand_over: Callable[[], None] = lambda: None,
    ) -> None:
        self.first, self.second, self.boundary, self.total = first, second, boundary, total
        self.policy, self.optim, self.hand_over = first.policy, first.optim, hand_over
        later = {
            name: part for name, part in second.parts.items() if part not in first.parts.values()
        }
        self.parts = first.parts | {f"later_{name}": part for name, part in later.items()}

    def begin(self, steps: int, remaining: float) -> float:
        if steps == self.boundary:
            self.hand_over()
        self.current, start, end = self.first, 0, self.boundary
        if steps >= self.boundary:
            self.current, start, end = self.second, self.boundary, self.total
        return self.current.begin(steps, (end - steps) / (end - start))

    def gather(self, collect: Collect) -> None:
        self.current.gather(collect)

    def epochs(self) -> Iterator[Sequence[Lesson]]:
        return self.current.epochs()

    def finish(self) -> dict[str, float]:
        return self.current.finish()

    def samples(self) -> dict[str, Array]:
        return self.current.samples()

"""A user's .npz file as a log."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from distill.arrays import Array
from distill.datasets.arrays import finite_rows, read_arrays
from distill.datasets.logs import Budget, Kind, Log, Part

FORMAT = "a NumPy file"


def npz_log(path: Path) -> Log:
    budget = Budget(path, [path])

    def parts() -> Generator[Part, None, None]:
        yield NpzPart(str(path), budget)

    return Log(path, FORMAT, parts, budget)


@dataclass(frozen=True)
class NpzPart:
    place: str
    budget: Budget

    def kinds(self) -> dict[str, Kind]:
        return dict.fromkeys(read_arrays(Path(self.place), ())[1], Kind.NUMBERS)

    def read(self, name: str) -> Array:
        array = read_arrays(Path(self.place), [name])[0][name]
        self.budget.spend(array.nbytes)
        rows = finite_rows(self.place, name, array)
        return array if array.ndim > 2 else rows  # a picture keeps its shape and type

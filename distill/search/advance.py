"""How the long parts of a search report as they go, so that it can show progress, and stop."""

from collections.abc import Generator, Mapping
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Row = Mapping[str, float]  # of metrics.csv


class Advance(NamedTuple):
    """An iteration of training, or a set of episodes."""

    steps: int
    row: Row | None = None  # if it trained


Advancing = Generator[Advance, None, T]  # and its result is a T

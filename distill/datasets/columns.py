"""A data set's steps as its file has them, before they are fitted to an environment."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from gymnasium import Space

from distill.arrays import Flags, Floats
from distill.datasets.boundaries import marked_starts, time_order


@dataclass(frozen=True)
class Columns:
    observations: dict[str, Floats]  # each [rows, width], by its name in the file
    observation_space: Space  # as the file declares it, or as its arrays suggest
    actions: Floats
    optional: dict[str, Floats]  # episode boundaries and values, by their names in roles.OPTIONAL
    starts: Flags | None  # None if the file does not say where episodes begin
    locate: Callable[[int], str]  # a row's file and its position there, for error messages
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of one row, as stored

    def in_time_order(self) -> Self:
        order = time_order(self.optional)
        if order is None:
            return self
        optional = {name: column[order] for name, column in self.optional.items()}
        return replace(
            self,
            observations={name: rows[order] for name, rows in self.observations.items()},
            actions=self.actions[order],
            optional=optional,
            starts=marked_starts(optional, len(order)),
            locate=lambda row: self.locate(order[row]),
        )

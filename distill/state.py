"""Declaring which of an object's attributes a checkpoint holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distill.arrays import Tree


class Stateful:
    """An attribute may be another `Stateful`, or arrays and JSON values in lists and dicts."""

    saved: tuple[str, ...] = ()  # attributes that are the same on every rank
    per_rank: tuple[str, ...] = ()  # attributes that differ, such as those of running episodes

    def snapshot(self) -> Tree:
        values = {name: getattr(self, name) for name in (*self.saved, *self.per_rank)}
        return {name: v.snapshot() if isinstance(v, Stateful) else v for name, v in values.items()}

    def restore(self, saved: Tree) -> None:
        self._restore((*self.saved, *self.per_rank), saved)

    def redistribute(self, saved: Sequence[Tree], rank: int, ranks: int) -> None:
        """Restore from the snapshots of another number of ranks. `per_rank` starts afresh."""
        self._restore(self.saved, saved[rank % len(saved)])

    def components(self) -> dict[str, "Stateful"]:
        """The attributes one by one, so that a checkpoint holds those of all ranks only once."""
        values = {name: getattr(self, name) for name in (*self.saved, *self.per_rank)}
        return {
            name: value if isinstance(value, Stateful) else _One(self, name)
            for name, value in values.items()
        }

    def _restore(self, names: Sequence[str], saved: Tree) -> None:
        for name in names:
            current = getattr(self, name)
            if isinstance(current, Stateful):
                current.restore(saved[name])
            else:
                value = saved[name]
                setattr(self, name, value.copy() if isinstance(value, np.ndarray) else value)


class _One(Stateful):
    """One plain attribute of another object."""

    def __init__(self, owner: Stateful, name: str) -> None:
        self.owner, self.name = owner, name
        self.saved, self.per_rank = ((), ("value",)) if name in owner.per_rank else (("value",), ())

    @property
    def value(self) -> Any:
        return getattr(self.owner, self.name)

    @value.setter
    def value(self, value: Any) -> None:
        setattr(self.owner, self.name, value)

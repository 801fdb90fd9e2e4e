"""States that candidates have visited, with the teacher's labels, for later ones to start from."""

from typing import NamedTuple

import numpy as np

from distill.arrays import Floats, Tree
from distill.methods.imitation.labelled_buffer import buffer_rows
from distill.search.designs import Designs
from distill.search.views import View

_MOST_ROWS = 36_000  # more would outnumber the states that a candidate visits itself
_CANDIDATES = 3  # the latest, whose states are kept for each view


class States(NamedTuple):
    inputs: Floats  # of a network
    labels: Floats  # the distribution that it should give

    def sample(self, count: int, rng: np.random.Generator) -> "States":
        rows = rng.permutation(len(self.labels))[:count]
        return States(self.inputs[rows], self.labels[rows])


class Pool:
    def __init__(self, designs: Designs) -> None:
        self.designs, self.visits = designs, list[tuple[View, States]]()
        asked, width = designs.settings.student.buffer, designs.width(designs.views.widest)
        self.rows = min(_MOST_ROWS, buffer_rows(asked, width, not designs.can_prune))

    def add(self, view: View, states: States, rng: np.random.Generator) -> None:
        self.visits.append((view, states.sample(max(1, self.rows // _CANDIDATES), rng)))
        alike = [i for i, (other, _) in enumerate(self.visits) if other == view]
        if len(alike) > _CANDIDATES:
            del self.visits[alike[0]]

    def states(self, view: View, rng: np.random.Generator) -> States | None:
        """Those of the latest candidates that saw all that this view does, shuffled."""
        located = [(self.designs.columns(view, theirs), states) for theirs, states in self.visits]
        covering = [(columns, states) for columns, states in located if columns is not None]
        if not covering:
            return None
        found = [
            (s.inputs.take(columns, axis=1), s.labels) for columns, s in covering[-_CANDIDATES:]
        ]
        joined = States(*map(np.concatenate, zip(*found, strict=True)))
        return joined.sample(self.rows, rng)

    def snapshot(self) -> list[Tree]:
        return [
            {"elements": np.array(view.elements), "history": view.history, **states._asdict()}
            for view, states in self.visits
        ]

    def restore(self, saved: list[Tree]) -> None:
        """A visit that names no elements had the widest view."""
        for each in saved:
            view = self.designs.views.widest
            if "elements" in each:
                view = View(tuple(each["elements"].tolist()), each["history"])
            self.visits.append((view, States(each["inputs"], each["labels"])))

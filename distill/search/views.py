"""What a candidate sees: some whole terms or keys of the observation, and some history."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from distill.arrays import Array
from distill.envs.source import EnvSource
from distill.envs.spaces import flat_size, mask_span
from distill.names import names_of, terms
from distill.policies.view import members
from distill.problem.problem import Problem

_AGE = re.compile(r"[^.]+\.t-(\d+)(\.|$)")  # as in a task file's `gravity.t-2.z`


class View(NamedTuple):
    elements: tuple[int, ...]  # of the flat observation, in the order that the network takes them
    history: int  # as `policy.history`


@dataclass(frozen=True)
class Views:
    """The views within the one that the user's settings give."""

    widest: View
    sensors: dict[str, list[int]]  # the elements of each term or key
    ages: Array  # how many steps old each element is, where the observation has several frames
    action_size: int  # which each step of `policy.history` holds

    @classmethod
    def of(cls, problem: Problem, widest: View) -> "Views":
        space = problem.observation_space
        own = space[0] if isinstance(space, Tuple) and mask_span(space) else space
        ages = np.zeros(max(flat_size(space), max(widest.elements) + 1), int)  # and any case
        ages[: flat_size(own)] = _ages(own, problem.cases[0].source)
        return cls(widest, _sensors(own), ages, flat_size(problem.actions.space))

    @property
    def has_history(self) -> bool:
        return self.frames(self.widest) > 1 or self.widest.history > 0

    def narrower(self, view: View) -> Iterator[View]:
        """Each view that has one sensor fewer, or less history."""
        seen = self.sensors_in(view)
        if len(seen) > 1:
            for name in seen:
                lacking = set(self.sensors[name])
                yield view._replace(elements=tuple(i for i in view.elements if i not in lacking))
        ages = sorted({int(self.ages[i]) for i in view.elements})
        for count in _shorter(len(ages), least=1):
            newest = tuple(i for i in view.elements if self.ages[i] < ages[count])
            yield view._replace(elements=newest)
        for steps in _shorter(view.history, least=0):
            yield view._replace(history=steps)

    def sensors_in(self, view: View) -> list[str]:
        seen = set(view.elements)
        return [name for name, elements in self.sensors.items() if not seen.isdisjoint(elements)]

    def unused_sensors(self, view: View) -> list[str]:
        """Those that the user's settings allow, and the view does without."""
        used = self.sensors_in(view)
        return [name for name in self.sensors_in(self.widest) if name not in used]

    def frames(self, view: View) -> int:
        """How many of the observation's frames it sees."""
        return len({int(self.ages[i]) for i in view.elements})

    def columns(self, narrow: View, wide: View) -> Array | None:
        """Where a network's inputs lie among those of a wider view; None unless all do."""
        places = {element: place for place, element in enumerate(wide.elements)}
        if narrow.history > wide.history or not places.keys() >= set(narrow.elements):
            return None
        # As `History` lays them out: the observation, each of its changes, and then the actions.
        count, observed = len(wide.elements), np.array([places[i] for i in narrow.elements])
        frames = [step * count + observed for step in range(narrow.history + 1)]
        actions = (wide.history + 1) * count + np.arange(narrow.history * self.action_size)
        return np.concatenate([*frames, actions])


def _shorter(length: int, least: int) -> list[int]:
    return sorted({n for n in (least, least + 1, length // 2, length - 1) if least <= n < length})


def _sensors(space: Space) -> dict[str, list[int]]:
    """A plain Box has none, since dropping single elements saves too little to pay."""
    if not isinstance(space, Dict):
        return terms(names_of(space))
    return {path[1:]: list(span) for path, _, span in members(space) if path[1:] in space.spaces}


def _ages(space: Space, source: EnvSource) -> Array:
    if source.task_file:
        found = map(_AGE.match, names_of(space))
        return np.resize([int(each[1]) if each else 0 for each in found] or 0, flat_size(space))
    if space.shape and source.wrappers and "FrameStackObservation" in str(source.wrappers[-1]):
        frames = space.shape[0]  # oldest first
        return np.repeat(np.arange(frames)[::-1], flat_size(space) // frames)
    return np.zeros(flat_size(space), int)

"""Which candidates to fine-tune next. Nothing here trains.

The cheapest candidate that passes loses some units, and PPO wins back what that cost, a round at a
time. A size trains on for as long as its score rises. Once it passes, it loses units in its turn.
"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from distill.runs.shapes import Candidate
from distill.search.plan import Attempt, Shape, cheapest_passing, is_within

# To train on, a size must close this share of the gap between its best score and the one it needs.
_PROGRESS = 0.2
_LEAST_GAP = 0.02  # a smaller gap counts as this, so that noise is not taken for progress
# The rounds that it has for that. Near the goal, one fall can hide a round's gain.
_PATIENCE, _PATIENCE_WHEN_NEAR = 2, 4
_TRIES = 2  # of one size, each from another parent
# How many sizes to go down. PPO recovers from a large step almost as soon as from a small one.
_LARGE_STEP, _SMALL_STEPS = 7, (3, 1)


@dataclass(frozen=True)
class FinetuningPlan:
    shapes: list[list[Shape]]  # by size
    needed: float  # about the lowest score that a confirmation passes
    objective: str
    can_prune: bool  # if not, only a near miss is fine-tuned, at its own size

    @property
    def near(self) -> float:
        """The lowest score that nearly passes."""
        return self.needed - float(np.clip(4 * abs(1 - self.needed), _LEAST_GAP, 0.1))

    def next(self, tried: list[Candidate], effort: int, count: int) -> list[Attempt]:
        """Up to `count` attempts. None, once the sizes just below the best stop improving."""
        best = cheapest_passing(tried, self.objective)
        chains, going = _chains(tried), self.improving(tried)
        chosen = [(tried[i].size, [tried[i].hidden], i) for i in going]
        parents: dict[int, tuple[int, ...]] = {}  # and how many sizes to go down from each
        near = self.near_miss(tried, any_score=best is None)
        if near is not None:
            parents[near] = (1,) if self.can_prune and best is not None else (0,)
        if best is not None and self.can_prune:
            parents[best] = _SMALL_STEPS if going else (_LARGE_STEP, *_SMALL_STEPS)
        stopped = Counter(tried[chain[0]].size for chain in chains if chain[-1] not in going)
        given_up = [size for size, tries in stopped.items() if tries >= _TRIES]
        for parent, steps in parents.items():
            begun = {
                tried[chain[0]].size: chain for chain in chains if tried[chain[0]].parent == parent
            }
            # Where a size has stopped short, a smaller one is unlikely to pass.
            floor = max(
                [-1, *given_up, *(s for s, chain in begun.items() if chain[-1] not in going)]
            )
            for size, shapes in self._pruned(tried[parent], steps).items():
                if size > floor and size not in {*begun, *(each[0] for each in chosen)}:
                    chosen.append((size, shapes, parent))
        return [Attempt(size, each, effort, parent=parent) for size, each, parent in chosen[:count]]

    def improving(self, tried: list[Candidate]) -> list[int]:
        """The newest candidate of each size that should train on, the best first."""
        going = [
            chain[-1] for chain in _chains(tried) if self._is_improving([tried[i] for i in chain])
        ]
        return sorted(going, key=lambda number: -tried[number].score)

    def near_miss(self, tried: list[Candidate], any_score: bool = False) -> int | None:
        """The smallest distilled candidate that nearly passes, if all that pass are larger.

        With `any_score`, the one with the best score, if none is near.
        """
        ceiling = min((each.size for each in tried if each.passes), default=len(self.shapes))
        misses = [
            number
            for number, each in enumerate(tried)
            if each.verdict in ("hopeless", "short", "rejected")
            and each.size < ceiling
            and not each.finetuned
        ]
        near = [i for i in misses if tried[i].score >= self.near]
        if near:
            return min(near, key=lambda i: (tried[i].size, -tried[i].score))
        return max(misses, key=lambda i: tried[i].score) if misses and any_score else None

    def _is_improving(self, chain: list[Candidate]) -> bool:
        if chain[-1].verdict == "too costly":
            return False
        scores = [each.score for each in chain if each.verdict != "unfinished"]
        is_near = max(scores, default=0) >= self.near
        patience = _PATIENCE_WHEN_NEAR if is_near else _PATIENCE
        if len(scores) <= patience:
            return True
        before = max(scores[:-patience])
        return max(scores[-patience:]) > before + _PROGRESS * max(self.needed - before, _LEAST_GAP)

    def _pruned(self, parent: Candidate, steps: tuple[int, ...]) -> dict[int, list[Shape]]:
        """The shapes to try, by size: for each step down, the nearest size that pruning reaches."""
        reachable = [
            size
            for size in range(parent.size)
            if not size or any(is_within(shape, parent.hidden) for shape in self.shapes[size])
        ]
        found = {}
        for step in steps:
            if not step:
                found[parent.size] = [parent.hidden]
            elif reachable:
                size = min(reachable, key=lambda each: (abs(parent.size - step - each), -each))
                found[size] = self.shapes[size]
        if parent.passes and parent.size:  # the next size may be of another depth
            found[parent.size - 1] = self.shapes[parent.size - 1]
        return found


def _chains(tried: list[Candidate]) -> list[list[int]]:
    """The numbers of the fine-tuned candidates that are smaller than all that pass.

    In each list, a candidate trained on from the one before it, at the same size.
    """
    by_last: dict[int, list[int]] = {}
    for number, each in enumerate(tried):
        if each.parent is not None:
            continues = tried[each.parent].size == each.size
            by_last[number] = [*(by_last.pop(each.parent, []) if continues else []), number]
    smallest = min((each.size for each in tried if each.passes), default=math.inf)
    return [chain for chain in by_last.values() if tried[chain[-1]].size < smallest]

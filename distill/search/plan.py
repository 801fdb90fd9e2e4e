"""Which sizes to try next. Nothing here trains."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from statistics import stdev

from msgspec import Struct

from distill.runs.shapes import Candidate

Shape = tuple[int, ...]

EFFORT_GROWTH = 1.25  # of a candidate's steps, from one pass to the next
_GROWTH = 1.1  # from one size to the next
_SPAN = 12  # sizes that one round may span, once the first pass is over or while none passes
_LEAST_CYCLES = 3  # of a candidate that does not pass
_LARGEST = 150_000  # parameters, where the teacher sets no smaller bound
# Each layer's width, relative to the first's.
_PROFILES = ((1.0,), (1.0, 1.0), (1.0, 0.6), (1.0, 0.8, 0.8))


class Attempt(Struct):
    """A candidate that is yet to be trained."""

    size: int
    shapes: list[Shape]  # of which the one that fits best is trained
    effort: int
    has_pool: bool = True  # whether there are labelled states to start from
    parent: int | None = None  # the candidate to fine-tune from; with none, it is distilled
    share: float = 1.0  # of `finetune.steps`, where the budget has no room for all


def is_within(narrow: Shape, wide: Shape) -> bool:
    """Whether `narrow` is `wide` with some units left out, or none."""
    return len(narrow) == len(wide) and all(a <= b for a, b in zip(narrow, wide, strict=True))


@dataclass(frozen=True)
class Sizes:
    """The sizes to try, by number. Each allows 10% more cost than the last; 0 is linear."""

    parameters: Callable[[Shape], int]
    ceiling: int | None  # the teacher's parameters
    cost: Callable[[Shape], float]  # its parameters, or what it is expected to take on a target
    fits: Callable[[Shape], bool] = lambda _: True  # any budgets there

    def shapes(self) -> list[list[Shape]]:
        """For each size, the widest shape of each depth that fits it."""
        most, cost = min(self.ceiling or _LARGEST, _LARGEST), cache(self.cost)
        families = [
            list(
                takewhile(
                    lambda shape: self.parameters(shape) < most and self.fits(shape),
                    (tuple(max(1, round(n * share)) for share in profile) for n in range(1, 1025)),
                )
            )
            for profile in _PROFILES
        ]
        sizes: list[list[Shape]] = [[()]]
        floor, top = float(cost(())), max((cost(f[-1]) for f in families if f), default=0)
        while floor < top:
            bound = min(floor * _GROWTH, top)
            fitting = ([s for s in family if floor < cost(s) <= bound] for family in families)
            widest = list(dict.fromkeys(found[-1] for found in fitting if found))
            if widest:
                sizes.append(widest)
            floor = bound
        return sizes


def next_sizes(
    tried: list[Candidate], effort: int, sizes: int, count: int, left_open: int, keep: float
) -> list[int]:
    """Up to `count` sizes, evenly spread over those that this pass has not decided yet.

    The pass ends once no more than `left_open` remain below one that passes.
    """
    tried = [c for c in tried if c.passes or not (c.verdict == "unfinished" or c.finetuned)]
    sizes = min([sizes, *(each.size for each in tried if each.verdict == "too costly")])
    high = min([sizes, *(each.size for each in tried if each.passes)])
    # A later pass has more steps and more labelled states. That may rescue a near miss, but seldom
    # a size that was hopeless a pass ago.
    missed = [
        each
        for each in tried
        if each.size < high and each.effort + (each.verdict == "hopeless") >= effort
    ]
    open_sizes = _still_open(missed, high, keep if high < sizes else math.inf)
    if high == sizes:
        open_sizes = open_sizes[:_SPAN]
    elif effort:
        open_sizes = open_sizes[-_SPAN:]
    has_begun = any(each.effort == effort for each in tried)
    if has_begun and len(open_sizes) <= left_open and high < sizes:
        return []
    places = (len(open_sizes) * (i + 1) // (count + 1) for i in range(count))
    return sorted({open_sizes[place] for place in places}) if open_sizes else []


def sizes_passed_over(tried: list[Candidate], effort: int, count: int, keep: float) -> list[int]:
    """As `next_sizes`, of those below the best that a pass left open and fine-tuning did not win.

    PPO can harm a network that distillation alone would get through.
    """
    best = min(each.size for each in tried if each.passes)
    distilled = [each for each in tried if not each.finetuned and each.verdict != "unfinished"]
    if any(each.size >= best and not each.passes for each in distilled):
        return []
    return next_sizes(distilled, effort, best, count, 0, keep)


def _still_open(missed: list[Candidate], high: int, keep: float) -> list[int]:
    """The sizes under `high` that these misses do not rule out.

    A miss rules out its own size and all smaller ones. But one candidate that reached `keep`, too
    narrowly to pass, says little of the smaller ones.
    """
    narrow = max((each.size for each in missed if each.score >= keep), default=None)
    low = max((each.size for each in missed if each.size != narrow), default=-1)
    return [size for size in range(low + 1, high) if size != narrow]


def may_reach(needed: float, scores: list[float]) -> bool:
    """Whether a candidate with these scores, one from each cycle, should train for another.

    The margin is wide, since so few scores often understate how much later ones will vary.
    """
    return len(scores) < _LEAST_CYCLES or max(scores) + 4 * stdev(scores) >= needed


def cheapest_passing(tried: list[Candidate], objective: str) -> int | None:
    """The index in `tried` of the cheapest candidate that passed."""
    passing = (number for number, each in enumerate(tried) if each.passes)
    return min(passing, key=lambda i: (tried[i].cost(objective), -tried[i].score), default=None)


def to_confirm(tried: list[Candidate], objective: str) -> int | None:
    """The cheapest candidate that passes, unless it is confirmed already."""
    best = cheapest_passing(tried, objective)
    return best if best is not None and tried[best].verdict == "promising" else None


def unexplored(
    tried: list[Candidate], winner: Candidate, keep: float, improving: Collection[int] = ()
) -> tuple[list[int], list[int]]:
    """The sizes below the winner's that were never tried, and those that might still pass."""
    failed = [
        each
        for each in tried
        if each.size < winner.size and not each.passes and each.verdict != "unfinished"
    ]
    waiting = {each.size for each in tried if each.passes and each.size < winner.size}
    waiting |= {size for size in improving if size < winner.size}
    untried = {*range(winner.size)} - {each.size for each in tried}
    return sorted(untried), sorted({*_still_open(failed, winner.size, keep), *waiting})

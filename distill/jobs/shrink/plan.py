"""Which sizes to try next. This file only thinks; it trains nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from distill.runs.shapes import Candidate

Shape = tuple[int, ...]

EFFORT_GROWTH = 1.25  # of a candidate's steps, from one pass to the next
_GROWTH = 1.1  # from one rung to the next
_REACH = 12  # rungs that one round may span, once the first pass is over or while none passes
_LARGEST = 150_000  # parameters, where the teacher sets no smaller bound
# Each layer's width, relative to the first's.
_PROFILES = ((1.0,), (1.0, 1.0), (1.0, 0.6), (1.0, 0.8, 0.8))


@dataclass(frozen=True)
class Ladder:
    """Rungs of ever more parameters, each with the shapes that best fill it. Rung 0 is linear."""

    parameters: Callable[[Shape], int]
    ceiling: int | None  # the teacher's parameters

    def rungs(self) -> list[list[Shape]]:
        shapes = [
            [tuple(max(1, round(width * share)) for share in profile) for width in range(1, 1025)]
            for profile in _PROFILES
        ]
        size = cache(self.parameters)
        rungs: list[list[Shape]] = [[()]]
        floor = float(self.parameters(()))
        while floor < (top := min(self.ceiling or _LARGEST, _LARGEST) - 1):
            bound = min(floor * _GROWTH, top)
            fitting = ([s for s in family if floor < size(s) <= bound] for family in shapes)
            if widest := list(dict.fromkeys(found[-1] for found in fitting if found)):
                rungs.append(widest)
            floor = bound
        return rungs


def next_rungs(
    tried: list[Candidate], effort: int, rungs: int, count: int, is_last: bool
) -> list[int]:
    """Up to `count` rungs that split what is still open in this pass; none if it is settled."""
    tried = [each for each in tried if each.verdict != "unfinished"]
    high = min((each.rung for each in tried if each.passes), default=rungs)
    # A later pass has more steps and a richer pool. That may rescue a near miss, but seldom a
    # size that was hopeless a pass ago.
    ruled_out = [
        each.rung
        for each in tried
        if each.rung < high and each.effort + (each.verdict == "hopeless") >= effort
    ]
    open_rungs = range(max(ruled_out, default=-1) + 1, high)
    if high == rungs:
        open_rungs = open_rungs[:_REACH]
    elif effort:
        open_rungs = open_rungs[-_REACH:]
    has_begun = any(each.effort == effort for each in tried)
    if has_begun and not is_last and len(open_rungs) <= _REACH // 4 and high < rungs:
        return []  # the next pass covers these, with better odds
    places = (len(open_rungs) * (i + 1) // (count + 1) for i in range(count))
    return sorted({open_rungs[place] for place in places}) if open_rungs else []


def to_confirm(tried: list[Candidate]) -> Candidate | None:
    """The smallest that passes, unless it is confirmed already."""
    best = min((c for c in tried if c.passes), key=lambda c: (c.parameters, -c.score), default=None)
    return best if best is not None and best.verdict == "promising" else None


def unexplored(tried: list[Candidate], winner: Candidate) -> tuple[list[int], list[int]]:
    """The rungs below the winner's that were never tried, and those that may still hold a pass."""
    failed = [
        each.rung
        for each in tried
        if each.rung < winner.rung and not each.passes and each.verdict != "unfinished"
    ]
    waiting = {each.rung for each in tried if each.passes and each.rung < winner.rung}
    untried = {*range(winner.rung)} - {each.rung for each in tried}
    return sorted(untried), sorted({*range(max(failed, default=-1) + 1, winner.rung), *waiting})

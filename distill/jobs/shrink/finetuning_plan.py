"""Which candidates to fine-tune next. Nothing here trains.

The cheapest candidate that passes loses some units, and PPO wins back what that cost, a round at a
time. A size trains on for as long as its score rises. Once it passes, it loses units in its turn.
"""

import os
from collections.abc import Iterator

from distill.jobs.shrink.plan import Attempt, Shape, cheapest_passing, is_within
from distill.runs.shapes import Candidate

_PATIENCE = int(os.environ.get("PAT", 2))  # rounds in which a size must make progress
_PROGRESS = 0.2  # of the way from its best score to the one that it needs
_MARGIN = 0.02  # by which a score must usually exceed `keep` to be confirmed


def next_finetuning(
    tried: list[Candidate],
    shapes: list[list[Shape]],
    keep: float,
    objective: str,
    can_prune: bool,
    effort: int,
    count: int,
) -> list[Attempt]:
    """Up to `count` attempts. None, once every size just below the best has stopped improving."""
    best = cheapest_passing(tried, objective)
    ceiling = len(shapes) if best is None else tried[best].size
    runs = [run for run in _runs(tried) if tried[run[-1]].size < ceiling]
    going = [run[-1] for run in runs if _is_improving([tried[i] for i in run], keep + _MARGIN)]
    going.sort(key=lambda number: -tried[number].score)
    continued = [(tried[i].size, [tried[i].hidden], i) for i in going]
    taken = {tried[i].size for i in going}
    if best is not None and can_prune:
        pruned = [run for run in runs if tried[run[0]].parent == best]
        # Where a size has stopped short, a smaller one is unlikely to pass.
        stopped = (tried[run[0]].size for run in pruned if run[-1] not in going)
        floor, taken = max(stopped, default=-1), taken | {tried[run[0]].size for run in pruned}
        sizes = [s for s in _smaller_sizes(tried[best], shapes) if s > floor and s not in taken]
        new = [(size, shapes[size], best) for size in sizes]
        # A new best is pruned at once, even while others are still improving.
        first = new[: not pruned]
    else:
        near = _nearest_miss(tried, ceiling, any_score=best is None)
        is_begun = near is None or any(tried[run[0]].parent == near for run in runs)
        first = new = (
            [] if near is None or is_begun else [(tried[near].size, [tried[near].hidden], near)]
        )
    chosen = [*first, *continued, *new[len(first) :]][:count]
    return [Attempt(size, each, effort, parent=parent) for size, each, parent in chosen]


def _runs(tried: list[Candidate]) -> list[list[int]]:
    """The fine-tuned candidates' numbers. In each list, one continues the one before it."""
    by_last: dict[int, list[int]] = {}
    for number, each in enumerate(tried):
        if each.parent is not None:
            continues = tried[each.parent].size == each.size
            by_last[number] = [*(by_last.pop(each.parent, []) if continues else []), number]
    return list(by_last.values())


def _is_improving(run: list[Candidate], needed: float) -> bool:
    scores = [each.score for each in run if each.verdict != "unfinished"]
    if run[-1].verdict == "too costly":
        return False
    if len(scores) <= _PATIENCE:
        return True
    before = max(scores[:-_PATIENCE])
    return max(scores[-_PATIENCE:]) > before + _PROGRESS * max(needed - before, _MARGIN)


def _smaller_sizes(parent: Candidate, shapes: list[list[Shape]]) -> Iterator[int]:
    """In the order to try them: two sizes down, one, and then further."""
    pruned = [
        size
        for size in reversed(range(parent.size))
        if not size or any(is_within(shape, parent.hidden) for shape in shapes[size])
    ]
    next_below = [parent.size - 1] if parent.size else []  # which may be of another depth
    return iter(dict.fromkeys([*pruned[1::-1], *next_below, *pruned[2:4]]))


def _nearest_miss(tried: list[Candidate], ceiling: int, any_score: bool) -> int | None:
    """The distilled candidate with the best score below this size."""
    verdicts = {"short", "rejected", *["hopeless"] * any_score}
    near = (
        number
        for number, each in enumerate(tried)
        if each.size < ceiling and each.verdict in verdicts and not each.finetuned
    )
    return max(near, key=lambda number: tried[number].score, default=None)

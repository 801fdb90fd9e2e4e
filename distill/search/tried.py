"""What the candidates so far show: their lines of training, the best, and the rejections."""

import math
from collections.abc import Sequence

from distill.evaluation.conditions import CALM
from distill.runs.shapes import Candidate


def lines(tried: Sequence[Candidate]) -> list[list[int]]:
    """The candidates' numbers, in a list for each line."""
    line_of: dict[int, list[int]] = {}
    found: list[list[int]] = []
    for number, each in enumerate(tried):
        if each.parent is not None and each.trained_on:
            line_of[number] = line_of[each.parent]
        else:
            line_of[number] = []
            found.append(line_of[number])
        line_of[number].append(number)
    return found


def lines_below(tried: Sequence[Candidate], best: int) -> list[list[int]]:
    return [line for line in lines(tried) if tried[line[0]].size < tried[best].size]


def smallest_passing(tried: Sequence[Candidate]) -> int | None:
    passing = (number for number, each in enumerate(tried) if each.passes)
    return min(passing, key=lambda i: (tried[i].size, -tried[i].score), default=None)


def to_confirm(tried: Sequence[Candidate]) -> int | None:
    """The smallest candidate that passes, unless it is confirmed already."""
    best = smallest_passing(tried)
    return best if best is not None and tried[best].verdict == "promising" else None


def has_one_that_fits(tried: Sequence[Candidate]) -> bool:
    return any(each.verdict != "too costly" for each in tried)


def best_failure(tried: Sequence[Candidate]) -> int:
    """Where none passes: the one with the highest score, of those within any budget."""
    return max(range(len(tried)), key=lambda i: (tried[i].verdict != "too costly", tried[i].score))


def rejections(line: list[int], tried: Sequence[Candidate]) -> int:
    return sum(tried[i].verdict == "rejected" for i in line)


def largest_rejected(tried: Sequence[Candidate]) -> int:
    """The size of the largest that was rejected, of those below the best; or 0."""
    below = min((each.size for each in tried if each.passes), default=math.inf)
    sizes = (each.size for each in tried if each.verdict == "rejected")
    return max((size for size in sizes if size < below), default=0)


def is_disturbed(candidate: Candidate) -> bool:
    """Whether it did worst under a disturbance, where a few falls make a score look hopeless."""
    return candidate.worst_condition != CALM.kind


def have_fallen(tried: Sequence[Candidate]) -> bool:
    return any(each.early_ends for each in tried)

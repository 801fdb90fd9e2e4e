"""Lessons that several ranks take together, so that their weights stay the same."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from distill.arrays import Array, Tree
from distill.training.lesson import Lesson
from distill.training.sequences import PADDING
from distill.training.steps import Outcome, Steps
from distill.training.team import Team


def all_reduced(team: Team, epochs: Sequence[Steps]) -> list[Outcome]:
    """Each step is on the gradient of all ranks' rows together. The lessons share each message."""
    batches = [each.lesson.minibatches() for each in epochs]
    counts = team.rows(np.array([len(each) for each in batches])).max(0).astype(int).tolist()
    edges = np.cumsum([len(each.learner.gradient) + 1 for each in epochs]).tolist()
    message = epochs[0].learner.gradient.new_zeros(edges[-1])
    slots = message.tensor_split(edges[:-1])  # a gradient, and then how many rows it stands for
    totals, norms = [np.zeros(len(each.lesson.loss.terms)) for each in epochs], [0.0] * len(epochs)
    for step in range(max(counts)):
        for steps, own, slot, total in zip(epochs, batches, slots, totals, strict=True):
            if step >= len(own):  # this rank's rows have run out before another's
                slot.zero_()
                continue
            total += steps.gradient(own[step])
            rows = 1 if steps.lesson.loss.summed else int((own[step] != PADDING).sum())
            torch.mul(steps.learner.gradient, rows, out=slot[:-1])
            slot[-1] = rows
        team.add_up(message)
        for number, (steps, slot) in enumerate(zip(epochs, slots, strict=True)):
            if step < counts[number]:
                rows = 1 if steps.lesson.loss.summed else int(slot[-1])
                torch.div(slot[:-1], rows, out=steps.learner.gradient)
                norms[number] += steps.apply()
        if not math.isfinite(sum(norms)):
            break
    _follow_leader(team, [each.lesson for each in epochs])  # unlike CPUs may round a step apart
    return [
        Outcome(total / (steps.lesson.rows or math.nan), norm / max(1, count))
        for steps, total, norm, count in zip(epochs, totals, norms, counts, strict=True)
    ]


def gathered(
    team: Team, lessons: Sequence[Lesson], run: Callable[[Sequence[Lesson]], list[Outcome]]
) -> list[Outcome]:
    """Rank 0 takes everyone's rows, learns alone, and hands out the weights."""
    shares, outcomes = team.to_leader([_used_rows(lesson) for lesson in lessons]), []
    if shares:
        outcomes = run(
            [_joined(lesson, own) for lesson, *own in zip(lessons, *shares, strict=True)]
        )
    _follow_leader(team, lessons)
    return [Outcome(*each) for each in team.announce(outcomes)]


def _follow_leader(team: Team, lessons: Sequence[Lesson]) -> None:
    for lesson in lessons:
        team.from_leader(lesson.learner.weights)


def _used_rows(lesson: Lesson) -> Tree:
    real = lesson.order != PADDING
    used, order = np.unique(lesson.order[real]), lesson.order.copy()
    order[real] = np.searchsorted(used, order[real])
    return {
        "inputs": lesson.inputs[used],
        "targets": lesson.targets[used],
        "order": order,
        "minibatch": lesson.minibatch,
    }


def _joined(lesson: Lesson, shares: Sequence[Tree]) -> Lesson:
    """Each minibatch is the ranks' own of that turn, side by side."""
    orders: list[Array] = []
    turns, first, longest = [], 0, max(share["order"].shape[1:] for share in shares)
    for share in shares:
        order = np.where(share["order"] == PADDING, PADDING, share["order"] + first)
        if longest:
            order = np.pad(
                order, ((0, 0), (0, longest[0] - order.shape[1])), constant_values=PADDING
            )
        orders.append(order)
        turns.append(np.arange(len(order)) // share["minibatch"])
        first += len(share["inputs"])
    sizes = np.bincount(np.concatenate(turns), minlength=1)
    minibatch = max(1, int(sizes[0]))
    is_even = (sizes[:-1] == minibatch).all()
    return replace(
        lesson,
        inputs=np.concatenate([share["inputs"] for share in shares]),
        targets=np.concatenate([share["targets"] for share in shares]),
        order=np.concatenate(orders)[np.argsort(np.concatenate(turns), kind="stable")],
        minibatch=minibatch,
        cuts=() if is_even else sizes.cumsum()[:-1].tolist(),
    )

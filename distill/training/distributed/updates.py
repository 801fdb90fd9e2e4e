"""Updates that several ranks make together, so that their weights stay the same."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from distill.arrays import Array, Tree
from distill.training.distributed.group import ProcessGroup
from distill.training.sequences import PADDING
from distill.training.steps import Steps, UpdateResult
from distill.training.update import Update


def all_reduced(group: ProcessGroup, epochs: Sequence[Steps]) -> list[UpdateResult]:
    """Run the updates on gradients averaged over all ranks, with one message for each step."""
    batches = [each.update.minibatches() for each in epochs]
    counts = group.all_gather(np.array([len(each) for each in batches])).max(0).astype(int).tolist()
    edges = np.cumsum([len(each.optimiser.gradient) + 1 for each in epochs]).tolist()
    message, norms = epochs[0].optimiser.gradient.new_zeros(edges[-1]), [0.0] * len(epochs)
    slots = message.tensor_split(edges[:-1])  # a gradient, and then how many samples it stands for
    for step in range(max(counts)):
        for steps, minibatches, slot in zip(epochs, batches, slots, strict=True):
            if step >= len(minibatches):  # this rank's samples have run out before another's
                slot.zero_()
                continue
            steps.totals.update(steps.gradient(minibatches[step]))
            rows = 1 if steps.update.is_summed else int((minibatches[step] != PADDING).sum())
            torch.mul(steps.optimiser.gradient, rows, out=slot[:-1])
            slot[-1] = rows
        group.all_reduce(message)
        for number, (steps, slot) in enumerate(zip(epochs, slots, strict=True)):
            if step < counts[number]:
                rows = 1 if steps.update.is_summed else int(slot[-1])
                torch.div(slot[:-1], rows, out=steps.optimiser.gradient)
                norms[number] += steps.apply()
        if not math.isfinite(sum(norms)):
            break
    for steps in epochs:  # different CPUs may round a step differently
        group.broadcast_tensor(steps.optimiser.weights)
    return [each.result(norms[i] / max(1, counts[i])) for i, each in enumerate(epochs)]


def gathered(
    group: ProcessGroup,
    updates: Sequence[Update],
    run: Callable[[Sequence[Update]], list[UpdateResult]],
) -> list[UpdateResult]:
    """Rank 0 gathers every rank's samples, optimises alone, and broadcasts the weights."""
    shares, results = group.gather([_used_rows(update) for update in updates]), []
    if shares:
        pairs = zip(updates, *shares, strict=True)
        results = run([_joined(update, each) for update, *each in pairs])
    for update in updates:
        group.broadcast_tensor(update.optimiser.weights)
    return [UpdateResult(*each) for each in group.broadcast(results)]


def _used_rows(update: Update) -> Tree:
    valid = update.order != PADDING
    used, order = np.unique(update.order[valid]), update.order.copy()
    order[valid] = np.searchsorted(used, order[valid])
    names = update.kernel.fields if update.kernel else update.batch
    return {
        "inputs": update.inputs[used],
        "batch": {name: update.batch[name][used] for name in names},
        "order": order,
        "minibatch": update.minibatch,
    }


def _joined(update: Update, shares: Sequence[Tree]) -> Update:
    """One update on all ranks' samples, whose minibatch i holds minibatch i of every rank."""
    orders: list[Array] = []
    minibatch_of, first, longest = [], 0, max(share["order"].shape[1:] for share in shares)
    for share in shares:
        order = np.where(share["order"] == PADDING, PADDING, share["order"] + first)
        if longest:
            padding = ((0, 0), (0, longest[0] - order.shape[1]))
            order = np.pad(order, padding, constant_values=PADDING)
        orders.append(order)
        minibatch_of.append(np.arange(len(order)) // share["minibatch"])
        first += len(share["inputs"])
    sizes = np.bincount(np.concatenate(minibatch_of), minlength=1)
    minibatch, batches = max(1, int(sizes[0])), [share["batch"] for share in shares]
    return replace(
        update,
        inputs=np.concatenate([share["inputs"] for share in shares]),
        batch={name: np.concatenate([each[name] for each in batches]) for name in batches[0]},
        order=np.concatenate(orders)[np.argsort(np.concatenate(minibatch_of), kind="stable")],
        minibatch=minibatch,
        cuts=() if (sizes[:-1] == minibatch).all() else sizes.cumsum()[:-1].tolist(),
    )

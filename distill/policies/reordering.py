"""Putting a network's inputs and outputs in the order of an environment with the same names."""

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box

from distill.arrays import Array
from distill.envs.spaces import flat_size
from distill.names import named, names_of
from distill.policies.actions import BoxActions
from distill.policies.heads import MappedSigma, SharedSigma, StateSigma
from distill.policies.networks import Network


def places(of: Space, within: Space) -> Array | None:
    """For each element of one space, its index in the other. None if their names differ."""
    wanted, offered = names_of(of), names_of(within)
    if wanted == offered or not (wanted and offered):
        return np.arange(flat_size(of))
    if sorted(wanted) != sorted(set(offered)):
        return None
    return np.array([offered.index(name) for name in wanted])


@torch.no_grad()
def reorder_inputs(network: Network, order: Array) -> None:
    """Input i of the MLP becomes what its input order[i] was."""
    for buffer in network.normaliser.buffers():
        buffer.copy_(buffer[order])
    weight = network.linears[0].weight
    weight.copy_(weight[:, order])


@torch.no_grad()
def reorder_outputs(network: Network, order: Array) -> bool:
    """Action i becomes what action order[i] was. False if its head ties actions together."""
    head, last = network.head, network.linears[-1]
    if type(head) is SharedSigma:
        head.log_sigma.copy_(head.log_sigma[order])
        rows = order
    elif type(head) in (StateSigma, MappedSigma):
        rows = np.concatenate([order, order + len(order)])
    else:
        return False
    last.weight.copy_(last.weight[rows])
    last.bias.copy_(last.bias[rows])
    return True


def reordered_actions(actions: BoxActions, order: Array) -> BoxActions:
    space, names = actions.space, names_of(actions.space)
    low, high = (side.ravel()[order].reshape(space.shape) for side in (space.low, space.high))
    box = named(Box(low, high, dtype=space.dtype.type), [names[index] for index in order])
    return BoxActions(box, actions.offset[order], actions.scale[order], actions.squash)

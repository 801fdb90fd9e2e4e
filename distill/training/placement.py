"""Whether a network is faster on a simulator's device than on the CPU, found by timing both."""

import copy
import timeit
from collections.abc import Callable

import numpy as np
import torch

from distill.arrays import Floats
from distill.kernels.inference import inference
from distill.policies.networks import Network

_MOST_ROWS, _REPEATS = 8192, 5


def copy_if_faster(network: Network, device: torch.device, rows: int) -> Network | None:
    """A copy on the device, if that passes so many rows sooner, with the transfers both ways."""
    inputs = np.zeros((min(rows, _MOST_ROWS), network.inputs + network.state_size), np.float32)
    moved = copy.deepcopy(network).to(device)
    return moved if _seconds(moved.infer, inputs) < _seconds(inference(network), inputs) else None


def _seconds(infer: Callable[[Floats], Floats], inputs: Floats) -> float:
    return min(timeit.repeat(lambda: infer(inputs), number=1, repeat=_REPEATS))

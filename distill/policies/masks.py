"""Applying an action mask to a categorical distribution."""

from typing import NamedTuple

import torch
from torch import Tensor

MASKS = "masks"  # the key of --assume, for a policy that takes masks where there are none
# The log-probability of a choice that is ruled out. It is never sampled, and keeps every KL finite.
RULED_OUT = -50.0


class Mask(NamedTuple):
    columns: slice  # where it lies in a row of inputs
    groups: tuple[int, ...]  # of the choices

    def applied(self, log_probabilities: Tensor, inputs: Tensor) -> Tensor:
        is_out = inputs[..., self.columns] <= 0.5
        groups = log_probabilities.masked_fill(is_out, -1e30).split(list(self.groups), -1)
        allowed = torch.cat([each.log_softmax(-1) for each in groups], -1)
        return allowed.masked_fill(is_out, RULED_OUT)

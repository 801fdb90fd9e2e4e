"""Starting a narrow network from a wider one of the same depth."""

import numpy as np
import scipy.linalg
import torch

from distill.arrays import Array, Floats
from distill.policies.activations import ACTIVATIONS
from distill.policies.networks import Network

_MOST_ROWS = 4096  # of the inputs, which bounds the time of the least squares


@torch.no_grad()
def prune_into(
    narrow: Network, wide: Network, inputs: Floats, columns: Array | None = None
) -> None:
    """Keep the units that matter most on `inputs`, and refit each layer by least squares.

    `columns` are those of the wide network's inputs that the narrow one takes, if not all.
    """
    inputs, taken = inputs[:_MOST_ROWS], slice(None) if columns is None else columns
    statistics = wide.normaliser.state_dict().items()
    narrow.normaliser.load_state_dict({name: values[taken] for name, values in statistics})
    if type(narrow.head) is type(wide.head):
        narrow.head.load_state_dict(wide.head.state_dict())
    activate = ACTIVATIONS[wide.activation]
    full = wide.normaliser(torch.as_tensor(inputs, device=wide.normaliser.mean.device))
    pruned = full[:, taken]
    for i, (small, large) in enumerate(zip(narrow.linears, wide.linears, strict=True)):
        wanted = large(full)
        full, kept = activate(wanted), np.arange(small.out_features)
        if large is not wide.linears[-1]:
            # Pivoting picks, in turn, the unit whose effect the earlier picks explain least.
            effects = (full - full.mean(0)) * wide.linears[i + 1].weight.norm(dim=0)
            kept = scipy.linalg.qr(effects.cpu().numpy(), mode="r", pivoting=True)[1][kept]
        design = np.column_stack([pruned.cpu().numpy(), np.ones(len(inputs))])
        targets = wanted.cpu().numpy()[:, kept]
        solution = torch.tensor(np.linalg.lstsq(design, targets, rcond=1e-4)[0])
        small.weight.copy_(solution[:-1].T)
        small.bias.copy_(solution[-1])
        pruned = activate(small(pruned.to(small.weight.device)))

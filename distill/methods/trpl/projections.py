"""Differentiable projections of Gaussians into a trust region (Otto et al. 2021).

Means are [batch, k]; covariances are as in `covariances`. Distances are [batch].
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Array
from distill.maths.compiled import compiled
from distill.methods.trpl.covariances import (
    inverse,
    log_determinant,
    per_row,
    product,
    relative_eigenvalues,
    square_root,
    squared_norm,
)


def pull_in(new: Tensor, old: Tensor, distance: Tensor, bound: float) -> Tensor:
    """`new`, moved towards `old` until within the bound. The distance is quadratic on that line."""
    share = (bound / distance.clamp(min=bound)).sqrt()  # the clamp keeps the gradient finite
    return torch.lerp(old, new, per_row(share, new))


def frobenius_distance(new: Tensor, old: Tensor) -> Tensor:
    return squared_norm(new - old)


def frobenius_projection(new: Tensor, old: Tensor, bound: float) -> Tensor:
    return pull_in(new, old, frobenius_distance(new, old), bound)


def wasserstein_distance(new: Tensor, old: Tensor) -> Tensor:
    return _root_distance(square_root(new), square_root(old))


def wasserstein_projection(new: Tensor, old: Tensor, bound: float) -> Tensor:
    new, old = square_root(new), square_root(old)
    root = pull_in(new, old, _root_distance(new, old), bound)
    return product(root, root)


def kl_distance(new: Tensor, old: Tensor) -> Tensor:
    """The covariance's part of KL(new ‖ old)."""
    ratios = relative_eigenvalues(new, old)
    return 0.5 * (ratios - 1 - ratios.log()).sum(-1)


def kl_projection(new: Tensor, old: Tensor, bound: float) -> Tensor:
    """Interpolates the precisions. One Newton step at the root gives the share its gradient."""
    growth = relative_eigenvalues(old, new) - 1  # of the precision, along each common axis
    share = growth.new_tensor(_kl_shares(growth.detach().cpu().double().numpy(), bound))
    outside = share < 1
    if not outside.any():
        return new
    precision = 1 + share[:, None] * growth
    distance = 0.5 * (1 / precision - 1 + precision.log()).sum(-1)
    derivative = (0.5 * share * (growth / precision).square().sum(-1)).detach()
    share = share - outside * (distance - distance.detach()) / derivative.clamp(min=1e-12)
    return inverse(torch.lerp(inverse(old), inverse(new), per_row(share, new)))


def entropy(covariance: Tensor) -> Tensor:
    size = covariance.shape[-1]
    return 0.5 * (log_determinant(covariance) + size * math.log(2 * math.pi * math.e))


def entropy_projection(covariance: Tensor, bound: float, equal: bool) -> Tensor:
    """Scales the covariance until its entropy is the bound; unless `equal`, only ever up."""
    lack = bound - entropy(covariance)
    factor = (2 * (lack if equal else lack.clamp(min=0)) / covariance.shape[-1]).exp()
    return covariance * per_row(factor, covariance)


def entropy_bound(first: float, target: float, passed: float, schedule: str) -> float:
    """The bound on entropy, when the share `passed` of the run is over."""
    left = 1 - passed if schedule == "linear" else 0.5 ** (10 * passed)
    return target + (first - target) * left


class Region(NamedTuple):
    distance: Callable[[Tensor, Tensor], Tensor]
    project: Callable[[Tensor, Tensor, float], Tensor]
    mean_weight: float  # of the mean's squared distance


REGIONS = {
    "frobenius": Region(frobenius_distance, frobenius_projection, 1.0),
    "wasserstein": Region(wasserstein_distance, wasserstein_projection, 1.0),
    "kl": Region(kl_distance, kl_projection, 0.5),
}


def _root_distance(new: Tensor, old: Tensor) -> Tensor:
    return squared_norm(product(inverse(old), new - old))


@compiled
def _kl_shares(growth: Array, bound: float) -> Array:
    """By bisection: for each row, the largest share up to 1 that stays within the bound."""
    shares = np.empty(len(growth))
    for row in range(len(growth)):
        low, high, share = 0.0, 1.0, 1.0
        for _ in range(50):
            distance = 0.0
            for axis in growth[row]:
                distance += 0.5 * (np.log1p(share * axis) - share * axis / (1 + share * axis))
            low, high = (share, high) if distance <= bound else (low, share)
            if low == 1:
                break
            share = (low + high) / 2
        shares[row] = low
    return shares

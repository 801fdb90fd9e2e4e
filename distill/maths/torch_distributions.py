"""Between a family's parameters and `torch.distributions`, for users' losses and teachers."""

from typing import Any

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, Independent

from distill.maths.distributions import Categorical, Family

_IMPOSSIBLE = -1e4  # a logit that pads a smaller group. An infinite one would give NaN gradients.


def as_distribution(family: Family, parameters: Tensor) -> Distribution:
    """Its batch is the rows, and its event is a whole action. A Gaussian's is diagonal."""
    if not isinstance(family, Categorical):
        mean, log_sigma = parameters.chunk(2, -1)
        return Independent(distributions.Normal(mean, log_sigma.exp(), validate_args=False), 1)
    if family.size == 1:
        return distributions.Categorical(logits=parameters, validate_args=False)
    widest = max(family.groups)
    padded = [
        torch.nn.functional.pad(group, (0, widest - group.shape[-1]), value=_IMPOSSIBLE)
        for group in parameters.split(list(family.groups), -1)
    ]
    each = distributions.Categorical(logits=torch.stack(padded, -2), validate_args=False)
    return Independent(each, 1)


def is_distribution(value: Any) -> bool:
    """One, or a list with one for each part of a MultiDiscrete action."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, Distribution)


def parameters_of(given: Any, family: Family, rows: int) -> Tensor:
    """Raises ValueError unless it is a distribution of this family, for this many rows."""
    while isinstance(given, Independent):
        given = given.base_dist
    parts: list[Tensor] = []
    if not isinstance(family, Categorical):
        if isinstance(given, distributions.Normal | distributions.MultivariateNormal):
            parts = [given.mean, given.stddev.log()]
    elif isinstance(given, distributions.Bernoulli) and set(family.groups) == {2}:
        parts = [torch.nn.functional.logsigmoid(torch.stack([-given.logits, given.logits], -1))]
    else:
        groups = given if isinstance(given, list | tuple) else [given]
        if all(
            isinstance(each, distributions.Categorical | distributions.OneHotCategorical)
            for each in groups
        ):
            parts = [each.logits for each in groups]
            sizes = [
                n
                for each in parts
                for n in [each.shape[-1]] * (each.numel() // (rows * each.shape[-1]))
            ]
            parts = parts if sizes == list(family.groups) else []
    if sum(each.numel() for each in parts) != rows * family.width:
        raise ValueError("it is of another kind or size")
    return torch.cat([each.reshape(rows, -1) for each in parts], 1)

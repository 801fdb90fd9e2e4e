"""Action distributions as functions of a parameter array, one row a state.

Acting uses NumPy, which costs less a call; losses use torch, for its gradients. A `choice` is a
draw before the policy maps it into the environment's action space.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Floats


@dataclass(frozen=True)
class Gaussian:
    """Diagonal. Parameters are [batch, 2·size]: the means, then ln σ."""

    size: int

    @property
    def width(self) -> int:
        return 2 * self.size

    def mode(self, parameters: Floats) -> Floats:
        return parameters[:, : self.size]

    def sample(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((len(parameters), self.size), dtype=np.float32)
        noise *= np.exp(parameters[:, self.size :])
        return self.mode(parameters) + noise

    def mean_sigma(self, parameters: Floats) -> float:
        return float(np.exp(parameters[:, self.size :]).mean())

    def log_prob(self, parameters: Tensor, choice: Tensor) -> Tensor:
        mean, log_sigma = parameters.chunk(2, -1)
        z = (choice - mean) * torch.exp(-log_sigma)
        return (-0.5 * z**2 - log_sigma - 0.5 * np.log(2 * np.pi)).sum(-1)

    def entropy(self, parameters: Tensor) -> Tensor:
        return (parameters[:, self.size :] + 0.5 * np.log(2 * np.pi * np.e)).sum(-1)

    def kl(self, p: Tensor, q: Tensor) -> Tensor:
        """KL(p ‖ q), [batch]."""
        (mean_p, log_sigma_p), (mean_q, log_sigma_q) = p.chunk(2, -1), q.chunk(2, -1)
        log_ratio = log_sigma_p - log_sigma_q
        z = (mean_p - mean_q) * torch.exp(-log_sigma_q)
        return (0.5 * (torch.expm1(2 * log_ratio) + z**2) - log_ratio).sum(-1)


@dataclass(frozen=True)
class Categorical:
    """Independent choices, one a group. Parameters are the groups' log-probabilities in turn."""

    groups: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.groups)

    @property
    def width(self) -> int:
        return sum(self.groups)

    @cached_property
    def starts(self) -> list[int]:
        return np.cumsum((0, *self.groups[:-1])).tolist()

    def mode(self, parameters: Floats) -> Floats:
        choice = np.empty((len(parameters), self.size), np.float32)
        for i, (start, count) in enumerate(zip(self.starts, self.groups, strict=True)):
            choice[:, i] = parameters[:, start : start + count].argmax(1)
        return choice

    def sample(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        return self.mode(parameters + rng.gumbel(size=parameters.shape).astype(np.float32))

    def mean_sigma(self, parameters: Floats) -> float:
        return float("nan")

    def log_prob(self, parameters: Tensor, choice: Tensor) -> Tensor:
        columns = choice.long() + torch.tensor(self.starts, device=choice.device)
        return parameters.gather(-1, columns).sum(-1)

    def entropy(self, parameters: Tensor) -> Tensor:
        return -(parameters.exp() * parameters).sum(-1)

    def kl(self, p: Tensor, q: Tensor) -> Tensor:
        """KL(p ‖ q), [batch]."""
        return (p.exp() * (p - q)).sum(-1)


Family = Gaussian | Categorical

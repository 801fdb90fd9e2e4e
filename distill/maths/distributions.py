"""Action distributions as functions of a parameter array, one row a state.

Acting uses NumPy, which costs less a call; losses use torch, for its gradients. An `action` here
is unclipped: the policy then scales and clips it into the environment's action space.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Floats


@dataclass(frozen=True)
class Gaussian:
    """A diagonal Gaussian. Parameters are [batch, 2·size]: the means, then ln σ."""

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

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        mean, log_sigma = parameters.chunk(2, -1)
        z = (action - mean) * torch.exp(-log_sigma)
        return (-0.5 * z**2 - log_sigma - 0.5 * np.log(2 * np.pi)).sum(-1)

    def entropy(self, parameters: Tensor) -> Tensor:
        return (parameters[:, self.size :] + 0.5 * np.log(2 * np.pi * np.e)).sum(-1)

    def kl(self, p: Tensor, q: Tensor) -> Tensor:
        """KL(p ‖ q), [batch]."""
        (mean_p, log_sigma_p), (mean_q, log_sigma_q) = p.chunk(2, -1), q.chunk(2, -1)
        log_ratio = log_sigma_p - log_sigma_q
        z = (mean_p - mean_q) * torch.exp(-log_sigma_q)
        return (0.5 * (torch.expm1(2 * log_ratio) + z**2) - log_ratio).sum(-1)

    def moments(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The means and the variances."""
        return parameters[:, : self.size], (2 * parameters[:, self.size :]).exp()

    def covariance_parameters(self, covariance: Tensor) -> Tensor:
        """The parameters after the means, such as ln σ, that give this covariance."""
        return 0.5 * covariance.log()


@dataclass(frozen=True)
class FullGaussian(Gaussian):
    """Σ = LLᵀ. Parameters are the means, ln of L's diagonal, then L's lower entries by row."""

    @property
    def width(self) -> int:
        return self.size * (self.size + 3) // 2

    def marginals(self, parameters: Floats) -> Floats:
        """Each dimension's marginal mean and ln σ: a diagonal Gaussian's parameters."""
        variances = self._factor(torch.from_numpy(parameters)).square().sum(-1)
        return np.hstack([self.mode(parameters), 0.5 * variances.log().numpy()])

    def sample(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((len(parameters), self.size, 1), dtype=np.float32)
        factor = self._factor(torch.from_numpy(parameters)).numpy()
        return self.mode(parameters) + (factor @ noise)[..., 0]

    def mean_sigma(self, parameters: Floats) -> float:
        return super().mean_sigma(self.marginals(parameters))

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        z = self._whiten(parameters, (action - parameters[:, : self.size])[..., None])
        return 0.5 * (self.size - z.square().sum((1, 2))) - self.entropy(parameters)

    def entropy(self, parameters: Tensor) -> Tensor:
        return super().entropy(parameters[:, : 2 * self.size])

    def kl(self, p: Tensor, q: Tensor) -> Tensor:
        shift = (p - q)[:, : self.size, None]
        spread = self._whiten(q, torch.cat([self._factor(p), shift], -1)).square().sum((1, 2))
        return 0.5 * (spread - self.size) + self.entropy(q) - self.entropy(p)

    def moments(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The means and the covariance matrices."""
        factor = self._factor(parameters)
        return parameters[:, : self.size], factor @ factor.mT

    def covariance_parameters(self, covariance: Tensor) -> Tensor:
        factor = torch.linalg.cholesky_ex(covariance)[0]
        rows, columns = np.tril_indices(self.size, -1)
        return torch.cat([factor.diagonal(0, 1, 2).log(), factor[:, rows, columns]], -1)

    def _factor(self, parameters: Tensor) -> Tensor:
        factor = torch.diag_embed(parameters[:, self.size : 2 * self.size].exp())
        factor[:, *np.tril_indices(self.size, -1)] = parameters[:, 2 * self.size :]
        return factor

    def _whiten(self, parameters: Tensor, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._factor(parameters), columns, upper=False)


@dataclass(frozen=True)
class Categorical:
    """Independent categoricals, one a group. Parameters are each one's log-probabilities."""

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
        action = np.empty((len(parameters), self.size), np.float32)
        for i, (start, count) in enumerate(zip(self.starts, self.groups, strict=True)):
            action[:, i] = parameters[:, start : start + count].argmax(1)
        return action

    def sample(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        return self.mode(parameters + rng.gumbel(size=parameters.shape).astype(np.float32))

    def mean_sigma(self, parameters: Floats) -> float:
        return float("nan")

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        columns = action.long() + torch.tensor(self.starts, device=action.device)
        return parameters.gather(-1, columns).sum(-1)

    def entropy(self, parameters: Tensor) -> Tensor:
        return -(parameters.exp() * parameters).sum(-1)

    def kl(self, p: Tensor, q: Tensor) -> Tensor:
        """KL(p ‖ q), [batch]."""
        return (p.exp() * (p - q)).sum(-1)


Family = Gaussian | Categorical

"""From a network's last layer to a distribution's parameters, or a value."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from msgspec import Struct
from torch import Tensor, nn
from torch.nn import functional

from distill.policies.activations import ACTIVATIONS

MIN_LOG_SIGMA = -20.0


class Head(nn.Module):
    """Turns the last layer's `width` outputs into a distribution's parameters, or a value."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.action_outputs = width  # how many of them the deterministic action needs

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        return outputs


class SharedSigma(Head):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.log_sigma = nn.Parameter(torch.zeros(size))

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        return torch.cat([outputs, self.log_sigma.expand_as(outputs)], -1)


class StateSigma(Head):
    def __init__(self, size: int, max_log_sigma: float) -> None:
        super().__init__(2 * size)
        self.action_outputs = size
        self.max_log_sigma = max_log_sigma

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        mean, log_sigma = outputs.chunk(2, -1)
        return torch.cat([mean, log_sigma.clamp(MIN_LOG_SIGMA, self.max_log_sigma)], -1)


class SigmaFunction(Struct, frozen=True, forbid_unknown_fields=True):
    """σ = clip(function(output) + offset, low, high), as another library computes it.

    With exp_tanh, ln σ goes from ln low to ln high as tanh(output) goes from −1 to 1.
    """

    function: Literal["exp", "exp_tanh", "softplus", "identity"]
    offset: float = 0.0
    low: float = 1e-6
    high: float = 1e4

    def __post_init__(self) -> None:
        if not (0 < self.low <= self.high < math.inf and math.isfinite(self.offset)):
            raise ValueError(f"its σ is held between {self.low} and {self.high}")


class MappedSigma(Head):
    """σ from the state, through a `SigmaFunction`."""

    def __init__(self, size: int, sigma: SigmaFunction) -> None:
        super().__init__(2 * size)
        self.action_outputs, self.sigma = size, sigma

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        (mean, raw), sigma = outputs.chunk(2, -1), self.sigma
        if sigma.function == "exp_tanh":
            mapped = sigma.low * (sigma.high / sigma.low) ** ((1 + raw.tanh()) / 2)
        else:
            mapped = raw.exp() if sigma.function == "exp" else ACTIVATIONS[sigma.function](raw)
        clipped = (mapped + sigma.offset).clamp(sigma.low, sigma.high)
        return torch.cat([mean, clipped.log()], -1)


class Beta(Head):
    """A Beta distribution on ±1, as the Gaussian of the same mean and σ.

    Its α and β are 1 + softplus of the first and second half of the outputs.
    """

    def __init__(self, size: int) -> None:
        super().__init__(2 * size)

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        alpha, beta = (1 + functional.softplus(outputs)).chunk(2, -1)
        total = alpha + beta
        log_sigma = (2 / total).log() + (alpha.log() + beta.log() - total.log1p()) / 2
        return torch.cat([(alpha - beta) / total, log_sigma], -1)


class SharedCovariance(SharedSigma):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.lower = nn.Parameter(torch.zeros(size * (size - 1) // 2))

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        lower = self.lower.expand(*outputs.shape[:-1], -1)
        return torch.cat([super().forward(outputs, hidden), lower], -1)


class StateCovariance(StateSigma):
    def __init__(self, size: int, max_log_sigma: float) -> None:
        super().__init__(size, max_log_sigma)
        self.width += size * (size - 1) // 2

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        edge = 2 * self.action_outputs
        return torch.cat([super().forward(outputs[..., :edge], hidden), outputs[..., edge:]], -1)


class FeatureSigma(Head):
    """State-dependent exploration (gSDE, Raffin et al. 2021): σ from the last hidden layer."""

    def __init__(self, size: int, features: int, max_mean: float | None) -> None:
        super().__init__(size)
        self.log_sigma = nn.Parameter(torch.zeros(features, size))
        self.max_mean = max_mean

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        mean = outputs if self.max_mean is None else outputs.clamp(-self.max_mean, self.max_mean)
        variance = hidden.square() @ (2 * self.log_sigma).exp() + 1e-6
        return torch.cat([mean, 0.5 * variance.log()], -1)


class Softmax(Head):
    def __init__(self, groups: Sequence[int]) -> None:
        super().__init__(sum(groups))
        self.groups = list(groups)

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        return torch.cat([group.log_softmax(-1) for group in outputs.split(self.groups, -1)], -1)


class Bits(Head):
    """For MultiBinary actions: from one logit a bit to that bit's two log-probabilities."""

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        return functional.logsigmoid(torch.stack([-outputs, outputs], -1)).flatten(-2)

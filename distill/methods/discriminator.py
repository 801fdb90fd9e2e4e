"""A network that tells real examples from generated ones, and the bonus that it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.special import log_expit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from distill.arrays import Floats
from distill.policies.networks import Network, Trainable
from distill.settings.schema import OptimSettings
from distill.training.engine import Engine
from distill.training.learner import Learner
from distill.training.lesson import Lesson, Loss

Form = Literal["standard", "non_saturating", "wasserstein"]
MAX_BONUS, PENALTY_WEIGHT = 10.0, 10.0


class CrossEntropy(Loss):
    """Outputs are logits; targets, the probability of being real."""

    terms = ("loss",)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        loss = binary_cross_entropy_with_logits(outputs[:, 0], targets[:, 0], reduction="none")
        return loss.mean(), [loss]


class Wasserstein(Loss):
    """On the outputs of `Penalised` (Gulrajani et al. 2017)."""

    terms = ("loss",)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        real, generated, slope = outputs.unbind(1)
        loss = generated - real + PENALTY_WEIGHT * (slope - 1).square()
        return loss.mean(), [loss]


# From real rows, generated rows and shares: blends that can be differentiated, and their scores.
Blend = Callable[[Network, Tensor, Tensor, Tensor], tuple[list[Tensor], Tensor]]


class Penalised(Trainable):
    """Rows: a real example, a generated one and a share. Outputs: both scores, and a slope."""

    def __init__(self, network: Network, blend: Blend) -> None:
        super().__init__()
        self.network, self.blend = network, blend

    def forward(self, rows: Tensor) -> Tensor:
        real, generated = rows[:, :-1].chunk(2, 1)
        blends, scores = self.blend(self.network, real, generated, rows[:, -1])
        slopes = torch.autograd.grad(scores.sum(), blends, create_graph=True)
        slope = (torch.cat([each.flatten(1) for each in slopes], 1).square().sum(1) + 1e-12).sqrt()
        return torch.column_stack([self.network(real), self.network(generated), slope])

    def flat_weights(self) -> Tensor:
        return self.network.flat_weights()


@dataclass
class Discriminator:
    name: str
    network: Network
    engine: Engine
    lr: float
    form: Form = "standard"
    real_label: float = 1.0
    blend: Blend | None = None  # for the Wasserstein form's gradient penalty

    def __post_init__(self) -> None:
        trained: Trainable = self.network.to(self.engine.device)
        if self.form == "wasserstein":
            assert self.blend is not None
            trained = Penalised(self.network, self.blend)
        self.learner = Learner(self.name, trained, OptimSettings(max_grad_norm=10.0))

    def scores(self, rows: Floats) -> Floats:
        """Above 0, it takes a row to be real."""
        return self.engine.infer(self.network, rows)[:, 0] if len(rows) else np.zeros(0, np.float32)

    def bonus(self, scores: Floats) -> Floats:
        if self.form == "standard":
            return np.minimum(-log_expit(-scores), MAX_BONUS)  # −ln(1 − D)
        if self.form == "non_saturating":
            return self.real_label * log_expit(scores) + (1 - self.real_label) * log_expit(-scores)
        return scores

    def accuracy(self, real: Floats, generated: Floats) -> float:
        """From scores. A Wasserstein critic's have no zero, so they are split at their middle."""
        if not (len(real) and len(generated)):
            return float("nan")
        edge = (real.mean() + generated.mean()) / 2 if self.form == "wasserstein" else 0
        return float((real > edge).mean() + (generated <= edge).mean()) / 2

    def train(
        self,
        real: Floats,
        generated: Floats,
        pairs: int,
        rng: np.random.Generator,
        mixup: bool = False,
    ) -> dict[str, float]:
        """A step on each `pairs` of the rows, of which there are as many real as generated."""
        shares = rng.random((len(real), 1), np.float32)
        loss = Wasserstein() if self.form == "wasserstein" else CrossEntropy()
        targets = shares
        minibatch = pairs
        if self.form == "wasserstein":
            inputs = np.hstack([real, generated, shares])
        elif mixup:
            inputs = shares * real + (1 - shares) * generated
        else:
            inputs = np.stack([real, generated], 1).reshape(-1, real.shape[1])
            targets = np.tile(np.array([[self.real_label], [0]], np.float32), (len(real), 1))
            minibatch = 2 * pairs
        lesson = Lesson(self.learner, loss, inputs, targets, np.arange(len(inputs)), minibatch)
        metrics = self.engine.teach([lesson], self.lr)
        return {f"loss_{self.name}": metrics["loss"]}

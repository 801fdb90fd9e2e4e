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
from distill.training.optimiser import Optimiser
from distill.training.update import Batch, LossValue, Update

Form = Literal["standard", "non_saturating", "wasserstein"]
MAX_BONUS, PENALTY_WEIGHT = 10.0, 10.0


def cross_entropy(logits: Tensor, batch: Batch) -> LossValue:
    loss = binary_cross_entropy_with_logits(logits[:, 0], batch["is_real"], reduction="none")
    return loss.mean(), {"loss": loss}


def wasserstein(outputs: Tensor, batch: Batch) -> LossValue:
    """With a gradient penalty (Gulrajani et al. 2017), on the outputs of `Penalised`."""
    real, generated, gradient_norm = outputs.unbind(1)
    loss = generated - real + PENALTY_WEIGHT * (gradient_norm - 1).square()
    return loss.mean(), {"loss": loss}


# (network, real rows, generated rows, mixing weights) → the interpolated inputs, and their scores
Blend = Callable[[Network, Tensor, Tensor, Tensor], tuple[list[Tensor], Tensor]]


class Penalised(Trainable):
    """Maps a real example, a generated one and a share to both scores and a gradient norm."""

    def __init__(self, network: Network, blend: Blend) -> None:
        super().__init__()
        self.network, self.blend = network, blend

    def forward(self, rows: Tensor) -> Tensor:
        real, generated = rows[:, :-1].chunk(2, 1)
        blends, scores = self.blend(self.network, real, generated, rows[:, -1])
        gradients = torch.autograd.grad(scores.sum(), blends, create_graph=True)
        norm = (
            torch.cat([each.flatten(1) for each in gradients], 1).square().sum(1) + 1e-12
        ).sqrt()
        return torch.column_stack([self.network(real), self.network(generated), norm])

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
        self.optimiser = Optimiser(self.name, trained, OptimSettings(max_grad_norm=10.0))

    def scores(self, rows: Floats) -> Floats:
        """A score above 0 means that it takes the row to be real."""
        return self.engine.infer(self.network, rows)[:, 0] if len(rows) else np.zeros(0, np.float32)

    def bonus(self, scores: Floats) -> Floats:
        if self.form == "standard":
            return np.minimum(-log_expit(-scores), MAX_BONUS)  # −ln(1 − D)
        if self.form == "non_saturating":
            return self.real_label * log_expit(scores) + (1 - self.real_label) * log_expit(-scores)
        return scores

    def accuracy(self, real: Floats, generated: Floats) -> float:
        """Its accuracy, from scores. Wasserstein scores have no zero, so are split at the mean."""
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
        """One epoch, with this many `pairs` of a real and a generated row in each minibatch."""
        shares = rng.random((len(real), 1), np.float32)
        loss = wasserstein if self.form == "wasserstein" else cross_entropy
        is_real, minibatch = shares[:, 0], pairs
        if self.form == "wasserstein":
            inputs = np.hstack([real, generated, shares])
        elif mixup:
            inputs = shares * real + (1 - shares) * generated
        else:
            inputs, minibatch = np.stack([real, generated], 1).reshape(-1, real.shape[1]), 2 * pairs
            is_real = np.tile(np.array([self.real_label, 0], np.float32), len(real))
        order = np.arange(len(inputs))
        update = Update(self.optimiser, loss, inputs, {"is_real": is_real}, order, minibatch)
        return {f"loss_{self.name}": self.engine.optimise([update], self.lr).get("loss", np.nan)}

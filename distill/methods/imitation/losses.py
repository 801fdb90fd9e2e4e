"""Losses between a student's distribution and its teacher's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from distill.arrays import Floats
from distill.errors import InputError
from distill.kernels import losses
from distill.maths.distributions import Family, Gaussian
from distill.maths.torch_distributions import as_distribution
from distill.settings.schema import DistillationSettings
from distill.training.update import Batch, Kernel, Loss, LossValue
from distill.user_code import load_callable, short_name

_TRIED_ROWS = 7


def forgive_overshoot(student: Tensor, teacher: Tensor, limits: Tensor) -> Tensor:
    """The teacher's parameters, but with the student's mean where both are clipped alike."""
    (ours, _), (theirs, log_sigma) = student.chunk(2, -1), teacher.chunk(2, -1)
    low, high = limits
    agrees = ((theirs <= low) & (ours < low)) | ((theirs >= high) & (ours > high))
    return torch.cat([torch.where(agrees, ours.detach(), theirs), log_sigma], -1)


@dataclass(frozen=True)
class KlLoss(Loss):
    """The KL between the student's distribution and the teacher's, which is batch["label"]."""

    family: Family
    direction: str  # "ts" is KL(teacher ‖ student)
    limits: Floats | None
    summed: bool = False

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        label = batch["label"]
        if self.limits is not None:
            label = forgive_overshoot(outputs, label, outputs.new_tensor(self.limits))
        kl = self.family.kl(*((label, outputs) if self.direction == "ts" else (outputs, label)))
        return kl.sum() if self.summed else kl.mean(), {"loss": kl}

    def mean(self, student: Floats, teacher: Floats) -> float:
        return float(self(torch.from_numpy(student), {"label": torch.from_numpy(teacher)})[0])

    def kernel(self) -> Kernel:
        limits = () if self.limits is None else self.limits.ravel()
        function = (
            losses.gaussian_kl if isinstance(self.family, Gaussian) else losses.categorical_kl
        )
        return Kernel(function, ("label",), [self.direction == "ts", *limits], ("loss",))


@dataclass(frozen=True)
class HuberLoss(Loss):
    """On the errors of the mean and of ln σ. With an infinite δ it is half the squared error."""

    delta: float
    limits: Floats
    summed: bool = False

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        limits = outputs.new_tensor(self.limits)
        error = outputs - forgive_overshoot(outputs, batch["label"], limits)
        gradient = error.detach().clamp(-self.delta, self.delta)
        loss = (gradient * (error - gradient / 2)).sum(-1)
        return loss.sum() if self.summed else loss.mean(), {"loss": loss}

    def kernel(self) -> Kernel:
        return Kernel(losses.huber, ("label",), [*self.limits.ravel(), self.delta], ("loss",))


@dataclass(frozen=True)
class OwnLoss(Loss):
    """A user's function of the student's and the teacher's `torch.distributions`."""

    function: Callable[[Distribution, Distribution], Any]
    name: str
    family: Family
    limits: Floats | None
    summed: bool = False
    is_users = True

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        label = batch["label"]
        if self.limits is not None:
            label = forgive_overshoot(outputs, label, outputs.new_tensor(self.limits))
        loss = self.function(*(as_distribution(self.family, each) for each in (outputs, label)))
        if not isinstance(loss, Tensor) or loss.shape != (len(outputs),):
            given = list(loss.shape) if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise InputError(
                f"{self.name} must give a tensor with a loss for each sample, of the shape "
                f"[{len(outputs)}], and gave {given}."
            )
        if outputs.requires_grad and not loss.requires_grad:
            raise InputError(
                f"{self.name} gives a loss with no gradient. Use rsample() in place of sample(), "
                "and do not detach the student."
            )
        return loss.sum() if self.summed else loss.mean(), {"loss": loss}

    def try_out(self) -> None:
        """So that a wrong function is refused before a run's folder is made."""
        uniform = torch.full((_TRIED_ROWS, self.family.width), -1.0)
        with torch.random.fork_rng(devices=[]):
            self(uniform.clone().requires_grad_(), {"label": uniform})


@dataclass(frozen=True)
class SmoothLoss(Loss):
    """An imitation loss + weight · ½(|the student's change| − |the teacher's|)², where positive.

    The changes are of each mean action, from one step to the next. Except beside Huber's loss,
    they are in units of the teacher's σ. The rows are pairs of consecutive steps, unless
    batch["follows"] flags them.
    """

    imitation: KlLoss | HuberLoss | OwnLoss
    weight: float

    @property
    def summed(self) -> bool:  # type: ignore[override]
        return self.imitation.summed

    @property
    def is_users(self) -> bool:  # type: ignore[override]
        return self.imitation.is_users

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        loss, metrics = self.imitation(outputs, batch)
        ours = outputs.chunk(2, -1)[0].clamp(*outputs.new_tensor(self.imitation.limits))
        theirs, log_sigma = batch["label"].chunk(2, -1)
        excess = (ours.diff(dim=0).abs() - theirs.diff(dim=0).abs()).relu()
        if not isinstance(self.imitation, HuberLoss):
            excess = excess / log_sigma[1:].exp()
        # A pair has one change for its two rows, so that counts twice.
        in_pairs = 2 * (torch.arange(len(outputs), device=outputs.device) % 2)
        penalty = torch.nn.functional.pad(excess.square().sum(-1) / 2, (1, 0))
        penalty = penalty * batch.get("follows", in_pairs)
        total = penalty.sum() if self.summed else penalty.mean()
        return loss + self.weight * total, metrics | {"loss_smoothness": penalty}

    def kernel(self) -> Kernel | None:
        inner, is_kl = self.imitation.kernel(), isinstance(self.imitation, KlLoss)
        if inner is None:
            return None
        function = losses.smooth_divergence if is_kl else losses.smooth_huber
        hyper, metrics = [self.weight, *inner.hyperparameters], (*inner.metrics, "loss_smoothness")
        return Kernel(function, inner.fields, hyper, metrics, if_given=("follows",))


def imitation_loss(family: Family, limits: Floats | None, settings: DistillationSettings) -> Loss:
    loss = _loss_on_labels(family, limits, settings)
    if settings.smoothness and limits is None:
        raise InputError(
            "student.smoothness is a penalty on the change of continuous actions, and these are "
            "discrete. Leave it out."
        )
    return SmoothLoss(loss, settings.smoothness) if settings.smoothness else loss


def _loss_on_labels(
    family: Family, limits: Floats | None, settings: DistillationSettings
) -> KlLoss | HuberLoss | OwnLoss:
    summed = settings.reduction == "sum"
    if settings.loss == "kl":
        return KlLoss(family, settings.kl, limits, summed)
    if settings.has_own_loss:
        own = OwnLoss(
            load_callable(settings.loss),
            f"the loss {short_name(settings.loss)}",
            family,
            limits,
            summed,
        )
        own.try_out()
        return own
    if limits is None:
        raise InputError(
            f"student.loss={settings.loss} is an error in continuous actions, and these are "
            "discrete. Use student.loss=kl."
        )
    return HuberLoss(settings.huber_delta if settings.loss == "huber" else np.inf, limits, summed)


def agreement(
    family: Family, limits: Floats | None, student: Floats, teacher: Floats
) -> dict[str, float]:
    """The metrics that every student has, whichever loss it trains on."""
    return {
        **{f"kl_{way}": KlLoss(family, way, limits).mean(student, teacher) for way in ("ts", "st")},
        "sigma_teacher": family.mean_sigma(teacher),
        "sigma_student": family.mean_sigma(student),
    }

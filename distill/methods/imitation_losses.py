"""Losses between a student's distribution and its teacher's."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Floats
from distill.errors import InputError
from distill.fused import losses
from distill.fused.compiler import address
from distill.fused.update import KernelLoss
from distill.maths.distributions import Family
from distill.settings.schema import DistillationSettings
from distill.training.lesson import Loss


def forgive_overshoot(student: Tensor, teacher: Tensor, limits: Tensor) -> Tensor:
    """The teacher, agreeing with any mean that lies past a limit which its own has reached."""
    (ours, _), (theirs, log_sigma) = student.chunk(2, -1), teacher.chunk(2, -1)
    low, high = limits
    agrees = ((theirs <= low) & (ours < low)) | ((theirs >= high) & (ours > high))
    return torch.cat([torch.where(agrees, ours.detach(), theirs), log_sigma], -1)


@dataclass(frozen=True)
class KlLoss(Loss):
    """Targets are the teacher's distribution."""

    family: Family
    direction: str
    limits: Floats | None
    summed: bool = False
    terms = ("loss",)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        if self.limits is not None:
            targets = forgive_overshoot(outputs, targets, outputs.new_tensor(self.limits))
        p, q = (targets, outputs) if self.direction == "ts" else (outputs, targets)
        kl = self.family.kl(p, q)
        return kl.sum() if self.summed else kl.mean(), [kl]

    def kernel(self) -> KernelLoss:
        limits = np.zeros(0) if self.limits is None else self.limits.ravel()
        knobs = np.array([self.direction == "ts", *limits], np.float32)
        return KernelLoss(address(losses.divergence), knobs, 1.0, self.summed)


@dataclass(frozen=True)
class HuberLoss(Loss):
    """On the mean and ln σ alike. With an infinite δ it is half the squared error."""

    delta: float
    limits: Floats
    summed: bool = False
    terms = ("loss",)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        error = outputs - forgive_overshoot(outputs, targets, outputs.new_tensor(self.limits))
        slope = error.detach().clamp(-self.delta, self.delta)
        loss = (slope * (error - slope / 2)).sum(-1)
        return loss.sum() if self.summed else loss.mean(), [loss]

    def kernel(self) -> KernelLoss:
        knobs = np.append(self.limits, self.delta).astype(np.float32)
        return KernelLoss(address(losses.huber), knobs, 1.0, self.summed)


def imitation_loss(family: Family, limits: Floats | None, settings: DistillationSettings) -> Loss:
    summed = settings.reduction == "sum"
    if settings.loss == "kl":
        return KlLoss(family, settings.kl, limits, summed)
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
    pair = torch.from_numpy(student), torch.from_numpy(teacher)
    return {
        **{f"kl_{way}": float(KlLoss(family, way, limits)(*pair)[0]) for way in ("ts", "st")},
        "sigma_teacher": family.mean_sigma(teacher),
        "sigma_student": family.mean_sigma(student),
    }

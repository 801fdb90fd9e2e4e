"""Trust-region projection layers (Otto et al. 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Floats, Tree
from distill.errors import InputError
from distill.fused import losses
from distill.fused.compiler import address
from distill.fused.projection import REGION_CODES
from distill.fused.update import KernelLoss
from distill.maths.covariances import mahalanobis, squared_norm
from distill.maths.distributions import Gaussian
from distill.maths.projections import REGIONS, entropy_bound, entropy_projection, pull_in
from distill.methods.ppo import Ppo
from distill.policies.heads import SharedSigma
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import ProjectionSettings, TeacherSettings
from distill.training.engine import Engine
from distill.training.lesson import Lesson, Loss


@dataclass(frozen=True)
class TrustRegion:
    """On rows of a Gaussian's parameters."""

    family: Gaussian
    settings: ProjectionSettings
    is_shared: bool  # one covariance for all rows, which so needs projecting only once
    least_entropy: float | None = None

    def project(self, new: Tensor, old: Tensor) -> Tensor:
        own, region = self.settings, REGIONS[self.settings.projection]
        (mean, covariance), (old_mean, old_covariance) = self._moments(new), self._moments(old)
        distance = self._mean_distance(mean - old_mean, old_covariance)
        mean = pull_in(mean, old_mean, distance, own.mean_bound)
        if own.entropy_first:
            covariance = self.keep_entropy(covariance)
        covariance = region.project(covariance, old_covariance, own.covariance_bound)
        if not own.entropy_first:
            covariance = self.keep_entropy(covariance)
        spread = self.family.spread_of(covariance).expand(len(mean), -1)
        return torch.cat([mean, spread], -1).to(new.dtype)

    def distances(self, new: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
        """Of the means and of the covariances, [batch]."""
        (mean, covariance), (old_mean, old_covariance) = self._moments(new), self._moments(old)
        of_means = self._mean_distance(mean - old_mean, old_covariance)
        of_covariances = REGIONS[self.settings.projection].distance(covariance, old_covariance)
        return of_means.to(new.dtype), of_covariances.expand(len(new)).to(new.dtype)

    def keep_entropy(self, covariance: Tensor) -> Tensor:
        if self.least_entropy is None:
            return covariance
        return entropy_projection(covariance, self.least_entropy, self.settings.entropy_equal)

    def _moments(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        parameters = parameters.double() if self.settings.float64 else parameters
        covariance = self.family.moments(parameters[:1] if self.is_shared else parameters)[1]
        return parameters[:, : self.family.size], covariance

    def _mean_distance(self, shift: Tensor, old_covariance: Tensor) -> Tensor:
        is_scaled = self.settings.mean_metric == "mahalanobis"
        squares = mahalanobis(shift, old_covariance) if is_scaled else squared_norm(shift)
        return REGIONS[self.settings.projection].mean_weight * squares


@dataclass(frozen=True)
class ProjectedSurrogate(Loss):
    """Targets are the old distribution, the choice, its old log-probability and its advantage."""

    region: TrustRegion
    entropy_weight: float
    terms = ("loss_policy", "entropy", "loss_regression")

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        family = self.region.family
        old, choice = targets[:, : family.width], targets[:, family.width : -2]
        projected = self.region.project(outputs, old)
        ratio = (family.log_prob(projected, choice) - targets[:, -2]).exp()
        surrogate, entropy = -ratio * targets[:, -1], family.entropy(projected)
        regression = torch.add(*self.region.distances(outputs, projected.detach()))
        loss = surrogate + self.region.settings.regression_weight * regression
        if self.entropy_weight:
            loss = loss - self.entropy_weight * entropy
        return loss.mean(), [surrogate, entropy, regression]

    def kernel(self) -> KernelLoss | None:
        own = self.region.settings
        if not (self.region.is_shared and _suits_kernel(own)):
            return None
        mean = own.mean_bound, REGIONS[own.projection].mean_weight, own.mean_metric == "mahalanobis"
        knobs = [np.inf, self.entropy_weight, REGION_CODES[own.projection], *mean]
        knobs += [own.covariance_bound, own.regression_weight]
        return KernelLoss(
            address(losses.projected_surrogate), np.array(knobs, np.float32), 1.0, False
        )


def _suits_kernel(settings: ProjectionSettings) -> bool:
    return settings.entropy_schedule == "none" and not settings.float64


@dataclass(frozen=True)
class Regression(Loss):
    """Targets are the projection."""

    region: TrustRegion
    terms = ("loss_pull",)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        outputs = outputs[:, : targets.shape[1]]  # without a shared trunk's value
        distance = torch.add(*self.region.distances(outputs, targets))
        return distance.mean(), [distance]


class Projecting(Ppo):
    """What TRPL and PAPI share."""

    family: Gaussian

    def __init__(
        self,
        policy: NetworkPolicy,
        engine: Engine,
        rng: np.random.Generator,
        settings: TeacherSettings,
    ) -> None:
        if not isinstance(policy.family, Gaussian):
            raise InputError(
                "--algo trpl projects Gaussians, and these actions are discrete. Use --algo ppo."
            )
        super().__init__(policy, engine, rng, settings)
        self.own, self.first_entropy = settings.trpl, FirstEntropy()
        self.parts["first_entropy"] = self.first_entropy

    def region(self) -> TrustRegion:
        own, bound = self.own, None
        if own.entropy_schedule != "none":
            if self.first_entropy.value is None:
                self.first_entropy.value = self.engine.team.mean(
                    float(self.family.entropy(self.old).mean())
                )
            passed = 1 - self.remaining
            bound = entropy_bound(
                self.first_entropy.value, own.entropy_target, passed, own.entropy_schedule
            )
        return TrustRegion(
            self.family, own, isinstance(self.policy.network.head, SharedSigma), bound
        )

    @torch.no_grad()
    def set_shared_spread(self, spread: Tensor) -> None:
        parameters = list(self.policy.network.head.parameters())
        for parameter, values in zip(
            parameters, spread.split([len(p) for p in parameters]), strict=True
        ):
            parameter.copy_(values)
        self.engine.team.from_leader(self.actor.weights)


class Trpl(Projecting):
    def __init__(
        self,
        policy: NetworkPolicy,
        engine: Engine,
        rng: np.random.Generator,
        settings: TeacherSettings,
    ) -> None:
        super().__init__(policy, engine, rng, settings)
        self.has_kernel &= settings.policy.sigma == "shared" and _suits_kernel(self.own)

    def actor_loss(self) -> tuple[Loss, Floats]:
        loss = ProjectedSurrogate(self.region(), self.ppo.entropy_weight)
        return loss, np.hstack([self.old.numpy(), self.taken, self.advantages])

    def epochs(self) -> Iterator[list[Lesson]]:
        yield from super().epochs()
        region = self.region()
        self.projected = region.project(torch.from_numpy(self.distributions()), self.old)
        for _ in range(self.own.regression_epochs):
            order = self.rng.permutation(self.chosen)
            yield [
                self.lesson(
                    self.actor, Regression(region), self.inputs, self.projected.numpy(), order
                )
            ]

    def finish(self) -> dict[str, float]:
        region = self.region()
        if region.is_shared:
            self.set_shared_spread(self.projected[0, self.family.size :])
        mean, covariance = region.distances(torch.from_numpy(self.distributions()), self.old)
        moved = {
            "mean_distance": float(mean.mean()),
            "covariance_distance": float(covariance.mean()),
        }
        return super().finish() | moved


class FirstEntropy:
    value: float | None = None

    def snapshot(self) -> Tree:
        return {"value": self.value}

    def restore(self, saved: Tree) -> None:
        self.value = saved["value"]

"""TRPL: PPO's surrogate without clipping, on the policy's projection into a trust region."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distill.errors import InputError
from distill.maths.distributions import Gaussian
from distill.methods.ppo.losses import SURROGATE_FIELDS
from distill.methods.ppo.method import Epochs, Experience, Ppo
from distill.methods.trpl import ProjectionSettings
from distill.methods.trpl.covariances import mahalanobis, squared_norm
from distill.methods.trpl.kernel import REGION_CODES, projected_surrogate
from distill.methods.trpl.projections import REGIONS, entropy_bound, entropy_projection, pull_in
from distill.policies.heads import SharedSigma
from distill.policies.network_policy import NetworkPolicy
from distill.state import Stateful
from distill.training.method import Setup
from distill.training.update import Batch, Kernel, Loss, LossValue

_METRICS = ("loss_policy", "entropy", "loss_regression")


def build(setup: Setup[Any], settings: ProjectionSettings) -> Ppo:
    trpl = Trpl(setup.new_policy(), settings)
    ppo = Ppo(setup, trpl.policy, loss=trpl.loss, after_update=trpl)
    ppo.has_kernel &= setup.settings.policy.sigma == "shared" and _suits_kernel(settings)
    return ppo


@dataclass(frozen=True)
class TrustRegion:
    """Projections and distances for batches of a Gaussian's parameters."""

    family: Gaussian
    settings: ProjectionSettings
    is_shared: bool  # one covariance for all rows, which needs projecting only once
    least_entropy: float | None = None

    def project(self, new: Tensor, old: Tensor) -> Tensor:
        trpl, region = self.settings, REGIONS[self.settings.projection]
        (mean, covariance), (old_mean, old_covariance) = self._moments(new), self._moments(old)
        distance = self._mean_distance(mean - old_mean, old_covariance)
        mean = pull_in(mean, old_mean, distance, trpl.mean_bound)
        if trpl.entropy_first:
            covariance = self.project_entropy(covariance)
        covariance = region.project(covariance, old_covariance, trpl.covariance_bound)
        if not trpl.entropy_first:
            covariance = self.project_entropy(covariance)
        spread = self.family.covariance_parameters(covariance).expand(len(mean), -1)
        return torch.cat([mean, spread], -1).to(new.dtype)

    def distances(self, new: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
        """The distance between the means, and that between the covariances; each is [batch]."""
        (mean, covariance), (old_mean, old_covariance) = self._moments(new), self._moments(old)
        of_means = self._mean_distance(mean - old_mean, old_covariance)
        of_covariances = REGIONS[self.settings.projection].distance(covariance, old_covariance)
        return of_means.to(new.dtype), of_covariances.expand(len(new)).to(new.dtype)

    def project_entropy(self, covariance: Tensor) -> Tensor:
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
    region: TrustRegion
    entropy_weight: float

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        family = self.region.family
        projected = self.region.project(outputs, batch["old_distribution"])
        ratio = (family.log_prob(projected, batch["action"]) - batch["old_log_prob"]).exp()
        surrogate, entropy = -ratio * batch["advantage"], family.entropy(projected)
        regression = torch.add(*self.region.distances(outputs, projected.detach()))
        loss = surrogate + self.region.settings.regression_weight * regression
        if self.entropy_weight:
            loss = loss - self.entropy_weight * entropy
        return loss.mean(), dict(zip(_METRICS, (surrogate, entropy, regression), strict=True))

    def kernel(self) -> Kernel | None:
        trpl = self.region.settings
        if not (self.region.is_shared and _suits_kernel(trpl)):
            return None
        hyper = [np.inf, self.entropy_weight, REGION_CODES[trpl.projection], trpl.mean_bound]
        hyper += [REGIONS[trpl.projection].mean_weight, trpl.mean_metric == "mahalanobis"]
        hyper += [trpl.covariance_bound, trpl.regression_weight]
        return Kernel(projected_surrogate, ("old_distribution", *SURROGATE_FIELDS), hyper, _METRICS)


def _suits_kernel(settings: ProjectionSettings) -> bool:
    return settings.entropy_schedule == "none" and not settings.float64


@dataclass(frozen=True)
class Regression(Loss):
    """The policy's distance from batch["projection"]."""

    region: TrustRegion

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        outputs = outputs[:, : self.region.family.width]  # without a shared trunk's value
        distance = torch.add(*self.region.distances(outputs, batch["projection"]))
        return distance.mean(), {"loss_pull": distance}


class Projecting(Stateful):
    """What TRPL and PAPI share: each iteration's trust region, with its bound on entropy."""

    saved = ("first_entropy",)

    def __init__(self, policy: NetworkPolicy, settings: ProjectionSettings) -> None:
        family = policy.family
        if not isinstance(family, Gaussian):
            raise InputError(
                "--algo trpl projects Gaussians, and these actions are discrete. Use --algo ppo."
            )
        self.policy, self.family, self.settings = policy, family, settings
        self.first_entropy: float | None = None

    def region(self, ppo: Ppo, experience: Experience) -> TrustRegion:
        schedule, bound = self.settings.entropy_schedule, None
        if schedule != "none":
            if self.first_entropy is None:
                old = torch.from_numpy(experience.batch["old_distribution"])
                self.first_entropy = ppo.engine.group.mean(float(self.family.entropy(old).mean()))
            target = self.settings.entropy_target
            bound = entropy_bound(self.first_entropy, target, 1 - ppo.remaining, schedule)
        is_shared = isinstance(self.policy.network.head, SharedSigma)
        return TrustRegion(self.family, self.settings, is_shared, bound)

    @torch.no_grad()
    def set_shared_covariance(self, ppo: Ppo, spread: Tensor) -> None:
        """Sets the head's ln σ, and any correlations, on every rank."""
        parameters = list(self.policy.network.head.parameters())
        pieces = spread.split([len(parameter) for parameter in parameters])
        for parameter, values in zip(parameters, pieces, strict=True):
            parameter.copy_(values)
        ppo.engine.group.broadcast_tensor(ppo.actor.weights)


class Trpl(Projecting):
    def loss(self, ppo: Ppo, experience: Experience) -> Loss:
        return ProjectedSurrogate(self.region(ppo, experience), ppo.ppo.entropy_weight)

    def __call__(self, ppo: Ppo, experience: Experience, epochs: Epochs) -> Epochs:
        """After the update, move the network towards its projection: that is the policy."""
        yield from epochs
        region = self.region(ppo, experience)
        old = torch.from_numpy(experience.batch["old_distribution"])
        projected = region.project(torch.from_numpy(ppo.distributions(experience)), old)
        experience.batch["projection"] = projected.numpy()
        for _ in range(self.settings.regression_epochs):
            order = ppo.rng.permutation(experience.chosen)
            yield [ppo.update(ppo.actor, Regression(region), experience.inputs, order)]
        if region.is_shared:
            self.set_shared_covariance(ppo, projected[0, self.family.size :])
        mean, covariance = region.distances(torch.from_numpy(ppo.distributions(experience)), old)
        experience.metrics["mean_distance"] = float(mean.mean())
        experience.metrics["covariance_distance"] = float(covariance.mean())

"""Projections for approximate policy iteration (Akrour et al. 2019): PPO, then a bound."""

import math
from typing import Any

import torch
from torch import Tensor

from distill.methods.ppo.method import Epochs, Experience, Ppo
from distill.methods.trpl import ProjectionSettings
from distill.methods.trpl.covariances import mahalanobis
from distill.methods.trpl.layers import Projecting
from distill.methods.trpl.projections import kl_distance
from distill.training.method import Setup


def build(setup: Setup[Any], settings: ProjectionSettings) -> Ppo:
    papi = Papi(setup.new_policy(), settings)
    return Ppo(setup, papi.policy, after_update=papi)


class Papi(Projecting):
    def __call__(self, ppo: Ppo, experience: Experience, epochs: Epochs) -> Epochs:
        """After the update, project the weights of the latest epoch that allows it."""
        old_layer = [each.detach().clone() for each in self.policy.network.linears[-1].parameters()]
        weights_by_epoch, undone = [ppo.actor.weights.clone()], 0
        for updates in epochs:
            yield updates
            weights_by_epoch.append(ppo.actor.weights.clone())
        for weights in reversed(weights_by_epoch):
            ppo.actor.weights.copy_(weights)
            if self._project(ppo, experience, old_layer):
                break
            undone += 1
        ppo.engine.group.broadcast_tensor(ppo.actor.weights)
        pair = ppo.distributions(experience), experience.batch["old_distribution"]
        kl = float(self.family.kl(*map(torch.from_numpy, pair)).mean())
        experience.metrics |= {"kl_bounded": kl, "epochs_undone": undone}

    @torch.no_grad()
    def _project(self, ppo: Ppo, experience: Experience, old_layer: list[Tensor]) -> bool:
        """Project the last layer and covariance. False if even the old layer breaks the bound."""
        network, bound = self.policy.network, self.settings.papi_bound
        region = self.region(ppo, experience)
        hidden = network.trunk(network.encode(network.tensor(experience.inputs))[0])
        mean, covariance = self.family.moments(network.outputs(hidden).double())
        distribution = torch.from_numpy(experience.batch["old_distribution"]).to(mean)
        old_mean, old_covariance = self.family.moments(distribution)
        covariance, old_covariance = covariance[:1], old_covariance[:1]

        def mean_part(mean: Tensor) -> float:
            local = 0.5 * float(mahalanobis(mean - old_mean, old_covariance).mean())
            return ppo.engine.group.mean(local, len(mean))

        if self.settings.entropy_first:
            covariance = region.project_entropy(covariance)
        kl = mean_part(mean) + float(kl_distance(covariance, old_covariance))
        if kl > bound:
            covariance = torch.lerp(old_covariance, covariance, bound / kl)
        if not self.settings.entropy_first:
            covariance = region.project_entropy(covariance)
        self.set_shared_covariance(ppo, self.family.covariance_parameters(covariance)[0])
        room = bound - float(kl_distance(covariance, old_covariance))
        start = torch.nn.functional.linear(hidden, *old_layer).double()
        at_0, at_half, at_1 = (mean_part(torch.lerp(start, mean, t)) for t in (0, 0.5, 1))
        if at_1 <= room or at_0 > room:
            return at_1 <= room
        # The mean's part is a·t² + b·t + at_0 in the share t of the new last layer.
        a = max(2 * (at_1 - 2 * at_half + at_0), 1e-30)
        b = at_1 - at_0 - a
        share = (math.sqrt(b * b + 4 * a * (room - at_0)) - b) / (2 * a)
        for parameter, old in zip(network.linears[-1].parameters(), old_layer, strict=True):
            parameter.copy_(torch.lerp(old, parameter, share))
        return True

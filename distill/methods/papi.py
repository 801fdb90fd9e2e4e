"""Projections for approximate policy iteration (Akrour et al. 2019): PPO, then a bound."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from distill.maths.covariances import mahalanobis
from distill.maths.projections import kl_distance
from distill.methods.trpl import Projecting
from distill.training.lesson import Lesson


class Papi(Projecting):
    def epochs(self) -> Iterator[list[Lesson]]:
        last = self.policy.network.linears[-1]
        self.old_layer = [parameter.detach().clone() for parameter in last.parameters()]
        self.weights_by_epoch = [self.actor.weights.clone()]
        for lessons in super().epochs():
            yield lessons
            self.weights_by_epoch.append(self.actor.weights.clone())

    def finish(self) -> dict[str, float]:
        undone = 0
        for weights in reversed(self.weights_by_epoch):
            self.actor.weights.copy_(weights)
            if self._project():
                break
            undone += 1
        self.engine.team.from_leader(self.actor.weights)
        kl = self.family.kl(torch.from_numpy(self.distributions()), self.old).mean()
        return super().finish() | {"kl_bounded": float(kl), "epochs_undone": undone}

    @torch.no_grad()
    def _project(self) -> bool:
        """False if, on these hidden features, even the old last layer breaks the bound."""
        network, region, bound = self.policy.network, self.region(), self.own.papi_bound
        hidden = network.trunk(network.encode(network.tensor(self.inputs))[0])
        mean, covariance = self.family.moments(network.outputs(hidden).double())
        old_mean, old_covariance = self.family.moments(self.old.to(mean))
        covariance, old_covariance = covariance[:1], old_covariance[:1]

        def mean_part(mean: Tensor) -> float:
            own = 0.5 * float(mahalanobis(mean - old_mean, old_covariance).mean())
            return self.engine.team.mean(own, len(mean))

        if self.own.entropy_first:
            covariance = region.keep_entropy(covariance)
        if (kl := mean_part(mean) + float(kl_distance(covariance, old_covariance))) > bound:
            covariance = torch.lerp(old_covariance, covariance, bound / kl)
        if not self.own.entropy_first:
            covariance = region.keep_entropy(covariance)
        self.set_shared_spread(self.family.spread_of(covariance)[0])
        room = bound - float(kl_distance(covariance, old_covariance))
        start = torch.nn.functional.linear(hidden, *self.old_layer).double()
        at_0, at_half, at_1 = (mean_part(torch.lerp(start, mean, t)) for t in (0, 0.5, 1))
        if at_1 <= room or at_0 > room:
            return at_1 <= room
        # The mean's part is a·t² + b·t + at_0 in the share t of the new last layer.
        a = max(2 * (at_1 - 2 * at_half + at_0), 1e-30)
        b = at_1 - at_0 - a
        share = (math.sqrt(b * b + 4 * a * (room - at_0)) - b) / (2 * a)
        for parameter, old in zip(network.linears[-1].parameters(), self.old_layer, strict=True):
            parameter.copy_(torch.lerp(old, parameter, share))
        return True

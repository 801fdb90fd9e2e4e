"""PPO from a student, held near its teacher at first (kickstarting, Schmitt et al. 2018)."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
from msgspec.structs import replace
from torch import Tensor

from distill.arrays import Array, Floats
from distill.fused import losses
from distill.fused.compiler import address
from distill.fused.update import KernelLoss
from distill.maths.schedules import fading
from distill.methods.critic import Critic
from distill.methods.imitation_losses import KlLoss, agreement
from distill.methods.labels import Labeller
from distill.methods.ppo import ClippedSurrogate, Ppo
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network
from distill.settings.schema import StudentSettings
from distill.training.engine import Engine
from distill.training.lesson import Loss
from distill.training.rollout import Rollout


@dataclass(frozen=True)
class Kickstart(Loss):
    """PPO's loss + λ·KL(teacher ‖ student). Targets are the KL's, then the surrogate's."""

    surrogate: ClippedSurrogate
    anchor: KlLoss
    weight: float
    terms = (*ClippedSurrogate.terms, "loss_kl")

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        width = outputs.shape[1]
        loss, terms = self.surrogate(outputs, targets[:, width:])
        kl, kl_terms = self.anchor(outputs, targets[:, :width])
        return loss + self.weight * kl, terms + kl_terms

    def kernel(self) -> KernelLoss:
        knobs = (self.surrogate.kernel().knobs, [self.weight], self.anchor.kernel().knobs)
        return KernelLoss(
            address(losses.kickstart), np.concatenate(knobs, dtype=np.float32), 1.0, False
        )


class Finetuning(Ppo):
    inherited_value_scale: float | None = None  # the reward that 1 stands for in a trained critic

    def __init__(
        self,
        policy: NetworkPolicy,
        label: Labeller,
        engine: Engine,
        rng: np.random.Generator,
        settings: StudentSettings,
    ) -> None:
        self.own, self.label = settings.finetune, label
        optim = replace(
            settings.optim,
            lr=self.own.lr,
            epochs=self.own.epochs,
            minibatch=math.ceil(self.own.minibatch / engine.team.size),
        )
        # The student's weights fit its statistics, so those stay.
        settings = replace(settings, optim=optim, policy=replace(settings.policy, normalize=False))
        # From a stream of its own, so that what comes before goes as it would without this.
        critic = Critic.privileged(
            policy, engine, np.random.default_rng([settings.seed, 6]), settings
        )
        super().__init__(policy, engine, rng, settings, critic)
        self.parts["teacher"] = label

    def prepare(self, rollout: Rollout, rewards: Array) -> None:
        if self.inherited_value_scale is not None:
            unit = float(self.reward_scaler.sigma[0])
            for parameter in cast(Network, self.critic.learner.network).linears[-1].parameters():
                parameter.data *= self.inherited_value_scale / unit
            self.inherited_value_scale = None
        self.labels = self.label(rollout)
        self.kl_weight = self.own.kl_weight * fading(self.remaining, self.own.kl_share)
        super().prepare(rollout, rewards)

    @property
    def actor_epochs(self) -> int:
        """The critic learns alone at first, or its errors would undo the student."""
        return 0 if 1 - self.remaining < self.own.critic_share else self.optim.epochs

    def actor_loss(self) -> tuple[Loss, Floats]:
        anchor = KlLoss(self.family, "ts", self.label.limits)
        loss = Kickstart(self.surrogate(), anchor, self.kl_weight)
        return loss, np.hstack([self.labels, self.taken, self.advantages])

    def finish(self) -> dict[str, float]:
        closeness = agreement(self.family, self.label.limits, self.old.numpy(), self.labels)
        return closeness | super().finish() | {"kl_weight": self.kl_weight}

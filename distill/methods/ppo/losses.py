"""PPO's loss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from distill.kernels import losses
from distill.maths.distributions import Categorical, Family
from distill.training.update import Batch, Kernel, Loss, LossValue

SURROGATE_FIELDS = ("action", "old_log_prob", "advantage")


@dataclass(frozen=True)
class ClippedSurrogate(Loss):
    family: Family
    clip: float
    entropy_weight: float

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        ratio = (self.family.log_prob(outputs, batch["action"]) - batch["old_log_prob"]).exp()
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        surrogate = -torch.minimum(ratio * batch["advantage"], clipped * batch["advantage"])
        entropy = self.family.entropy(outputs)
        metrics = {"loss_policy": surrogate, "entropy": entropy, "clip_fraction": clipped != ratio}
        return (surrogate - self.entropy_weight * entropy).mean(), metrics

    def kernel(self) -> Kernel:
        metrics = ("loss_policy", "entropy", "clip_fraction")
        is_discrete = isinstance(self.family, Categorical)
        function = losses.categorical_surrogate if is_discrete else losses.gaussian_surrogate
        return Kernel(function, SURROGATE_FIELDS, [self.clip, self.entropy_weight], metrics)


@dataclass(frozen=True)
class JointLoss(Loss):
    """For a shared trunk, whose last output is the value."""

    actor: Loss
    critic: Loss

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        actor_loss, actor_metrics = self.actor(outputs[:, :-1], batch)
        critic_loss, critic_metrics = self.critic(outputs[:, -1:], batch)
        return actor_loss + critic_loss, actor_metrics | critic_metrics

"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Array, Floats
from distill.fused.losses import SURROGATE
from distill.fused.update import KernelLoss
from distill.maths.distributions import Family
from distill.maths.returns import explained_variance
from distill.methods.critic import Critic, ValueLoss
from distill.methods.rewards import RewardScaler
from distill.methods.statistics import ObservationStatistics
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import RewardLearning
from distill.training.engine import Engine
from distill.training.learner import Learner
from distill.training.lesson import Lesson, Loss
from distill.training.method import Collect, Method
from distill.training.rollout import Rollout
from distill.training.sequences import sequence_spans, sequences_in, windows


@dataclass(frozen=True)
class ClippedSurrogate(Loss):
    """Targets are the choice, its old log-probability and its advantage, side by side."""

    family: Family
    clip: float
    entropy_weight: float
    terms = ("loss_policy", "entropy", "clip_fraction")

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        choice, old_log_prob, advantage = targets[:, :-2], targets[:, -2], targets[:, -1]
        ratio = (self.family.log_prob(outputs, choice) - old_log_prob).exp()
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        surrogate = -torch.minimum(ratio * advantage, clipped * advantage)
        entropy = self.family.entropy(outputs)
        loss = (surrogate - self.entropy_weight * entropy).mean()
        return loss, [surrogate, entropy, (clipped != ratio).float()]

    def kernel(self) -> KernelLoss:
        knobs = np.array([self.clip, self.entropy_weight], np.float32)
        return KernelLoss(SURROGATE, knobs, 1.0, False)


class Ppo(Method):
    def __init__(
        self,
        policy: NetworkPolicy,
        engine: Engine,
        rng: np.random.Generator,
        settings: RewardLearning,
        critic: Critic | None = None,
    ) -> None:
        self.policy, self.engine, self.rng = policy, engine, rng
        self.ppo, self.optim = settings.ppo, settings.optim
        self.family = policy.actions.family
        self.actor = Learner("actor", policy.network.to(engine.device), self.optim)
        self.critic = critic or Critic.beside(policy, engine, rng, settings)
        self.statistics = ObservationStatistics(
            policy.network.normaliser, settings.policy.normalize
        )
        self.reward_scaler = RewardScaler(settings.rollout.envs, self.ppo.gamma)
        self.parts = {
            "actor": self.actor,
            "critic": self.critic,
            "statistics": self.statistics,
            "reward_scaler": self.reward_scaler,
        }

    def gather(self, collect: Collect) -> None:
        rollout = collect(True, None)
        self.prepare(rollout, self.rewards_of(rollout))

    def rewards_of(self, rollout: Rollout) -> Array:
        return self.reward_scaler(rollout) if self.ppo.scale_rewards else rollout.rewards

    def prepare(self, rollout: Rollout, rewards: Array) -> None:
        self.rollout, self.rewards, self.inputs = rollout, rewards, rollout.inputs(self.policy)
        self.old = torch.from_numpy(rollout.rows(rollout.parameters))
        choices = torch.from_numpy(rollout.rows(rollout.choices))
        self.taken = torch.column_stack([choices, self.family.log_prob(self.old, choices)]).numpy()
        self.critic.take(rollout)
        self._estimate()
        self.explained_variance = explained_variance(self.values, self.returns)

    def epochs(self) -> Iterator[list[Lesson]]:
        for epoch in range(self.optim.epochs):
            if epoch and self.ppo.recompute_advantages:
                self._estimate()
            yield self.lessons(self.rng.permutation(self.rollout.size))

    def lessons(self, order: Array) -> list[Lesson]:
        """One epoch's: the critic's, then the actor's."""
        minibatch, critic = self.optim.minibatch, self.critic
        value_loss = ValueLoss(self.ppo.value_weight)
        return [
            Lesson(critic.learner, value_loss, critic.inputs, self.returns, order, minibatch),
            Lesson(self.actor, *self.actor_loss(), *self._actor_order(order)),
        ]

    def actor_loss(self) -> tuple[Loss, Floats, Floats]:
        """With its inputs and targets."""
        return self.surrogate(), self.inputs, np.hstack([self.taken, self.advantages])

    def surrogate(self) -> ClippedSurrogate:
        return ClippedSurrogate(self.family, self.ppo.clip, self.ppo.entropy_weight)

    def finish(self) -> dict[str, float]:
        new = self.engine.infer(self.policy.network, self.inputs)
        # Only now, so that the update saw the observations as the policy did when it acted.
        self.statistics.follow(self.inputs)
        self.critic.finish()
        return {
            "kl_update": float(self.family.kl(self.old, torch.from_numpy(new)).mean()),
            "sigma": self.family.mean_sigma(new),
            "explained_variance": self.explained_variance,
        }

    def _actor_order(self, order: Array) -> tuple[Array, int]:
        """A recurrent actor takes whole sequences, each from its stored state."""
        if not self.policy.network.state_size:
            return order, self.optim.minibatch
        numbers, begins = self.rollout.by_episode()
        spans = sequence_spans(begins, self.optim.sequence)
        firsts = self.rng.permutation(np.flatnonzero(spans))
        return windows(firsts, spans[firsts], numbers), sequences_in(
            self.optim.minibatch, spans[firsts]
        )

    def _estimate(self) -> None:
        advantages, self.values = self.critic.estimate(self.engine, self.rewards, self.ppo)
        self.returns = advantages + self.values
        if self.ppo.normalize_advantages:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        self.advantages = advantages

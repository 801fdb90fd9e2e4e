"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from distill.fused.losses import SURROGATE
from distill.fused.update import KernelLoss
from distill.maths.distributions import Family
from distill.maths.returns import explained_variance
from distill.methods.advantages import RewardScaler, ValueLoss, estimate_advantages
from distill.methods.statistics import ObservationStatistics
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Head, Network
from distill.settings.schema import TeacherSettings
from distill.training.collector import Rollout
from distill.training.engine import Engine
from distill.training.learner import Learner
from distill.training.lesson import Lesson, Loss
from distill.training.method import Method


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
    samples_actions = True

    def __init__(
        self,
        policy: NetworkPolicy,
        engine: Engine,
        rng: np.random.Generator,
        settings: TeacherSettings,
    ) -> None:
        self.policy, self.engine, self.rng = policy, engine, rng
        self.ppo, self.optim = settings.ppo, settings.optim
        self.family = policy.actions.family
        normaliser = policy.network.normaliser
        critic = Network(normaliser, self.ppo.critic_hidden, settings.policy.activation, Head(1))
        critic.initialise(rng, last_gain=1.0)
        self.actor = Learner("actor", policy.network.to(engine.device), self.optim)
        self.critic = Learner("critic", critic.to(engine.device), self.optim)
        self.statistics = ObservationStatistics(normaliser, settings.policy.normalize)
        self.reward_scaler = RewardScaler(settings.rollout.envs, self.ppo.gamma)
        self.parts = {
            "actor": self.actor,
            "critic": self.critic,
            "statistics": self.statistics,
            "reward_scaler": self.reward_scaler,
        }

    def prepare(self, rollout: Rollout) -> None:
        self.rollout = rollout
        self.rewards = self.reward_scaler(rollout) if self.ppo.scale_rewards else rollout.rewards
        self.observations = rollout.rows(rollout.observations)
        self.old = torch.from_numpy(rollout.rows(rollout.parameters))
        choices = torch.from_numpy(rollout.rows(rollout.choices))
        self.taken = torch.column_stack([choices, self.family.log_prob(self.old, choices)]).numpy()
        self._estimate()
        self.explained_variance = explained_variance(self.values, self.returns)

    def epochs(self) -> Iterator[list[Lesson]]:
        surrogate = ClippedSurrogate(self.family, self.ppo.clip, self.ppo.entropy_weight)
        value_loss = ValueLoss(self.ppo.value_weight)
        for epoch in range(self.optim.epochs):
            if epoch and self.ppo.recompute_advantages:
                self._estimate()
            order, minibatch = self.rng.permutation(self.rollout.size), self.optim.minibatch
            targets = np.hstack([self.taken, self.advantages])
            yield [
                Lesson(self.actor, surrogate, self.observations, targets, order, minibatch),
                Lesson(self.critic, value_loss, self.observations, self.returns, order, minibatch),
            ]

    def finish(self) -> dict[str, float]:
        new = self.engine.infer(self.policy.network, self.observations)
        # Only now, so that the update saw the observations as the policy did when it acted.
        self.statistics.follow(self.observations)
        return {
            "kl_update": float(self.family.kl(self.old, torch.from_numpy(new)).mean()),
            "sigma": self.family.mean_sigma(new),
            "explained_variance": self.explained_variance,
        }

    def _estimate(self) -> None:
        advantages, self.values = estimate_advantages(
            self.engine, self.critic.network, self.rollout, self.rewards, self.ppo
        )
        self.returns = advantages + self.values
        if self.ppo.normalize_advantages:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        self.advantages = advantages

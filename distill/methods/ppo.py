"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Array, Floats
from distill.fused import losses
from distill.fused.compiler import address
from distill.fused.update import KernelLoss
from distill.maths.distributions import Family
from distill.maths.returns import explained_variance
from distill.maths.schedules import SCHEDULES
from distill.methods.balance import balanced
from distill.methods.critic import Critic, JointLoss, ValueLoss
from distill.methods.rewards import RewardScaler, Rewriter
from distill.methods.statistics import ObservationStatistics, TeamMoments
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import SharedTrunk
from distill.settings.schema import BalanceSettings, RewardLearning, TeacherSettings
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
        return KernelLoss(address(losses.surrogate), knobs, 1.0, False)


class Ppo(Method):
    rewriter: Rewriter | None = None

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
        self.balance = (
            settings.balance if isinstance(settings, TeacherSettings) else BalanceSettings()
        )
        self.family, network = policy.family, policy.network.to(engine.device)
        self.critic = critic or Critic.beside(policy, engine, rng, settings)
        self.is_shared = isinstance(self.critic.learner.network, SharedTrunk)
        self.has_kernel &= not self.is_shared
        self.actor = (
            self.critic.learner if self.is_shared else Learner("actor", network, self.optim)
        )
        self.statistics = ObservationStatistics(
            policy.network.normaliser, settings.policy.normalize, engine.team
        )
        self.gathering_metrics: dict[str, float] = {}
        self.reward_scaler = RewardScaler(settings.rollout.envs, self.ppo.gamma, engine.team)
        self.parts = {
            "actor": self.actor,
            "critic": self.critic,
            "statistics": self.statistics,
            "reward_scaler": self.reward_scaler,
        }

    def rewrite_with(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self.parts |= rewriter.parts

    def gather(self, collect: Collect) -> None:
        rollout, self.gathering_metrics = collect(True, None), {}
        if self.rewriter is not None:
            rewards, self.gathering_metrics = self.rewriter(rollout)
            rollout = replace(rollout, rewards=rewards)
        self.prepare(rollout, self.rewards_of(rollout))
        if self.balance.mode != "none":
            self.gathering_metrics |= self._balance(collect)

    def rewards_of(self, rollout: Rollout) -> Array:
        return self.reward_scaler(rollout) if self.ppo.scale_rewards else rollout.rewards

    def prepare(self, rollout: Rollout, rewards: Array) -> None:
        self.rollout, self.rewards, self.inputs = rollout, rewards, rollout.inputs(self.policy)
        self.old = torch.from_numpy(rollout.rows(rollout.parameters))
        choices = torch.from_numpy(rollout.rows(rollout.choices))
        self.taken = torch.column_stack([choices, self.family.log_prob(self.old, choices)]).numpy()
        self.chosen = np.arange(rollout.size)  # the samples to train on
        self.critic.take(rollout)
        self._estimate()
        self.old_values = self.values
        self.explained_variance = explained_variance(self.values, self.returns)

    def epochs(self) -> Iterator[list[Lesson]]:
        critic_epochs = self.ppo.critic_epochs or self.optim.epochs
        for epoch in range(max(self.actor_epochs, critic_epochs)):
            if epoch and self.ppo.recompute_advantages:
                self._estimate()
            order, lessons = self.rng.permutation(self.chosen), []
            if epoch < self.actor_epochs:
                loss, targets = self.actor_loss()
                if self.is_shared:
                    value_loss, returns = self.value_loss()
                    loss, targets = JointLoss(loss, value_loss), np.hstack([targets, returns])
                lessons.append(self.lesson(self.actor, loss, self.inputs, targets, order))
            if epoch < critic_epochs and not self.is_shared:
                loss, targets = self.critic_loss()
                lessons.append(
                    self.lesson(self.critic.learner, loss, self.critic.inputs, targets, order)
                )
            yield lessons

    @property
    def actor_epochs(self) -> int:
        return self.optim.epochs

    def actor_loss(self) -> tuple[Loss, Floats]:
        """With its targets."""
        return self.surrogate(), np.hstack([self.taken, self.advantages])

    def surrogate(self) -> ClippedSurrogate:
        clip = self.ppo.clip * SCHEDULES[self.ppo.clip_schedule](self.remaining)
        return ClippedSurrogate(self.family, clip, self.ppo.entropy_weight)

    def critic_loss(self) -> tuple[Loss, Floats]:
        return self.value_loss()

    def value_loss(self) -> tuple[ValueLoss, Floats]:
        loss = ValueLoss(self.ppo.value_weight, self.ppo.value_clip)
        return loss, np.hstack([self.returns, self.old_values]) if loss.clip else self.returns

    def lesson(
        self, learner: Learner, loss: Loss, inputs: Floats, targets: Floats, order: Array
    ) -> Lesson:
        """A recurrent network takes whole sequences instead, each from its stored state."""
        minibatch = self.optim.minibatch
        if learner.network.state_size:
            numbers, begins = self.rollout.by_episode()
            spans = sequence_spans(begins, self.optim.sequence)
            firsts = self.rng.permutation(np.flatnonzero(spans))
            order = windows(firsts, spans[firsts], numbers)
            minibatch = sequences_in(minibatch, spans[firsts])
        return Lesson(learner, loss, inputs, targets, order, minibatch)

    def distributions(self) -> Floats:
        """The policy's for the rollout's states, as it is now."""
        return self.engine.infer(self.policy.network, self.inputs)

    def finish(self) -> dict[str, float]:
        new = self.distributions()
        # Only now, so that the update saw the observations as the policy did when it acted.
        self.statistics.follow(self.inputs)
        self.critic.finish()
        return {
            "kl_update": float(self.family.kl(self.old, torch.from_numpy(new)).mean()),
            "sigma": self.family.mean_sigma(new),
            "explained_variance": self.explained_variance,
            **self.gathering_metrics,
        }

    def samples(self) -> dict[str, Array]:
        own = {
            "actions": self.taken[:, :-1],
            "advantages": self.advantages,
            "returns": self.returns,
        }
        return super().samples() | own

    def _balance(self, collect: Collect) -> dict[str, float]:
        """Advantages come from whole trajectories; only then are samples left out."""
        mode, batch = self.balance.mode, self.rollout.size
        while True:
            rollout = self.rollout
            positive = (self.returns if mode == "returns" else rollout.rows(rollout.rewards))[
                :, 0
            ] > 0
            must_end = rollout.size - batch >= self.balance.waste_limit * batch
            chosen = balanced(mode, positive, batch, self.rng, must_end)
            # The ranks share their statistics of each rollout, so all go on until all have enough.
            if not self.engine.team.sum(chosen is None)[0] and chosen is not None:
                break
            more = collect(True, None)
            self.prepare(rollout.then(more), np.concatenate([self.rewards, self.rewards_of(more)]))
        self.chosen, positives = chosen, int(positive[chosen].sum())
        self._estimate()
        wasted = rollout.size - len(np.unique(chosen))
        return {"positive": positives, "negative": batch - positives, "wasted": wasted}

    def _estimate(self) -> None:
        advantages, self.values = self.critic.estimate(self.engine, self.rewards, self.ppo)
        self.returns = advantages + self.values
        if self.ppo.normalize_advantages:
            moments = TeamMoments(1, self.engine.team)
            moments.add(advantages[self.chosen])
            advantages = ((advantages - moments.mean) / (moments.variance**0.5 + 1e-8)).astype(
                np.float32
            )
        self.advantages = advantages

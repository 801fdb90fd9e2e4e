"""PPO, and the four parts that its relatives replace: reward, sampler, loss and after-update."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from distill.arrays import Array, Floats
from distill.maths.returns import explained_variance
from distill.maths.schedules import SCHEDULES
from distill.methods.critic import Critic, CriticInputs, SharedCritic
from distill.methods.ppo.balance import COUNTS, balanced
from distill.methods.ppo.losses import ClippedSurrogate, JointLoss
from distill.methods.ppo.rewards import RewardModel, RewardScaler, reward_model_for
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import BalanceSettings
from distill.state import Stateful
from distill.training.method import Collect, Method, Setup
from distill.training.optimiser import Optimiser
from distill.training.rollout import Rollout
from distill.training.sequences import sequence_spans, sequences_in, windows
from distill.training.statistics import SharedMoments
from distill.training.update import Loss, Update


@dataclass
class Experience:
    """One iteration's rollout, prepared for the update. A part may add to `batch` and `metrics`."""

    rollout: Rollout
    inputs: Floats  # of the policy's network
    critic_inputs: CriticInputs
    # old_distribution, action, old_log_prob, advantage, return and old_value, for each transition
    batch: dict[str, Array]
    chosen: Array  # the indices of the transitions to train on
    metrics: dict[str, float] = field(default_factory=dict)


Epochs = Iterator[list[Update]]
# The actor's loss for this iteration; None to train only the critic.
PolicyLoss = Callable[["Ppo", Experience], Loss | None]
# Decides the minibatches, given an update on shuffled transitions.
Sampler = Callable[["Ppo", Experience, Update], Update]
# Yields PPO's epochs, and may act between and after them, or yield more.
AfterUpdate = Callable[["Ppo", Experience, Epochs], Epochs]


def clipped_surrogate(ppo: "Ppo", experience: Experience) -> ClippedSurrogate:
    clip = ppo.ppo.clip * SCHEDULES[ppo.ppo.clip_schedule](ppo.remaining)
    return ClippedSurrogate(ppo.policy.family, clip, ppo.ppo.entropy_weight)


def shuffled(ppo: "Ppo", experience: Experience, update: Update) -> Update:
    """A recurrent network takes shuffled sequences instead, each from its stored state."""
    if not update.optimiser.network.state_size:
        return update
    numbers, begins = experience.rollout.by_episode()
    spans = sequence_spans(begins, ppo.optim.sequence)
    firsts = ppo.rng.permutation(np.flatnonzero(spans))
    order = windows(firsts, spans[firsts], numbers)
    return replace(update, order=order, minibatch=sequences_in(update.minibatch, spans[firsts]))


class Ppo(Method):
    """A part that changes in training is a `Stateful`, and is then checkpointed too."""

    saved: tuple[str, ...] = ("actor", "critic", "statistics", "reward_scaler")
    counts = COUNTS
    experience: Experience  # of the current iteration

    def __init__(
        self,
        setup: Setup[Any],
        policy: NetworkPolicy | None = None,
        critic: Critic | None = None,
        *,
        reward: Callable[[Setup[Any]], RewardModel | None] = reward_model_for,
        sampler: Sampler = shuffled,
        loss: PolicyLoss = clipped_surrogate,
        after_update: AfterUpdate = lambda ppo, experience, epochs: epochs,
    ) -> None:
        super().__init__(setup, policy)
        self.sampler, self.loss, self.after_update = sampler, loss, after_update
        self.ppo, network = setup.settings.ppo, self.policy.network.to(self.engine.device)
        self.balance = getattr(setup.settings, "balance", BalanceSettings())
        is_shared = critic is None and (self.ppo.shared_trunk or network.encoder)
        self.critic = critic or (SharedCritic if is_shared else Critic)(setup, self.policy)
        self.actor = self.critic.optimiser if is_shared else setup.optimiser("actor", network)
        self.has_kernel, self.statistics = not is_shared, setup.statistics(self.policy)
        self.reward_scaler = RewardScaler(self.ppo.gamma, self.engine.group)
        self.reward_model = reward(setup)

    def components(self) -> dict[str, Stateful]:
        components = super().components()
        for part in (self.reward_model, self.sampler, self.loss, self.after_update):
            components |= part.components() if isinstance(part, Stateful) else {}
        return components

    def gather(self, collect: Collect) -> None:
        rollout, metrics = collect(), dict[str, float]()
        if self.reward_model is not None:
            rewards, metrics = self.reward_model(rollout)
            rollout = replace(rollout, rewards=rewards)
        self.experience = self._prepare(rollout, self._scaled_rewards(rollout))
        if self.balance.mode != "none":
            self.experience = self._balance(self.experience, collect)
        self.experience.metrics |= metrics

    def epochs(self) -> Epochs:
        return self.after_update(self, self.experience, self._epochs(self.experience))

    def finish(self) -> dict[str, float]:
        experience, family = self.experience, self.policy.family
        new, old = self.distributions(experience), experience.batch["old_distribution"]
        # Only now, so that the update saw the observations as the policy did when it acted.
        self.statistics.follow(experience.inputs)
        self.critic.follow(experience.critic_inputs)
        kl = float(family.kl(torch.from_numpy(old), torch.from_numpy(new)).mean())
        return {"kl_update": kl, "sigma": family.mean_sigma(new), **experience.metrics}

    def distributions(self, experience: Experience) -> Floats:
        """The policy's distribution for each transition, with its current weights."""
        rollout = experience.rollout
        outputs = self.engine.infer(self.policy.network, experience.inputs)
        return self.policy.as_acted(outputs, rollout.rows(rollout.next_states()))

    def update(self, optimiser: Optimiser, loss: Loss, inputs: Floats, order: Array) -> Update:
        """One epoch on the current experience, in the sampler's minibatches."""
        update = Update(optimiser, loss, inputs, self.experience.batch, order, self.optim.minibatch)
        return self.sampler(self, self.experience, update)

    def histograms(self) -> dict[str, Array]:
        batch = self.experience.batch
        names = ("action", "advantage", "return")
        return super().histograms() | {f"{name}s": batch[name] for name in names}

    def _epochs(self, experience: Experience) -> Epochs:
        loss, is_shared = self.loss(self, experience), self.actor is self.critic.optimiser
        if loss is not None and is_shared:
            loss = JointLoss(loss, self.critic.loss)
        actor_epochs = 0 if loss is None else self.optim.epochs
        critic_epochs = 0 if is_shared else self.ppo.critic_epochs or self.optim.epochs
        for epoch in range(max(actor_epochs, critic_epochs)):
            if epoch and self.ppo.recompute_advantages:
                self._estimate(experience)
            order, updates = self.rng.permutation(experience.chosen), []
            if loss is not None and epoch < actor_epochs:
                updates.append(self.update(self.actor, loss, experience.inputs, order))
            if epoch < critic_epochs:
                rows = experience.critic_inputs.rows
                updates.append(self.update(self.critic.optimiser, self.critic.loss, rows, order))
            yield updates

    def _scaled_rewards(self, rollout: Rollout) -> Array:
        rewards = self.reward_scaler(rollout) if self.ppo.scale_rewards else rollout.rewards
        self.critic.set_reward_unit(float(self.reward_scaler.sigma[0]))
        return rewards

    def _prepare(self, rollout: Rollout, rewards: Array) -> Experience:
        old, actions = rollout.rows(rollout.distributions), rollout.rows(rollout.actions)
        log_prob = self.policy.family.log_prob(torch.from_numpy(old), torch.from_numpy(actions))
        batch = {"old_distribution": old, "action": actions, "old_log_prob": log_prob.numpy()}
        inputs = rollout.inputs(self.policy), self.critic.inputs_of(rollout, rewards)
        experience = Experience(rollout, *inputs, batch, np.arange(rollout.size))
        batch["old_value"] = values = self._estimate(experience)
        experience.metrics["explained_variance"] = explained_variance(values, batch["return"])
        return experience

    def _estimate(self, experience: Experience) -> Floats:
        """Sets the batch's advantages and returns from the current critic. Returns the values."""
        advantages, values = self.critic.estimate(experience.critic_inputs)
        experience.batch["return"] = advantages + values
        if self.ppo.normalize_advantages:
            moments = SharedMoments(1, self.engine.group)
            moments.add(advantages[experience.chosen, None])
            standard = (advantages - moments.mean) / (moments.variance**0.5 + 1e-8)
            advantages = standard.astype(np.float32)
        experience.batch["advantage"] = advantages
        return values

    def _balance(self, experience: Experience, collect: Collect) -> Experience:
        """Advantages come from whole trajectories; only then are samples left out."""
        mode, size = self.balance.mode, experience.rollout.size
        while True:
            rollout, rewards = experience.rollout, experience.critic_inputs.rewards
            signal = (
                experience.batch["return"] if mode == "returns" else rollout.rows(rollout.rewards)
            )
            positive = signal.ravel() > 0
            must_end = rollout.size - size >= self.balance.waste_limit * size
            chosen = balanced(mode, positive, size, self.rng, must_end)
            # The ranks share their statistics of each rollout, so all go on until all have enough.
            if not self.engine.group.sum(chosen is None)[0] and chosen is not None:
                break
            more = collect()
            rewards = np.concatenate([rewards, self._scaled_rewards(more)])
            experience = self._prepare(rollout.followed_by(more), rewards)
        experience.chosen, positives = chosen, int(positive[chosen].sum())
        self._estimate(experience)
        counts = positives, size - positives, rollout.size - len(np.unique(chosen))
        experience.metrics |= dict(zip(COUNTS, counts, strict=True))
        return experience

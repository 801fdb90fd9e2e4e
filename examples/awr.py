"""Advantage-weighted regression (Peng et al. 2019), as a method of your own.

distill train-teacher --algo examples/awr.py:Awr --env CartPole-v1 --set awr.beta=0.5
"""

from dataclasses import asdict, dataclass

import numpy as np

import distill


class Awr(distill.Method):
    @dataclass
    class Settings:  # each is `awr.NAME` under --set, and in the run's config.toml
        beta: float = 1.0  # the temperature, in standard deviations of the advantage
        max_weight: float = 20.0
        rollouts: int = 8  # how many of the latest ones the replay buffer holds

    defaults = {  # for the settings that all methods share
        "steps": 100_000,
        "rollout.envs": 8,
        "rollout.steps": 256,
        "optim.epochs": 2,
        "optim.minibatch": 256,
        "optim.lr": 2e-3,
    }
    # What changes in training, and so goes into checkpoints:
    saved = ("actor", "critic", "statistics")  # the same on every worker
    per_rank = ("replay",)

    def __init__(self, setup):
        super().__init__(setup)  # gives self.policy, self.settings and self.rng
        self.actor = setup.optimiser("actor", self.policy.network)
        self.critic = distill.Critic(setup, self.policy)
        self.statistics = setup.statistics(self.policy)
        self.shared = setup.settings
        self.replay = []

    @classmethod
    def conflicts(cls, settings):
        awr = cls.section(settings)
        yield min(awr.beta, awr.max_weight, awr.rollouts) <= 0, "awr's settings must be above 0."
        yield settings.policy.memory != "none", "AWR trains on single steps. Leave out --memory."

    def gather(self, collect):
        rollout = collect()
        self.statistics.follow(rollout.inputs(self.policy))
        self.replay = [*self.replay, asdict(rollout)][-self.settings.rollouts :]

    def epochs(self):
        rollouts = [distill.Rollout(**fields) for fields in self.replay]
        unit = 1 - self.shared.ppo.gamma  # keeps the values as small as one step's reward
        seen = [self.critic.inputs_of(each, each.rewards * unit) for each in rollouts]
        states = np.concatenate([each.rows for each in seen])

        # Regress the critic on the buffer's TD(λ) returns.
        advantages, values = np.hstack([self.critic.estimate(each) for each in seen])
        batch = {"return": advantages + values, "old_value": values}
        yield from self.regress(self.critic.optimiser, self.critic.loss, states, batch)

        # Regress the policy on the buffer's actions, weighted by the new critic's advantages.
        advantages, _ = np.hstack([self.critic.estimate(each) for each in seen])
        exponents = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        exponents = np.minimum(exponents / self.settings.beta, np.log(self.settings.max_weight))
        self.weights = np.exp(exponents, dtype=np.float32)
        inputs = np.concatenate([each.inputs(self.policy) for each in rollouts])
        actions = np.concatenate([each.rows(each.actions) for each in rollouts])
        batch = {"action": actions, "weight": self.weights}
        yield from self.regress(self.actor, self.policy_loss, inputs, batch)

    def regress(self, optimiser, loss, inputs, batch):
        optim = self.shared.optim
        for _ in range(optim.epochs):
            order = self.rng.permutation(len(inputs))
            yield [distill.Update(optimiser, loss, inputs, batch, order, optim.minibatch)]

    def policy_loss(self, outputs, batch):
        """What to minimise, and metrics for each sample."""
        losses = -batch["weight"] * self.policy.family.log_prob(outputs, batch["action"])
        return losses.mean(), {"loss_policy": losses}

    def finish(self):
        return {"mean_weight": float(self.weights.mean())}

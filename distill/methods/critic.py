"""A value function and the advantages that it gives, for any method that learns from rewards."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from distill.arrays import Array, Floats, Tree
from distill.errors import InputError
from distill.kernels import losses
from distill.maths.returns import generalised_advantages
from distill.policies.heads import Head
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network, Normaliser, SharedTrunk
from distill.policies.view import parse_view
from distill.state import Stateful
from distill.training.method import Setup
from distill.training.rollout import Rollout
from distill.training.statistics import ObservationStatistics
from distill.training.update import Batch, Kernel, Loss, LossValue


@dataclass(frozen=True)
class ValueLoss(Loss):
    """The squared error from batch["return"]. With a `clip` it needs batch["old_value"] too."""

    weight: float
    clip: float = 0.0

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        values, returns = outputs[:, 0], batch["return"]
        error = (values - returns).square()
        if self.clip:
            clipped = values.clamp(batch["old_value"] - self.clip, batch["old_value"] + self.clip)
            error = error.maximum((clipped - returns).square())
        return self.weight * error.mean(), {"loss_value": error}

    def kernel(self) -> Kernel:
        fields = ("return", "old_value") if self.clip else ("return",)
        return Kernel(losses.squared_error, fields, [self.clip], ("loss_value",), self.weight)


class CriticInputs(NamedTuple):
    """A rollout as the critic sees it, prepared once for all of an iteration's estimates."""

    rollout: Rollout
    rewards: Array  # [time, environment]
    rows: Floats  # for each transition
    every: Floats  # for each step of each environment, and for the one after the last
    last: Floats  # for the end of each episode


class Critic(Stateful):
    """A network of its own, with the `ppo.*` settings, that sees what the policy's network does.

    With `observations.critic` it sees those elements of the observation instead.

    Public: `inputs_of`, `estimate`, `optimiser`, `loss` and `follow`.
    """

    outputs = 1

    def __init__(self, setup: Setup[Any], policy: NetworkPolicy) -> None:
        self.policy, self.engine, self.ppo = policy, setup.engine, setup.settings.ppo
        self.statistics: ObservationStatistics | None = None  # unless it shares the actor's
        self.loss: Loss = ValueLoss(self.ppo.value_weight, self.ppo.value_clip)
        view = parse_view(
            setup.observations.critic, policy.observation_space, "observations.critic"
        )
        self.columns = None if view is None else np.array(view)
        self._build(setup, len(view or ()))

    def _build(self, setup: Setup[Any], width: int = 0) -> None:
        actor, activation = self.policy.network, setup.settings.policy.activation
        width = width or (actor.inputs + actor.state_size) * bool(actor.state_size)
        normaliser = Normaliser(width) if width else actor.normaliser
        network = Network(normaliser, self.ppo.critic_hidden, activation, Head(self.outputs))
        network.initialise(setup.rng, last_gain=1.0)
        self.optimiser = setup.optimiser("critic", network, self.ppo.critic_lr)
        if width:
            self.statistics = ObservationStatistics(normaliser, True, self.engine.group)

    def features(self, observations: Floats, readings: Floats, states: Floats) -> Floats:
        if self.columns is not None:
            return observations.take(self.columns, axis=1)
        return self.policy.features(readings, states)[0]

    def inputs_of(self, rollout: Rollout, rewards: Array) -> CriticInputs:
        steps, envs = rollout.observations.shape[:2]
        seen = (rollout.observations, rollout.readings, rollout.states)
        every = self.features(*(array.reshape(steps * envs, array.shape[2]) for array in seen))
        last = self.features(rollout.last_observations, rollout.last_readings, rollout.last_states)
        rows = rollout.rows(every.reshape(steps, envs, every.shape[1]))
        return CriticInputs(rollout, rewards, rows, every, last)

    def estimate(self, inputs: CriticInputs) -> tuple[Floats, Floats]:
        """The advantage, by GAE, and the value of each transition. Their sum is its return."""
        rollout, (values, next_values) = inputs.rollout, self.values_along(inputs)
        gae_lambda = float(self.ppo.gae_lambda if self.ppo.returns == "gae" else 1)
        ends = rollout.terminated, rollout.done
        advantages = generalised_advantages(
            inputs.rewards, values, next_values, *ends, float(self.ppo.gamma), gae_lambda
        )
        return rollout.rows(advantages)[:, 0], rollout.rows(values)[:, 0]

    def values_along(self, inputs: CriticInputs) -> tuple[Floats, Floats]:
        """[time, environment]: the value of each step's state, and of the state that it led to."""
        every = self.values(inputs.every).reshape(-1, inputs.rollout.valid.shape[1])
        next_values = every[1:].copy()
        if len(inputs.last):
            next_values[inputs.rollout.done] = self.values(inputs.last)
        return every[:-1], next_values

    def set_reward_unit(self, unit: float) -> None:
        """PPO says what it divides the rewards by, for a critic that was trained before."""

    def values(self, rows: Floats) -> Floats:
        return self.engine.infer(self.optimiser.network, rows)[:, -1]

    def follow(self, inputs: CriticInputs) -> None:
        """After an update: add to the critic's input statistics, unless it shares the actor's."""
        if self.statistics is not None:
            self.statistics.follow(inputs.rows)

    def snapshot(self) -> Tree:
        statistics = {} if self.statistics is None else {"statistics": self.statistics.snapshot()}
        return self.optimiser.snapshot() | statistics

    def restore(self, saved: Tree) -> None:
        self.optimiser.restore(saved)
        if self.statistics is not None:
            self.statistics.restore(saved["statistics"])


class SharedCritic(Critic):
    """One more output of the actor's network, so that one optimiser trains both."""

    def _build(self, setup: Setup[Any], width: int = 0) -> None:
        if self.columns is not None:
            raise InputError(
                "a critic that shares the actor's layers, as with a CNN or ppo.shared_trunk, sees "
                "what the actor does. Set observations.critic to ''."
            )
        if self.ppo.critic_lr or self.ppo.critic_epochs:
            raise InputError(
                "a CNN shares its layers with its critic, which therefore has no optimiser of its "
                "own. Set ppo.critic_lr and ppo.critic_epochs to 0."
            )
        self.optimiser = setup.optimiser("actor", SharedTrunk(self.policy.network, setup.rng))

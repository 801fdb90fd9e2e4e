"""A critic and the advantages that it gives, for every method that learns from rewards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from distill.arrays import Array, Floats, Tree
from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.fused import losses
from distill.fused.compiler import address
from distill.fused.update import KernelLoss
from distill.maths.returns import generalised_advantages
from distill.methods.statistics import ObservationStatistics
from distill.policies.heads import Head
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network, Normaliser, SharedTrunk
from distill.settings.schema import PpoSettings, RewardLearning
from distill.training.engine import Engine
from distill.training.learner import Learner
from distill.training.lesson import Loss
from distill.training.rollout import Rollout


@dataclass(frozen=True)
class ValueLoss(Loss):
    """Targets are the return; with a `clip`, and then the old value."""

    weight: float
    clip: float = 0.0
    terms = ("loss_value",)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        values, returns = outputs[:, 0], targets[:, 0]
        error = (values - returns).square()
        if self.clip:
            clipped = values.clamp(targets[:, 1] - self.clip, targets[:, 1] + self.clip)
            error = error.maximum((clipped - returns).square())
        return self.weight * error.mean(), [error]

    def kernel(self) -> KernelLoss:
        knobs = np.array([self.clip] if self.clip else [], np.float32)
        return KernelLoss(address(losses.squared_error), knobs, float(self.weight), False)


@dataclass(frozen=True)
class JointLoss(Loss):
    """For a shared trunk. Its outputs and targets are the actor's, then the critic's."""

    actor: Loss
    critic: ValueLoss

    @property
    def terms(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.actor.terms + self.critic.terms

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        edge = -2 if self.critic.clip else -1
        actor_loss, actor_terms = self.actor(outputs[:, :-1], targets[:, :edge])
        critic_loss, critic_terms = self.critic(outputs[:, -1:], targets[:, edge:])
        return actor_loss + critic_loss, actor_terms + critic_terms


# Observations, the policy's readings of them and its states → the critic's inputs.
Look = Callable[[Floats, Floats, Floats], Floats]


class Critic:
    def __init__(
        self, learner: Learner, look: Look, statistics: ObservationStatistics | None = None
    ) -> None:
        """`statistics` are its own, if it does not share the actor's."""
        self.learner, self.look, self.statistics = learner, look, statistics

    @classmethod
    def beside(
        cls,
        policy: NetworkPolicy,
        engine: Engine,
        rng: np.random.Generator,
        settings: RewardLearning,
        outputs: int = 1,
    ) -> Self:
        """One that sees what the actor's network does, its cell's state included."""

        def look(observations: Floats, readings: Floats, states: Floats) -> Floats:
            return policy.features(readings, states)[0]

        actor = policy.network
        if settings.ppo.shared_trunk or actor.encoder:
            if settings.ppo.critic_lr or settings.ppo.critic_epochs:
                raise InputError(
                    "a CNN shares its layers with its critic, which so has no optimiser of its "
                    "own. Set ppo.critic_lr and ppo.critic_epochs to 0."
                )
            return cls(
                Learner("actor", SharedTrunk(actor, rng).to(engine.device), settings.optim), look
            )
        inputs = actor.inputs + actor.state_size if actor.state_size else actor.normaliser
        return cls._new(inputs, look, engine, rng, settings, outputs)

    @classmethod
    def privileged(
        cls,
        policy: NetworkPolicy,
        engine: Engine,
        rng: np.random.Generator,
        settings: RewardLearning,
    ) -> Self:
        """One that sees the whole, exact observation, whatever the actor does."""
        width = flat_size(policy.observation_space)
        return cls._new(width, lambda observations, *_: observations, engine, rng, settings)

    @classmethod
    def _new(
        cls,
        inputs: int | Normaliser,
        look: Look,
        engine: Engine,
        rng: np.random.Generator,
        settings: RewardLearning,
        outputs: int = 1,
    ) -> Self:
        normaliser = Normaliser(inputs) if isinstance(inputs, int) else inputs
        network = Network(
            normaliser, settings.ppo.critic_hidden, settings.policy.activation, Head(outputs)
        )
        network.initialise(rng, last_gain=1.0)
        learner = Learner(
            "critic", network.to(engine.device), settings.optim, settings.ppo.critic_lr
        )
        if normaliser is inputs:
            return cls(learner, look)
        return cls(learner, look, ObservationStatistics(normaliser, True, engine.team))

    def take(self, rollout: Rollout) -> None:
        self.rollout = rollout
        moments = (rollout.observations, rollout.readings, rollout.states)
        count = rollout.real.size + rollout.real.shape[1]
        self.every = self.look(*(array.reshape(count, array.shape[2]) for array in moments))
        self.last = self.look(rollout.last_observations, rollout.last_readings, rollout.last_states)
        self.inputs = rollout.rows(
            self.every.reshape(len(rollout.observations), -1, self.every.shape[1])
        )

    def estimate(
        self, engine: Engine, rewards: Array, settings: PpoSettings
    ) -> tuple[Floats, Floats]:
        """Advantages and values, [transitions, 1]."""
        rollout = self.rollout
        values, next_values = self.values_along(engine)
        gae_lambda = settings.gae_lambda if settings.returns == "gae" else 1
        advantages = generalised_advantages(
            rewards,
            values,
            next_values,
            rollout.terminated,
            rollout.done,
            float(settings.gamma),
            float(gae_lambda),
        )
        return rollout.rows(advantages), rollout.rows(values)

    def values_along(self, engine: Engine) -> tuple[Floats, Floats]:
        """[time, environment]: of each step's state, and of the one that it truly led to."""
        every = self.values(engine, self.every).reshape(-1, self.rollout.real.shape[1])
        next_values = every[1:].copy()
        if len(self.last):
            next_values[self.rollout.done] = self.values(engine, self.last)
        return every[:-1], next_values

    def values(self, engine: Engine, inputs: Floats) -> Floats:
        return engine.infer(self.learner.network, inputs)[:, -1]

    def finish(self) -> None:
        if self.statistics is not None:
            self.statistics.follow(self.inputs)

    def snapshot(self) -> Tree:
        own = {} if self.statistics is None else {"statistics": self.statistics.snapshot()}
        return self.learner.snapshot() | own

    def restore(self, saved: Tree) -> None:
        self.learner.restore(saved)
        if self.statistics is not None:
            self.statistics.restore(saved["statistics"])

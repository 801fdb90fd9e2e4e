"""A critic and the advantages that it gives, for every method that learns from rewards."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from distill.arrays import Array, Floats, Tree
from distill.envs.spaces import flat_size
from distill.fused.losses import SQUARED_ERROR
from distill.fused.update import KernelLoss
from distill.maths.returns import generalised_advantages
from distill.methods.statistics import ObservationStatistics
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Head, Network, Normaliser
from distill.settings.schema import PpoSettings, RewardLearning
from distill.training.engine import Engine
from distill.training.learner import Learner
from distill.training.lesson import Loss
from distill.training.rollout import Rollout


@dataclass(frozen=True)
class ValueLoss(Loss):
    weight: float
    terms = ("loss_value",)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        error = (outputs - targets).square().sum(-1)
        return self.weight * error.mean(), [error]

    def kernel(self) -> KernelLoss:
        return KernelLoss(SQUARED_ERROR, np.zeros(0, np.float32), float(self.weight), False)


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
    ) -> "Critic":
        """One that sees what the actor's network does, its cell's state included."""

        def look(observations: Floats, readings: Floats, states: Floats) -> Floats:
            return policy.features(readings, states)[0]

        actor = policy.network
        if actor.state_size:
            return cls._new(actor.inputs + actor.state_size, look, engine, rng, settings)
        return cls._new(actor.normaliser, look, engine, rng, settings)

    @classmethod
    def privileged(
        cls,
        policy: NetworkPolicy,
        engine: Engine,
        rng: np.random.Generator,
        settings: RewardLearning,
    ) -> "Critic":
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
    ) -> "Critic":
        normaliser = Normaliser(inputs) if isinstance(inputs, int) else inputs
        network = Network(
            normaliser, settings.ppo.critic_hidden, settings.policy.activation, Head(1)
        )
        network.initialise(rng, last_gain=1.0)
        learner = Learner("critic", network.to(engine.device), settings.optim)
        if normaliser is inputs:
            return cls(learner, look)
        return cls(learner, look, ObservationStatistics(normaliser, enabled=True))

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
        all_values = self.values(engine, self.every).reshape(-1, rollout.real.shape[1])
        values, next_values = all_values[:-1], all_values[1:].copy()
        if len(self.last):
            next_values[rollout.done] = self.values(engine, self.last)
        advantages = generalised_advantages(
            *(rewards, values, next_values, rollout.terminated, rollout.done),
            *(float(settings.gamma), float(settings.gae_lambda)),
        )
        return rollout.rows(advantages), rollout.rows(values)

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

"""A candidate's first weights: the best units of a wider network, fitted to labelled states."""

from dataclasses import dataclass

import numpy as np
import torch
from msgspec.structs import replace

from distill.arrays import Flags, Floats
from distill.evaluation.evaluator import Evaluator
from distill.methods.imitation.labels import bounded, mean_limits
from distill.methods.imitation.offline_fit import fit, mismatch
from distill.policies.actions import BoxActions
from distill.policies.file import copy_of
from distill.policies.heads import SharedSigma
from distill.policies.network_policy import NetworkPolicy
from distill.policies.pruning import prune_into
from distill.problem.problem import Problem
from distill.search.plan import Shape, is_within
from distill.seeds import TRAINING_SEEDS
from distill.settings.schema import PolicySettings, ShrinkSettings
from distill.training.engine import Engine
from distill.training.statistics import ObservationStatistics

_OFFLINE_UPDATES, _PRUNING_STATES = 4000, 4096
_VISIT_COPIES, _VISIT_STEPS = 16, 500
_DAGGER_ROUNDS, _DAGGER_STEPS = 3, 150
# PPO's first σ, as a share of the standard deviation of the teacher's actions. The teacher's own σ
# is often so wide that a small student would learn to survive it, and score less without it.
_EXPLORATION, _LEAST_SIGMA = 0.25, 0.01


@dataclass(frozen=True)
class StartingPoint:
    settings: ShrinkSettings
    problem: Problem
    engine: Engine
    rng: np.random.Generator
    inputs: Floats  # states that earlier candidates visited
    labels: Floats  # the teacher's distribution in each

    def to_distil(self, shapes: list[Shape], trained: list[NetworkPolicy]) -> NetworkPolicy:
        """The shape that fits the teacher best. Each is pruned from a wider `trained` one."""
        return self._best_fit(self.settings.policy, shapes, trained, self.inputs, self.labels)

    def to_finetune(self, shapes: list[Shape], parent: NetworkPolicy) -> NetworkPolicy:
        """The shape that fits the parent best, on the parent's own states.

        After fine-tuning, a small parent's behaviour suits few units better than the teacher's.
        """
        if not parent.network.is_mlp or not len(self.labels):
            return copy_of(parent)
        sigma = self._exploration()
        source = next(iter(self.problem.disturbed_sources.values()))

        def visited(acting: NetworkPolicy, steps: int) -> tuple[Floats, Floats]:
            seed = int(self.rng.integers(*TRAINING_SEEDS))
            noise = None if sigma is None else _ActionNoise(sigma, self.rng)
            with Evaluator(source, self.engine, self.settings, _VISIT_COPIES, seed) as evaluator:
                inputs = self.rng.permutation(evaluator.visit(acting, steps, noise).inputs(acting))
            labels = self.engine.infer(parent.network, inputs)
            labels = bounded(labels, mean_limits(parent.actions, clip_mean=True))
            if sigma is not None:
                labels[:, len(sigma) :] = np.log(sigma)
            return inputs, labels

        labelled = [visited(parent, _VISIT_STEPS)]
        settings = replace(self.settings.policy, sigma="shared")
        policy = self._best_fit(settings, shapes, [parent], *labelled[0])
        for _ in range(_DAGGER_ROUNDS):  # its own errors lead to states that the parent avoids
            labelled.append(visited(policy, _DAGGER_STEPS))
            inputs, labels = map(np.concatenate, zip(*labelled, strict=True))
            fit(
                self.engine,
                policy.network,
                policy.actions,
                inputs,
                labels,
                _OFFLINE_UPDATES,
                self.rng,
            )
        head = policy.network.head
        if sigma is not None and isinstance(head, SharedSigma):
            head.log_sigma.data.copy_(torch.from_numpy(np.log(sigma)))
        return policy

    def _exploration(self) -> Floats | None:
        actions = self.problem.actions
        if not isinstance(actions, BoxActions):
            return None
        means = actions.family.mode(self.labels).clip(*actions.limits)
        sigma: Floats = np.maximum(_EXPLORATION * means.std(0), _LEAST_SIGMA)
        return sigma

    def _best_fit(
        self,
        settings: PolicySettings,
        shapes: list[Shape],
        trained: list[NetworkPolicy],
        inputs: Floats,
        labels: Floats,
    ) -> NetworkPolicy:
        policies = [
            self._pruned(replace(settings, hidden=each), trained, inputs) for each in shapes
        ]
        if not len(labels):
            return policies[0]
        for policy in policies:
            policy.network.to(self.engine.device)
            updates = _OFFLINE_UPDATES // (1 if policy.network.is_mlp else 20)  # a CNN's are slow
            fit(self.engine, policy.network, policy.actions, inputs, labels, updates, self.rng)
        return min(
            policies,
            key=lambda p: mismatch(p.actions, self.engine.infer(p.network, inputs), labels),
        )

    def _pruned(
        self, settings: PolicySettings, trained: list[NetworkPolicy], inputs: Floats
    ) -> NetworkPolicy:
        """Unless one of `trained` is wider, its weights are random."""
        policy = self.problem.new_student(settings, self.settings.sensors, self.rng)
        wider = [each for each in trained if is_within(settings.hidden, each.architecture.hidden)]
        if len(inputs) and wider and policy.network.is_mlp:
            prune_into(policy.network, wider[0].network, inputs[:_PRUNING_STATES])
        elif len(inputs):
            ObservationStatistics(policy.network.normaliser, settings.normalize).follow(inputs)
        return policy


@dataclass(frozen=True)
class _ActionNoise:
    sigma: Floats
    rng: np.random.Generator

    def override(self, observations: Floats, starts: Flags, actions: Floats) -> Floats:
        return actions + self.sigma * self.rng.standard_normal(actions.shape, np.float32)

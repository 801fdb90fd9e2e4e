"""Training and judging one candidate."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from distill.arrays import Array, Floats
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.jobs.arena import SELECTION_SEED, Arena
from distill.jobs.baseline import Baseline
from distill.jobs.shrink.plan import Candidate, Shape, Verdict
from distill.maths.score import score
from distill.methods.buffer import Buffer
from distill.methods.distillation import Distillation
from distill.methods.offline import fit, mismatch
from distill.methods.statistics import ObservationStatistics
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.pruning import prune_into
from distill.settings.schema import ShrinkSettings
from distill.training.engine import Engine
from distill.training.loop import Loop

_BORROWED_STATES = 30_000  # from the pool; more would drown the candidate's own
_AUDITION_UPDATES = 4000
_FIRST_EPISODES = 12
_HOPELESS_GAP = 0.25


@dataclass(frozen=True)
class Outcome:
    candidate: Candidate
    policy: NetworkPolicy
    rows: list[Mapping[str, float]]
    states: list[Floats]  # that it visited, and their labels


@dataclass(frozen=True)
class Trials:
    """What all candidates share. Several trials may read it at once."""

    settings: ShrinkSettings
    source: EnvSource
    teacher: Policy
    baseline: Baseline
    pool: Buffer
    parents: list[tuple[Candidate, NetworkPolicy]]

    def run(
        self,
        engine: Engine,
        shapes: list[Shape],
        rung: int,
        effort: int,
        number: int,
        must_stop: Callable[[], bool],
    ) -> Outcome:
        rng = np.random.default_rng([self.settings.seed, number])
        picks = rng.permutation(len(self.pool))[:_BORROWED_STATES]
        borrowed = [column[picks] for column in self.pool.columns]
        policy = self._audition(engine, shapes, borrowed, rng)
        # Once its weights fit them, its statistics stay.
        own = replace(
            self.settings.policy, normalize=self.settings.policy.normalize and not len(picks)
        )
        settings = replace(self.settings, steps=self.settings.steps << effort, policy=own)
        method = Distillation(policy, self.teacher, engine, rng, settings)
        if len(picks):
            method.buffer.add(*borrowed)
        rows, rollout = [], settings.rollout
        with make_envs(self.source, rollout.envs, engine.threads, rollout.backend) as envs:
            for iteration in Loop(method, envs, engine, rng, settings):
                rows.append(iteration.metrics)
                if must_stop():
                    break
        is_intact = method.buffer.added == len(method.buffer)
        states = [column[len(picks) * is_intact :] for column in method.buffer.columns]
        return Outcome(self._judge(engine, policy, rung, effort), policy, rows, states)

    def _audition(
        self, engine: Engine, shapes: list[Shape], borrowed: list[Floats], rng: np.random.Generator
    ) -> NetworkPolicy:
        """The shape that best fits the pool's states. That takes no simulation, so it is cheap."""
        observations, labels = borrowed
        policies = [self._newborn(shape, observations, rng) for shape in shapes]
        if not len(labels):
            return policies[0]
        for policy in policies:
            policy.network.to(engine.device)
            fit(engine, policy, observations, labels, _AUDITION_UPDATES, rng)
        return min(
            policies,
            key=lambda p: mismatch(p.actions, engine.infer(p.network, observations), labels),
        )

    def _newborn(
        self, hidden: Shape, observations: Floats, rng: np.random.Generator
    ) -> NetworkPolicy:
        teacher, settings = self.teacher, replace(self.settings.policy, hidden=hidden)
        policy = NetworkPolicy.untrained(
            teacher.observation_space, teacher.actions, self.source, settings, rng
        )
        wider = [
            (candidate, parent)
            for candidate, parent in self.parents
            if len(candidate.hidden) == len(hidden)
            and all(a >= b for a, b in zip(candidate.hidden, hidden, strict=True))
            and candidate.verdict != "hopeless"
        ]
        if len(observations) and wider:
            _, parent = min(wider, key=lambda pair: (pair[0].parameters, -pair[0].score))
            prune_into(policy.network, parent.network, observations[:4096])
        elif len(observations):
            ObservationStatistics(policy.network.normaliser, settings.normalize).follow(
                observations
            )
        return policy

    def _judge(self, engine: Engine, policy: NetworkPolicy, rung: int, effort: int) -> Candidate:
        keep, episodes = self.settings.shrink.keep, self.settings.shrink.episodes
        returns = self._play(engine, policy, 0, min(_FIRST_EPISODES, episodes))
        teacher, random = self.baseline.teacher.mean(), self.baseline.random.mean()
        value = low = high = float((returns.mean() - random) / (teacher - random))
        # Starts differ in difficulty, so the paired score can speak for it too.
        paired = score(
            returns, self.baseline.teacher[: len(returns)], self.baseline.random[: len(returns)]
        )
        verdict: Verdict = "hopeless"
        if max(value, paired.value if paired else math.inf) >= min(keep, 1) - _HOPELESS_GAP:
            if len(returns) < episodes:
                rest = self._play(engine, policy, len(returns), episodes - len(returns))
                returns = np.concatenate([returns, rest])
            result = self.baseline.judge(returns)
            value, (low, high) = result["score"], result["score_interval"]
            # Confirmation has more episodes, and so a narrower interval; the rest is for luck.
            narrowing = min(1.0, 1.3 * math.sqrt(episodes / self.settings.eval.episodes))
            verdict = "promising" if value - narrowing * (value - low) >= keep else "short"
        shape = policy.architecture.hidden
        return Candidate(
            shape, policy.parameters, rung, effort, value, low, high, len(returns), verdict
        )

    def _play(self, engine: Engine, policy: NetworkPolicy, first: int, count: int) -> Array:
        with Arena(self.source, engine, self.settings, count, SELECTION_SEED + first) as arena:
            return arena.returns(policy)

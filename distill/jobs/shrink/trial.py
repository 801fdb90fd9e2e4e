"""Training and judging one candidate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from distill.arrays import Array, Floats
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.jobs.arena import SELECTION_SEED, Arena
from distill.jobs.baseline import Baseline
from distill.jobs.shrink.plan import EFFORT_GROWTH, Shape
from distill.maths.score import expected_margin, forecast
from distill.methods.buffer import Buffer
from distill.methods.distillation import Distillation
from distill.methods.finetuning import Finetuning
from distill.methods.fitting import fit, mismatch
from distill.methods.labels import Labeller
from distill.methods.statistics import ObservationStatistics
from distill.policies.file import copy_of
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.pruning import prune_into
from distill.runs.shapes import Candidate, Verdict
from distill.settings.schema import ShrinkSettings
from distill.training.engine import Engine
from distill.training.loop import Loop
from distill.training.method import Method

_BORROWED_STATES = 30_000  # from the pool; more would drown the candidate's own
_AUDITION_UPDATES = 4000
_FIRST_EPISODES = 12
_HOPELESS_GAP, _RESCUE_GAP = 0.25, 0.1  # below the score to keep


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
        is_pioneer = not len(picks)  # with nothing to start from, it trains twice as long
        # Once a candidate's weights fit its statistics, those stay.
        own = replace(self.settings.policy, normalize=self.settings.policy.normalize and is_pioneer)
        steps = round(self.settings.steps * EFFORT_GROWTH**effort) * (1 + is_pioneer)
        settings = self._for(steps, policy=own)
        method = Distillation(policy, self.teacher, engine, rng, settings)
        if not is_pioneer:
            method.buffer.add(*borrowed)
        rows, is_whole = self._train(method, engine, rng, settings, must_stop)
        candidate, taken = self._judge(engine, policy, rung, effort), int(rows[-1]["steps"])
        if not is_whole and not candidate.passes:
            candidate.verdict = "unfinished"
        # Falling teaches little: pass on nothing of the hopeless, nor a pioneer's first steps.
        count = taken * 3 // 4 if is_pioneer else taken
        is_useful = candidate.verdict != "hopeless" or (is_pioneer and rung > 0)
        # Nor can one recurrent cell learn from another's states.
        is_useful = is_useful and not method.buffer.is_recurrent
        states = method.buffer.newest(min(count, len(method.buffer))) if is_useful else []
        outcome = Outcome(candidate, policy, rows, states)
        is_near = (
            candidate.verdict == "short"
            and candidate.score > min(settings.shrink.keep, 1) - _RESCUE_GAP
        )
        if is_near and self.settings.finetune.steps:
            return self._rescue(outcome, engine, rng, must_stop)
        return outcome

    def _rescue(
        self, near: Outcome, engine: Engine, rng: np.random.Generator, must_stop: Callable[[], bool]
    ) -> Outcome:
        """Fine-tunes a copy, which takes the candidate's place only if it does better."""
        settings = self._for(self.settings.finetune.steps)
        teacher = self.teacher
        before = near.candidate
        policy = copy_of(near.policy)
        label = Labeller(
            teacher, engine.forward(teacher), settings.rollout.envs, settings.student.clip_mean
        )
        method = Finetuning(policy, label, engine, rng, settings)
        more = self._train(method, engine, rng, settings, must_stop)[0]
        rows = near.rows + [{**row, "steps": near.rows[-1]["steps"] + row["steps"]} for row in more]
        after = self._judge(engine, policy, before.rung, before.effort)
        after.finetuned = True
        if (after.passes, after.score) > (before.passes, before.score):
            return Outcome(after, policy, rows, near.states)
        return Outcome(before, near.policy, rows, near.states)

    def _for(self, steps: int, **changes: Any) -> ShrinkSettings:
        """The settings of one stage of this many steps."""
        finetune = replace(self.settings.finetune, steps=0)
        return replace(self.settings, steps=steps, finetune=finetune, **changes)

    def _train(
        self,
        method: Method,
        engine: Engine,
        rng: np.random.Generator,
        settings: ShrinkSettings,
        must_stop: Callable[[], bool],
    ) -> tuple[list[Mapping[str, float]], bool]:
        """Its rows of metrics, and whether it got to its end."""
        rows, rollout = [], settings.rollout
        with make_envs(self.source, rollout.envs, engine.threads, rollout.backend) as envs:
            for iteration in Loop(method, envs, engine, rng, settings):
                rows.append(iteration.metrics)
                if must_stop():
                    break
        return rows, iteration.steps >= iteration.total_steps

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
            updates = _AUDITION_UPDATES // (1 if policy.network.is_mlp else 20)  # a CNN's are slow
            fit(engine, policy.network, policy.actions, observations, labels, updates, rng)
        return min(
            policies,
            key=lambda p: mismatch(p.actions, engine.infer(p.network, observations), labels),
        )

    def _newborn(
        self, hidden: Shape, observations: Floats, rng: np.random.Generator
    ) -> NetworkPolicy:
        teacher, settings = self.teacher, replace(self.settings.policy, hidden=hidden)
        policy = NetworkPolicy.untrained(
            teacher.observation_space,
            teacher.actions,
            self.source,
            settings,
            rng,
            self.settings.sensors,
        )
        wider = [
            (candidate, parent)
            for candidate, parent in self.parents
            if len(candidate.hidden) == len(hidden)
            and all(a >= b for a, b in zip(candidate.hidden, hidden, strict=True))
            and candidate.verdict != "hopeless"
        ]
        if len(observations) and wider and policy.network.is_mlp:
            _, parent = min(wider, key=lambda pair: (pair[0].parameters, -pair[0].score))
            prune_into(policy.network, parent.network, observations[:4096])
        elif len(observations):
            ObservationStatistics(policy.network.normaliser, settings.normalize).follow(
                observations
            )
        return policy

    def _judge(self, engine: Engine, policy: NetworkPolicy, rung: int, effort: int) -> Candidate:
        """Plays ever more episodes, for as long as the candidate may still pass."""
        keep, episodes = self.settings.shrink.keep, self.settings.shrink.episodes
        returns, hopeless = np.zeros(0), min(keep, 1) - _HOPELESS_GAP
        for total in sorted({min(_FIRST_EPISODES, episodes), episodes // 2, episodes}):
            more = self._play(engine, policy, len(returns), total - len(returns))
            returns = np.append(returns, more)
            value, error, spread = forecast(returns, self.baseline.teacher, self.baseline.floor)
            needed = keep + expected_margin(spread, self.settings.eval.episodes)
            if value < hopeless or value + error < needed:
                break
        verdict: Verdict = "hopeless" if value < hopeless else "short"
        if len(returns) == episodes and value - 0.5 * error >= needed:
            verdict = "promising"
        paired = self.baseline.score(returns)
        # On a few episodes the teacher may have no clear lead; then nothing is known of the score.
        low, high = (paired and paired.interval) or (0.0, 1.0)
        figures = value, min(low, value), max(high, value), len(returns)
        return Candidate(
            policy.architecture.hidden, policy.parameters, rung, effort, *figures, verdict
        )

    def _play(self, engine: Engine, policy: NetworkPolicy, first: int, count: int) -> Array:
        with Arena(self.source, engine, self.settings, count, SELECTION_SEED + first) as arena:
            return arena.returns(policy)

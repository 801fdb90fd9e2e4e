"""Training and scoring one candidate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from distill.arrays import Floats
from distill.evaluation.conditions import with_mixtures
from distill.jobs.shrink.judge import Judge
from distill.jobs.shrink.plan import EFFORT_GROWTH, Shape
from distill.methods.imitation.distillation import Distillation
from distill.methods.imitation.finetuning import finetuning
from distill.methods.imitation.labels import Labeller
from distill.methods.imitation.offline_fit import fit, mismatch
from distill.methods.imitation.several_teachers import distillation
from distill.policies.cases import Cases
from distill.policies.file import copy_of
from distill.policies.network_policy import NetworkPolicy
from distill.policies.pruning import prune_into
from distill.runs.shapes import Candidate
from distill.settings.schema import ShrinkSettings
from distill.training.buffer import Buffer
from distill.training.engine import Engine
from distill.training.loop import open_loop
from distill.training.method import Method, Setup
from distill.training.statistics import ObservationStatistics

_POOL_STATES = 30_000  # taken from the pool; more would outnumber those that the candidate visits
_OFFLINE_STEPS, _CALIBRATION_STATES = 4000, 4096
_FINETUNE_GAP = 0.1  # below the score to keep


@dataclass(frozen=True)
class TrialResult:
    candidate: Candidate
    policy: NetworkPolicy
    rows: list[Mapping[str, float]]
    states: list[Floats]  # the inputs that the candidate visited, and the teacher's labels


@dataclass(frozen=True)
class Trials:
    """Trains candidates. Its fields are only read, so several trials may run at once."""

    settings: ShrinkSettings
    cases: Cases
    judge: Judge
    pool: Buffer
    parents: list[tuple[Candidate, NetworkPolicy]]

    def run(
        self,
        engine: Engine,
        shapes: list[Shape],
        size: int,
        effort: int,
        number: int,
        must_stop: Callable[[], bool],
    ) -> TrialResult:
        rng = np.random.default_rng([self.settings.seed, number])
        picks = rng.permutation(len(self.pool))[:_POOL_STATES]
        pooled = [column[picks] for column in self.pool.columns]
        policy = self._fit_offline(engine, shapes, pooled, rng)
        is_first = not len(picks)  # with nothing to start from, it trains twice as long
        # Observation statistics stay fixed once weights have been fitted to them.
        normalize = self.settings.policy.normalize and is_first
        steps = round(self.settings.steps * EFFORT_GROWTH**effort) * (1 + is_first)
        policy_settings = replace(self.settings.policy, normalize=normalize)
        settings = self._stage_settings(steps, policy=policy_settings)

        def build(setup: Setup[ShrinkSettings]) -> Distillation:
            method = distillation(setup, policy, self.cases.labelling_teachers())
            if not is_first:
                method.buffer.add_episodes(pooled[0], pooled[1], np.ones(len(picks), bool))
            return method

        method, rows, finished = self._train(build, engine, rng, settings, must_stop)
        candidate, taken = self._evaluate(engine, policy, size, effort), int(rows[-1]["steps"])
        if not finished and not candidate.passes:
            candidate.verdict = "unfinished"
        # The states of a hopeless or barely trained policy are of little use to other candidates.
        count = taken * 3 // 4 if is_first else taken
        is_useful = candidate.verdict != "hopeless" or (is_first and size > 0)
        # Nor can one recurrent cell learn from another's states.
        is_useful = is_useful and not method.buffer.is_recurrent
        states = method.buffer.newest(min(count, len(method.buffer)))[:2] if is_useful else []
        outcome = TrialResult(candidate, policy, rows, states)
        is_near = candidate.score > min(settings.shrink.keep, 1) - _FINETUNE_GAP
        if candidate.verdict == "short" and is_near and self.settings.finetune.steps:
            outcome = self._finetune(outcome, engine, rng, must_stop)
        if self.judge.form.has_target:
            inputs = method.buffer.newest(min(_CALIBRATION_STATES, len(method.buffer)))[0]
            self._measure(outcome, inputs)
        return outcome

    def _measure(self, outcome: TrialResult, inputs: Floats) -> None:
        form, candidate = self.judge.form, outcome.candidate
        cost = form.cost(outcome.policy, inputs)
        candidate.flash_bytes, candidate.instructions = cost["flash_bytes"], cost["instructions"]
        if not form.fits(cost):
            candidate.verdict = "too costly"

    def _finetune(
        self,
        near: TrialResult,
        engine: Engine,
        rng: np.random.Generator,
        must_stop: Callable[[], bool],
    ) -> TrialResult:
        """Fine-tunes a copy, which takes the candidate's place only if it does better."""
        settings = self._stage_settings(self.settings.finetune.steps)
        before, policy = near.candidate, copy_of(near.policy)
        teacher = Labeller.of(self.cases.taught[0].teacher, engine, settings)
        build = partial(finetuning, policy=policy, teacher=teacher)
        more = self._train(build, engine, rng, settings, must_stop)[1]
        rows = near.rows + [{**row, "steps": near.rows[-1]["steps"] + row["steps"]} for row in more]
        after = self._evaluate(engine, policy, before.size, before.effort)
        after.finetuned = True
        if (after.passes, after.score) > (before.passes, before.score):
            return TrialResult(after, policy, rows, near.states)
        return TrialResult(before, near.policy, rows, near.states)

    def _stage_settings(self, steps: int, **changes: Any) -> ShrinkSettings:
        """The settings of one stage of this many steps."""
        finetune = replace(self.settings.finetune, steps=0)
        return replace(self.settings, steps=steps, finetune=finetune, **changes)

    def _train(
        self,
        build: Callable[[Setup[Any]], Method],
        engine: Engine,
        rng: np.random.Generator,
        settings: ShrinkSettings,
        must_stop: Callable[[], bool],
    ) -> tuple[Any, list[Mapping[str, float]], bool]:
        """Train. Returns the method, its rows of metrics, and whether it took all its steps."""
        rows, source = [], with_mixtures(self.cases.sources, settings.robust)
        with open_loop(build, settings, source, engine, rng) as loop:
            for iteration in loop:
                rows.append(iteration.metrics)
                if must_stop():
                    break
        return loop.method, rows, iteration.steps >= iteration.total_steps

    def _fit_offline(
        self, engine: Engine, shapes: list[Shape], pooled: list[Floats], rng: np.random.Generator
    ) -> NetworkPolicy:
        """Fit each shape to the pool's states, which needs no simulation, and return the best."""
        observations, labels = pooled
        policies = [self._initial_policy(shape, observations, rng) for shape in shapes]
        if not len(labels):
            return policies[0]
        for policy in policies:
            policy.network.to(engine.device)
            updates = _OFFLINE_STEPS // (1 if policy.network.is_mlp else 20)  # a CNN's are slow
            fit(engine, policy.network, policy.actions, observations, labels, updates, rng)
        return min(
            policies,
            key=lambda p: mismatch(p.actions, engine.infer(p.network, observations), labels),
        )

    def _initial_policy(
        self, hidden: Shape, observations: Floats, rng: np.random.Generator
    ) -> NetworkPolicy:
        settings = replace(self.settings.policy, hidden=hidden)
        policy = self.cases.new_student(settings, self.settings.sensors, rng)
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
            statistics = ObservationStatistics(policy.network.normaliser, settings.normalize)
            statistics.follow(observations)
        return policy

    def _evaluate(self, engine: Engine, policy: NetworkPolicy, size: int, effort: int) -> Candidate:
        found = self.judge.screen(engine, policy, [each for each, _ in self.parents])
        hidden = policy.architecture.hidden
        return Candidate(hidden, policy.parameters, size, effort, **found._asdict())

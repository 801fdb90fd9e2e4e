"""The search: rounds of candidates, and confirmations on fresh episodes."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cache
from time import perf_counter

import msgspec
from msgspec.structs import replace

from distill.arrays import Array, Tree
from distill.envs.make import is_batched
from distill.envs.mujoco.task import MujocoTask
from distill.importers.function import CodePolicy
from distill.methods.imitation.labelled_buffer import buffer_rows
from distill.policies.architecture import Architecture
from distill.policies.file import policy_tree, rebuild_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.view import view_of
from distill.problem.problem import Problem
from distill.reports.search import candidate_words, condition_words
from distill.runs.shapes import Candidate
from distill.search.confirmations import Confirmations
from distill.search.exported import features
from distill.search.finetuning_plan import FinetuningPlan
from distill.search.judge import Judge
from distill.search.pausing import in_slices
from distill.search.plan import (
    EFFORT_GROWTH,
    Attempt,
    Shape,
    Sizes,
    next_sizes,
    sizes_passed_over,
    to_confirm,
    unexplored,
)
from distill.search.trial import PastCandidates, Trial
from distill.settings.schema import ShrinkSettings
from distill.training.buffer import Buffer
from distill.training.engine import Engine
from distill.training.loop import Iteration
from distill.training.progress import Progress

log = logging.getLogger(__name__)

Rows = list[Mapping[str, float]]  # of metrics

_COUNTERS = ("effort", "round_seconds", "finetuning_seconds", "confirm_seconds", "round_started")
_MOST_AT_ONCE = 8
_ROOM_FOR_A_SLOWER_ROUND = 1.1
_LEFT_OPEN = 3  # a pass ends with this many sizes undecided, for fine-tuning or the next pass


class Search:
    def __init__(
        self,
        settings: ShrinkSettings,
        problem: Problem,
        engine: Engine,
        judge: Judge,
    ) -> None:
        self.settings, self.problem, self.engine = settings, problem, engine
        (space, sensors), actions = problem.student_inputs(settings.sensors), problem.actions
        view = view_of(sensors, space)

        def architecture(hidden: Shape) -> Architecture:
            return Architecture.of(replace(settings.policy, hidden=hidden), space, view)

        self.parameters = cache(lambda hidden: architecture(hidden).parameters(space, actions))
        self.form = form = judge.form
        self.objective = form.objective if form.has_target else "parameters"
        self._plan(form.fit_cost_model() if form.has_target else {})
        width = architecture(()).width(space, actions)
        capacity = buffer_rows(settings.student.buffer, width, bool(architecture(()).image))
        # The labelled states that earlier candidates visited, which later ones start from.
        self.pool = Buffer(capacity, width, actions.family.width)
        self.tried: list[tuple[Candidate, NetworkPolicy]] = []
        self.judge, self.past = judge, PastCandidates(self.tried, self.pool, {})
        self.trials: list[Trial] = []  # of the round under way
        self.confirmations = Confirmations(judge, engine, self.tried, self.objective)
        self.effort, self.progress, self.has_trained = 0, Progress(), False
        self.round_seconds = 0.0  # of the last distilling round, scaled to the first pass's steps
        self.finetuning_seconds = 0.0  # of the last fine-tuning round, or else an estimate
        self.confirm_seconds = 0.0  # of the last confirmation; before any, the job's estimate
        self.round_started = 0.0
        # Users' code may not be safe in threads, and would hold the interpreter's lock anyway.
        self.is_parallel = all(
            is_batched(case.source, settings.rollout.backend, MujocoTask)
            and not isinstance(case.teacher, CodePolicy)
            for case in problem.cases
        )

    def _plan(self, cost_model: dict[str, Array]) -> None:
        """Order the shapes by their cost. A checkpoint keeps the model, and so their numbers."""

        def costs(hidden: Shape) -> Tree:
            count = self.parameters(hidden)
            x = features(hidden, count)
            return {"parameters": count} | {key: each @ x for key, each in cost_model.items()}

        def cost(hidden: Shape) -> float:
            return float(costs(hidden)[self.objective])

        sizes = Sizes(
            self.parameters,
            self.problem.teacher_parameters,
            cost,
            lambda h: self.form.fits(costs(h)),
        )
        self.cost_model, self.shapes = cost_model, sizes.shapes()

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for candidate, _ in self.tried]

    def __iter__(self) -> Iterator[Iteration]:
        """An iteration after each round, and wherever else a checkpoint is due.

        `new_rows` has its metrics, if any.
        """
        for rows in self._search():
            self.new_rows, self.progress.seconds = rows, self._elapsed()
            steps, seconds = self.progress.steps, self.progress.seconds
            expected = round(steps * max(1, self.settings.shrink.seconds / seconds))
            yield Iteration(len(self.tried), steps, expected, seconds, (rows or [{}])[-1])

    def _search(self) -> Iterator[Rows]:
        self._origin = perf_counter() - self.progress.seconds
        if self.trials:
            yield from self._round()
        elif self.confirmations.begun:
            yield from self._confirm(self.confirmations.begun["candidate"])
        while True:
            attempts, waiting = self._next_attempts(), to_confirm(self.candidates, self.objective)
            affordable = self._within_the_budget(attempts)
            if affordable:
                numbered = enumerate(affordable, len(self.tried))
                self.trials = [Trial(each, i, self.judge, self.past) for i, each in numbered]
                self.round_started = self._elapsed()
                yield from self._round()
            # A round that was cut off has used a little of the time that it left for this.
            elif waiting is not None and self._seconds_left() >= self.confirm_seconds / 2:
                yield from self._confirm(waiting)
            else:
                break
        if attempts:
            log.info("The search's total of %g s is spent.", self.settings.shrink.seconds)
        yield from self._last_confirmations()

    def conclude(self) -> Tree:
        """The confirmation of the smallest candidate that passed, or else the best that failed."""
        if not self.confirmations.final:  # a callback stopped the search
            list(self._last_confirmations())
        self.progress.seconds = self._elapsed()
        return self.confirmations.final

    def unexplored_sizes(self, winner: Candidate) -> Tree:
        """The parameter counts below the winner's that were never tried, or are undecided."""
        tried, finetunes = self.candidates, self.settings.finetune.steps
        improving = self._finetuning_plan().improving(tried) if finetunes else []
        rising = {tried[number].size for number in improving}
        untried, undecided = (
            [max(map(self.parameters, self.shapes[size])) for size in sizes]
            for sizes in unexplored(tried, winner, self.settings.shrink.keep, rising)
        )
        return {"untried": untried, "undecided": undecided}

    def best_so_far(self) -> NetworkPolicy | None:
        """The smallest candidate that passes, or else the one with the best score."""
        ranked = sorted(
            self.tried,
            key=lambda t: (
                (0, t[0].cost(self.objective))
                if t[0].passes
                else (1 + (t[0].verdict == "too costly"), -t[0].score)
            ),
        )
        return ranked[0][1] if ranked else None

    def snapshot(self) -> Tree:
        return {
            "counters": {name: getattr(self, name) for name in _COUNTERS} | asdict(self.progress),
            "tried": [[msgspec.to_builtins(c), policy_tree(p)] for c, p in self.tried],
            "critics": self.past.critics,
            "trials": [each.snapshot() for each in self.trials],
            "confirmations": self.confirmations.done,
            "begun_confirmation": self.confirmations.begun,
            "judge": self.judge.snapshot(),
            "pool": self.pool.snapshot(),
            "cost_model": self.cost_model,
        }

    def start(self, saved: Tree | None) -> None:
        if saved is None:
            return
        self.progress = Progress(saved["counters"]["steps"], seconds=saved["counters"]["seconds"])
        for name in _COUNTERS:
            setattr(self, name, saved["counters"][name])
        for candidate, policy in saved["tried"]:
            self.tried.append((msgspec.convert(candidate, Candidate), rebuild_policy(policy)))
        self.past.critics.update(saved["critics"])
        for number, each in enumerate(saved["trials"], len(self.tried)):
            attempt = msgspec.convert(each["attempt"], Attempt)
            trial = Trial(attempt, number, self.judge, self.past)
            self.trials.append(trial)
            trial.restore(each)
        self.confirmations.restore(saved["confirmations"], saved["begun_confirmation"])
        self.pool.restore(saved["pool"])
        if saved["cost_model"]:
            self._plan(saved["cost_model"])

    def _next_attempts(self) -> list[Attempt]:
        """Distil, then fine-tune. If no fine-tuned candidate passes, do both again."""
        settings, tried = self.settings, self.candidates
        if not tried:
            return self._first_round()
        count = min(self.engine.threads, _MOST_AT_ONCE) if self.is_parallel else 1
        plan, has_begun = self._finetuning_plan(), any(each.finetuned for each in tried)
        # In a slow environment, the budget may have room for distillation alone.
        finetunes = settings.finetune.steps > 0 and (has_begun or self._finetuning_share() > 0)
        prunes = finetunes and plan.can_prune
        only_finetunes = prunes and any(each.finetuned and each.passes for each in tried)
        while True:
            effort, is_last = self.effort, self.effort >= settings.shrink.efforts - 1
            left_open, keep = 0 if is_last else _LEFT_OPEN, settings.shrink.keep
            sizes = next_sizes(tried, effort, len(self.shapes), count, left_open, keep)
            if sizes and not only_finetunes:
                return self._to_distil(sizes)
            finetuned = plan.next(tried, effort, count) if finetunes else None
            if finetuned:
                return finetuned
            if only_finetunes:
                return self._to_distil(sizes_passed_over(tried, effort, count, keep))
            if is_last:
                return []
            self.effort += 1

    def _to_distil(self, sizes: list[int]) -> list[Attempt]:
        return [Attempt(each, self.shapes[each], self.effort, len(self.pool) > 0) for each in sizes]

    def _finetuning_plan(self) -> FinetuningPlan:
        can_prune = self.tried[0][1].network.is_mlp
        return FinetuningPlan(self.shapes, self.judge.needed(), self.objective, can_prune)

    def _first_round(self) -> list[Attempt]:
        """The first round: a linear policy, and one large enough to visit good states."""
        first = self.settings.policy.hidden
        wanted = self.parameters(first)
        tops = [max(map(self.parameters, shapes)) for shapes in self.shapes]
        size = next((i for i, top in enumerate(tops) if top >= wanted), len(tops) - 1)
        shapes = [first] if wanted <= tops[-1] else self.shapes[size]
        by_size = {0: self.shapes[0], size: shapes}
        return [Attempt(*entry, self.effort, has_pool=False) for entry in by_size.items()]

    def _elapsed(self) -> float:
        return perf_counter() - self._origin

    def _seconds_left(self) -> float:
        return self.settings.shrink.seconds - self._elapsed()

    def _within_the_budget(self, attempts: list[Attempt]) -> list[Attempt]:
        """All of them, if half their round fits before a confirmation. The rest may be cut off."""
        if not self.tried or not attempts:
            return attempts
        if attempts[0].parent is None:
            seconds = self.round_seconds * EFFORT_GROWTH**self.effort
            return attempts if seconds / 2 <= self._seconds_to_train() else []
        share = self._finetuning_share()
        return [replace(each, share=share) for each in attempts if share]

    def _seconds_to_train(self) -> float:
        return (self._seconds_left() - self.confirm_seconds) / _ROOM_FOR_A_SLOWER_ROUND

    def _finetuning_share(self) -> float:
        """Of a round of fine-tuning, the share that the budget has room for; 0 if under half."""
        share = self._seconds_to_train() / (self.finetuning_seconds or self.round_seconds)
        return min(share, 1.0) if share >= 0.5 else 0.0

    def _round(self) -> Iterator[Rows]:
        together = self.is_parallel and len(self.trials) > 1
        spare = self.confirm_seconds * any(each.passes for each in self.candidates)

        def must_stop() -> bool:
            return self._seconds_left() < spare

        # Distilled candidates end at different times, and a second thread takes over a free core.
        # A user's limit on threads allows no more, and a recurrent cell would share torch's.
        is_free = not self.settings.threads and self.settings.policy.memory == "none"
        threads = 2 if is_free and self.trials[0].attempt.parent is None else 1
        engines = [self.engine.another(threads) if together else self.engine for _ in self.trials]
        works = [each.work(on, must_stop) for each, on in zip(self.trials, engines, strict=True)]
        for _ in in_slices(works, self.engine.threads if together else 1):
            yield []
        trials, self.trials, self.has_trained = self.trials, [], True
        seconds = self._elapsed() - self.round_started
        attempt = trials[0].attempt
        if attempt.parent is not None:
            self.finetuning_seconds = seconds / attempt.share
        else:
            self.round_seconds = seconds / EFFORT_GROWTH**self.effort
            collecting = sum(row["collect_seconds"] for row in trials[-1].rows)
            per_step = collecting / trials[-1].rows[-1]["steps"]
            rest = self.round_seconds / 2  # for its first weights, updates and screening
            self.finetuning_seconds = per_step * self.settings.finetune.steps + rest
        rows = [row for trial in trials for row in self._record(trial)]
        # The trials ran in parallel, so their rows' times are spread evenly over the round.
        pace = seconds / len(rows)
        yield [{**row, "seconds": self.round_started + pace * i} for i, row in enumerate(rows, 1)]

    def _record(self, trial: Trial) -> Rows:
        candidate, before, critics = trial.candidate, self.progress.steps, self.past.critics
        states = trial.useful_states()
        if states:
            self.pool.add(*states)
        if "critic" in trial.trained:
            critics[str(trial.number)] = trial.trained["critic"]
            parent = candidate.parent
            if parent is not None and not self.candidates[parent].passes:
                critics.pop(str(parent), None)  # its successor's takes over
        self.tried.append((candidate, trial.policy))
        self.progress.steps += int(trial.rows[-1]["steps"])
        score = f"{candidate.score:.3f}{condition_words(candidate)}"
        verdict: str = candidate.verdict
        if candidate.finetuned:
            verdict += ", fine-tuned"
        if trial.shortfall:
            verdict += f": {trial.shortfall}"
        log.info("%s: score %s, %s", candidate_words(candidate), score, verdict)
        extras = {"candidate": trial.number, "parameters": candidate.parameters}
        return [{**row, "steps": before + row["steps"], **extras} for row in trial.rows]

    def _confirm(self, number: int) -> Iterator[Rows]:
        started, is_resumed = self._elapsed(), bool(self.confirmations.begun)
        for _ in in_slices([self.confirmations.confirm(number)], 1):
            yield []
        if self.judge.is_complete(self.confirmations.done[-1]["result"]) and not is_resumed:
            self.confirm_seconds = self._elapsed() - started
        yield []

    def _last_confirmations(self) -> Iterator[Rows]:
        for number in self.confirmations.last_attempts():
            yield from self._confirm(number)
        for _ in in_slices([self.confirmations.choose_final()], 1):
            yield []

"""The search: rounds of candidates, and confirmations on fresh episodes."""

import logging
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cache
from time import perf_counter

import msgspec
from msgspec.structs import replace

from distill.arrays import Array, Tree
from distill.envs.make import is_batched
from distill.envs.mujoco.task import MujocoTask
from distill.evaluation.conditions import CALM
from distill.importers.function import CodePolicy
from distill.jobs.shrink.exported import features
from distill.jobs.shrink.judge import Judge
from distill.jobs.shrink.plan import (
    EFFORT_GROWTH,
    Shape,
    Sizes,
    next_sizes,
    to_confirm,
    unexplored,
)
from distill.jobs.shrink.trial import TrialResult, Trials
from distill.methods.imitation.labelled_buffer import buffer_rows
from distill.policies.architecture import Architecture
from distill.policies.cases import Cases
from distill.policies.file import policy_tree, rebuild_policy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.view import parse_view
from distill.reports.search import shape_words
from distill.reports.tables import score_words
from distill.runs.shapes import Candidate
from distill.settings.schema import ShrinkSettings
from distill.training.buffer import Buffer
from distill.training.engine import Engine
from distill.training.loop import Iteration
from distill.training.progress import Progress

log = logging.getLogger(__name__)

_COUNTERS = ("effort", "round_seconds", "confirm_seconds")
_MOST_AT_ONCE = 8
_LAST_ATTEMPTS = 3  # at confirmation, once the search is over and none has passed


class Search:
    def __init__(
        self,
        settings: ShrinkSettings,
        cases: Cases,
        engine: Engine,
        judge: Judge,
    ) -> None:
        self.settings, self.cases, self.engine = settings, cases, engine
        (space, sensors), actions = cases.student_inputs(settings.sensors), cases.actions
        view = parse_view(sensors.observe, space)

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
        self.judge, self.trials = (
            judge,
            Trials(settings, cases, judge, self.pool, self.tried),
        )
        self.confirmations: list[Tree] = []
        self.effort, self.progress, self.has_trained = 0, Progress(), False
        self.round_seconds = 0.0  # of the last round, scaled to the first pass's training steps
        self.confirm_seconds = 0.0  # of the last confirmation; before any, the job's estimate
        # Users' code may not be safe in threads, and would hold the interpreter's lock anyway.
        self.is_parallel = all(
            is_batched(case.source, settings.rollout.backend, MujocoTask)
            and not isinstance(case.teacher, CodePolicy)
            for case in cases.taught
        )

    def _plan(self, cost_model: dict[str, Array]) -> None:
        """Order the shapes by their cost. A checkpoint keeps the model, and so their numbers."""

        def costs(hidden: Shape) -> Tree:
            x = features(hidden, count := self.parameters(hidden))
            return {"parameters": count} | {key: each @ x for key, each in cost_model.items()}

        def cost(hidden: Shape) -> float:
            return float(costs(hidden)[self.objective])

        sizes = Sizes(
            self.parameters, self.cases.teacher_parameters, cost, lambda h: self.form.fits(costs(h))
        )
        self.cost_model, self.shapes = cost_model, sizes.shapes()

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for candidate, _ in self.tried]

    @property
    def valid_confirmations(self) -> list[Tree]:
        """The confirmations that used the current `eval.episodes`, which resuming may change."""
        episodes = self.settings.eval.episodes
        return [each for each in self.confirmations if each["result"].get("episodes") == episodes]

    def __iter__(self) -> Iterator[Iteration]:
        """An iteration for each round and each confirmation. `new_rows` has its metrics."""
        for rows in self._search():
            self.new_rows = rows
            steps, seconds = self.progress.steps, self.progress.seconds
            expected = round(steps * max(1, self.settings.shrink.seconds / seconds))
            yield Iteration(len(self.tried), steps, expected, seconds, (rows or [{}])[-1])

    def _search(self) -> Iterator[list[Mapping[str, float]]]:
        self._origin = perf_counter() - self.progress.seconds
        count = min(self.engine.threads, _MOST_AT_ONCE) if self.is_parallel else 1
        while True:
            is_last = self.effort >= self.settings.shrink.efforts - 1
            sizes = next_sizes(self.candidates, self.effort, len(self.shapes), count, is_last)
            if not self.tried:
                yield self._round(self._first_round())
            elif not sizes and not is_last:
                self.effort += 1
            elif sizes and self._has_time_for(self.round_seconds * EFFORT_GROWTH**self.effort):
                yield self._round([(size, self.shapes[size]) for size in sizes])
            elif (candidate := to_confirm(self.candidates, self.objective)) and self._has_time_for(
                0
            ):
                yield self._confirm(candidate)
            else:
                if sizes:
                    log.info("The time budget is spent. `distill resume --seconds` searches on.")
                return

    def conclude(self) -> Tree:
        """The confirmation of the smallest candidate that passed, or else the best that failed."""
        for attempt in range(_LAST_ATTEMPTS):
            if any(each["passed"] for each in self.valid_confirmations):
                break
            waiting = [each for each in self.candidates if each.verdict != "rejected"]
            if any(each.verdict != "too costly" for each in self.candidates):
                waiting = [each for each in waiting if each.verdict != "too costly"]
            best = max(waiting, key=lambda each: (each.passes, each.low), default=None)
            scores = [each["result"]["score"] or 0 for each in self.valid_confirmations]
            if best is not None and (best.passes or all(best.low > score for score in scores)):
                self._confirm(
                    best if attempt else to_confirm(self.candidates, self.objective) or best
                )
        if passed := [each for each in self.valid_confirmations if each["passed"]]:
            return min(
                passed, key=lambda each: self.candidates[each["candidate"]].cost(self.objective)
            )
        final = max(
            self.valid_confirmations,
            key=lambda each: (self._fits(each), each["result"]["score"] or 0),
        )
        if not self.judge.is_complete(final["result"]):
            self._score_on(final, to_the_end=True)
        return final

    def unexplored_sizes(self, winner: Candidate) -> Tree:
        """The parameter counts below the winner's that were never tried, or are undecided."""
        untried, undecided = (
            [max(map(self.parameters, self.shapes[size])) for size in sizes]
            for sizes in unexplored(self.candidates, winner)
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
            "confirmations": self.confirmations,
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
        self.confirmations = saved["confirmations"]
        self.pool.restore(saved["pool"])
        if saved.get("cost_model"):
            self._plan(saved["cost_model"])
        evaluated = {each["candidate"] for each in self.valid_confirmations}
        for number, each in enumerate(self.candidates):
            if each.verdict in ("confirmed", "rejected") and number not in evaluated:
                each.verdict = "promising" if each.score >= self.settings.shrink.keep else "short"

    def _first_round(self) -> list[tuple[int, list[Shape]]]:
        """The first round: a linear policy, and one large enough to visit good states."""
        wanted = self.parameters(first := self.settings.policy.hidden)
        tops = [max(map(self.parameters, shapes)) for shapes in self.shapes]
        size = next((i for i, top in enumerate(tops) if top >= wanted), len(tops) - 1)
        shapes = [first] if wanted <= tops[-1] else self.shapes[size]
        return list({0: self.shapes[0], size: shapes}.items())

    def _fits(self, confirmation: Tree) -> bool:
        return self.form.fits(confirmation["result"].get("target", {}))

    def _elapsed(self) -> float:
        return perf_counter() - self._origin

    def _has_time_for(self, seconds: float) -> bool:
        """Whether the budget has room for this much work, and for a confirmation after it."""
        left = self.settings.shrink.seconds - self._elapsed()
        return 1.2 * seconds + self.confirm_seconds <= left

    def _round(self, entries: list[tuple[int, list[Shape]]]) -> list[Mapping[str, float]]:
        started, abandoned = self._elapsed(), threading.Event()
        together = self.is_parallel and len(entries) > 1

        def attempt(number: int, entry: tuple[int, list[Shape]]) -> TrialResult:
            def must_stop() -> bool:
                return abandoned.is_set() or self._elapsed() > self.settings.shrink.seconds

            engine = self.engine.single() if together else self.engine
            return self.trials.run(engine, entry[1], entry[0], self.effort, number, must_stop)

        numbers = range(len(self.tried), len(self.tried) + len(entries))
        with ThreadPoolExecutor(self.engine.threads) as threads:
            try:
                outcomes = list((threads.map if together else map)(attempt, numbers, entries))
            finally:
                abandoned.set()
        self.progress.seconds = self._elapsed()
        self.round_seconds = (self.progress.seconds - started) / EFFORT_GROWTH**self.effort
        rows, self.has_trained = list[Mapping[str, float]](), True
        for outcome in outcomes:
            rows += self._record(outcome)
        # The trials ran in parallel, so their rows' times are spread evenly over the round.
        pace = (self.progress.seconds - started) / len(rows)
        return [{**row, "seconds": started + pace * (i + 1)} for i, row in enumerate(rows)]

    def _record(self, outcome: TrialResult) -> list[Mapping[str, float]]:
        candidate, before = outcome.candidate, self.progress.steps
        if outcome.states:
            self.pool.add(*outcome.states)
        extras = {"candidate": len(self.tried), "parameters": candidate.parameters}
        self.tried.append((candidate, outcome.policy))
        self.progress.steps += int(outcome.rows[-1]["steps"])
        verdict = candidate.verdict + ", fine-tuned" * candidate.finetuned
        log.info(
            "%s: score %.3f%s, %s", _name(candidate), candidate.score, _where(candidate), verdict
        )
        return [{**row, "steps": before + row["steps"], **extras} for row in outcome.rows]

    def _confirm(self, candidate: Candidate) -> list[Mapping[str, float]]:
        """Score a candidate on seeds never used before, since each result guides the search."""
        started = self._elapsed()
        number = next(i for i, each in enumerate(self.candidates) if each is candidate)
        seed = self.settings.eval.seed + sum(len(each["returns"]) for each in self.confirmations)
        confirmation: Tree = {"candidate": number, "seed": seed}
        self._score_on(confirmation)
        self.confirmations.append(confirmation)
        self.progress.seconds, result = self._elapsed(), confirmation["result"]
        if self.judge.is_complete(result):
            self.confirm_seconds = self.progress.seconds - started
        score = score_words(result) + _where(candidate)
        log.info("%s: score %s on fresh episodes, %s", _name(candidate), score, candidate.verdict)
        return []

    def _score_on(self, confirmation: Tree, to_the_end: bool = False) -> None:
        """Play the confirmation's candidate from its seed, and record the result in both."""
        candidate, policy = self.tried[confirmation["candidate"]]
        confirmation |= self.judge.confirm(
            self.engine, policy, confirmation["seed"], [*self.candidates, candidate], to_the_end
        )
        result = confirmation["result"]
        candidate.verdict = "confirmed" if confirmation["passed"] else "rejected"
        if cost := result.get("target"):
            candidate.flash_bytes, candidate.instructions = (
                cost["flash_bytes"],
                cost["instructions"],
            )
            candidate.verdict = candidate.verdict if self.form.fits(cost) else "too costly"
        if (interval := result["score_interval"]) is not None:
            candidate.score, (candidate.low, candidate.high) = result["score"], interval
            candidate.episodes = result["episodes"]
            candidate.worst_condition = result.get("worst_condition", CALM.kind)
            candidate.worst_teacher = result.get("worst_teacher", "")


def _where(candidate: Candidate) -> str:
    kind, case = candidate.worst_condition, candidate.worst_teacher
    return f" in {case}" * bool(case) + f" with {kind.replace('_', ' ')}" * (kind != CALM.kind)


def _name(candidate: Candidate) -> str:
    costs = f"{candidate.parameters:,} parameters"
    if candidate.instructions:
        costs += f", {candidate.flash_bytes:,} bytes, {candidate.instructions:,} instructions"
    return f"{shape_words(candidate.hidden):>10} ({costs})"

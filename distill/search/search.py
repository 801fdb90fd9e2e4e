"""The search: it takes the plan's steps until none is left, and then names its result.

Only `--seconds` reads the clock, and only to stop. What the search then confirms is kept out of its
history, so that if it is resumed it goes on as if it had never stopped.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from time import perf_counter
from typing import NamedTuple

from distill.arrays import Tree
from distill.evaluation.episodes import Episodes
from distill.policies.network_policy import NetworkPolicy
from distill.reports.search import best_so_far_words
from distill.runs.shapes import Ending
from distill.search.advance import Row
from distill.search.designs import Designs
from distill.search.exported import ExportedForm
from distill.search.history import History
from distill.search.plan import Confirm, Distil, Plan, Training
from distill.search.pool import Pool
from distill.search.steps import Worker
from distill.search.tried import best_failure, has_one_that_fits, to_confirm
from distill.search.verdicts import Bar
from distill.settings.schema import NO_BUDGET
from distill.training.engine import Engine
from distill.training.loop import Iteration
from distill.training.progress import Progress

_CONFIRMATIONS = 2  # in the default budget: of a first student, and of a last
_DISTURBED_SHARE = 0.25  # of `eval.episodes`, which a robot's disturbed condition plays, on average


class Result(NamedTuple):
    history: History  # with the last confirmations
    best: int  # the winner, or else the best that failed


class Search:
    def __init__(self, designs: Designs, bar: Bar, form: ExportedForm, engine: Engine) -> None:
        self.settings, self.designs, self.bar, self.engine = bar.settings, designs, bar, engine
        self.worker = Worker(designs, bar, form, engine, Pool(designs))
        self.history, self.progress, self.plan = History(), Progress(), self._plan()
        self.budget = self._budget()
        self.result: Result | None = None
        self.ending: Ending = "callback"  # unless it comes to an end by itself
        self._new_rows: list[Row] = []
        self.has_unsaved_work = self.has_trained = False
        self._row: Row = {}
        self._confirmation_seconds, self._origin = 0.0, perf_counter()

    def __iter__(self) -> Iterator[Iteration]:
        """An iteration for each one of training, and for each set of episodes."""
        self._origin, history = perf_counter() - self.progress.seconds, self.history
        while True:
            step = self.plan.next(history.candidates, self.budget - history.steps)
            if step is None:
                self.ending = "budget" if self.plan.next(history.candidates, math.inf) else "sizes"
                break
            if self._must_stop():
                self.ending = "seconds"
                break
            if isinstance(step, Confirm):
                yield from self._confirm(step.candidate, history)
            else:
                yield from self._train(step)
        yield from self._close()

    def conclude(self) -> Result:
        if self.result is None:  # a callback has stopped the search
            if not self.history.candidates:
                list(self._train(Distil(None)))
            list(self._close())
        assert self.result is not None
        return self.result

    def take_rows(self) -> list[Row]:
        """The metrics of the candidates that have ended since this was last called."""
        rows, self._new_rows = self._new_rows, []
        return rows

    def best_so_far(self) -> NetworkPolicy | None:
        if not self.history.candidates:
            return None
        return self.history.policies[self.result.best if self.result else self._best(self.history)]

    def _best(self, history: History) -> int:
        """The winner; or while there is none, the candidate that is nearest to being one."""
        found = history.winner(self.designs.costs.objective), to_confirm(history.candidates)
        return next((each for each in found if each is not None), best_failure(history.candidates))

    def snapshot(self) -> Tree:
        self.has_unsaved_work = False
        return {
            "history": self.history.snapshot(),
            "pool": self.worker.pool.snapshot(),
            "baselines": self.bar.baselines.snapshot() | {"episodes": self.settings.eval.episodes},
            "confirming": self.worker.confirming,
            "played": {key: asdict(each) for key, each in self.worker.played.items()},
            "seconds": self.progress.seconds,
            "confirmation_seconds": self._confirmation_seconds,
        }

    def start(self, saved: Tree | None) -> None:
        if saved is None:
            return
        self.history = History.restored(saved["history"], self.settings)
        # Another compiler gives other costs, and a stored search may not state its inputs.
        for each, policy in zip(self.history.candidates, self.history.policies, strict=True):
            each.inputs = policy.network.inputs
            if self.worker.form.has_target:
                each.expected_cost = self.designs.size(self.designs.of(policy))
        self.worker.pool.restore(saved["pool"])
        # Without seeds, a header is calibrated on other states this time, and so is another one.
        if self.bar.problem.is_paired or not self.worker.form.is_confirmed:
            self.worker.confirming = saved["confirming"]
            self.worker.played = {key: Episodes(**each) for key, each in saved["played"].items()}
        self.progress = Progress(self.history.steps, seconds=saved["seconds"])
        self._confirmation_seconds = saved["confirmation_seconds"]

    def _train(self, step: Training) -> Iterator[Iteration]:
        """A candidate's rows of metrics are written once it is over, as it may be begun again."""
        history, rows = self.history, list[Row]()
        steps, number = history.steps, len(history.candidates)
        for advance in self.worker.train(step, history):
            steps += advance.steps
            if advance.row:
                place = {"steps": steps, "seconds": self._seconds(), "candidate": number}
                self._row = {**advance.row, **place}
                rows.append(self._row)
            yield self._iteration(steps, history)
            if self._must_stop():
                return
        history.steps, self._new_rows = steps, rows
        self.has_unsaved_work = self.has_trained = True
        yield self._iteration(steps, history)

    def _confirm(
        self, number: int, history: History, to_the_end: bool = False
    ) -> Iterator[Iteration]:
        steps, started = history.steps, perf_counter()
        for advance in self.worker.confirm(number, history, to_the_end):
            steps, self.has_unsaved_work = steps + advance.steps, True
            yield self._iteration(steps, history)
        self._confirmation_seconds = max(self._confirmation_seconds, perf_counter() - started)
        history.steps, self.has_unsaved_work = steps, True
        yield self._iteration(steps, history)

    def _close(self) -> Iterator[Iteration]:
        """Confirm what is waiting; and if none passes, find how well the best one does."""
        result, objective = self.history.copy(), self.designs.costs.objective
        waiting = to_confirm(result.candidates)
        while waiting is not None:
            yield from self._confirm(waiting, result)
            is_enough = result.winner(objective) is not None and self._is_out_of_time()
            waiting = None if is_enough else to_confirm(result.candidates)
        best = self._best(result)
        confirmation = result.confirmation_of(best, self.settings)
        if confirmation is None or confirmation.figures is None:
            yield from self._confirm(best, result, to_the_end=True)
        self.result, self.progress.steps = Result(result, best), result.steps
        self.progress.seconds = self._seconds()

    def _iteration(self, steps: int, history: History) -> Iteration:
        done, limit = self.progress, self.settings.shrink.seconds
        done.steps, done.seconds, done.iterations = steps, self._seconds(), done.iterations + 1
        total = min(self.budget, steps * limit / done.seconds if limit else math.inf)
        status = best_so_far_words(history.candidates, history.winner(self.designs.costs.objective))
        total = max(round(total), steps + 1)
        return Iteration(done.iterations, steps, total, done.seconds, self._row, status=status)

    def _seconds(self) -> float:
        return perf_counter() - self._origin

    def _must_stop(self) -> bool:
        """Not before it has a candidate that could be the result."""
        return self._is_out_of_time() and has_one_that_fits(self.history.candidates)

    def _is_out_of_time(self) -> bool:
        """It leaves time for one more confirmation."""
        limit = self.settings.shrink.seconds
        return bool(limit) and self._seconds() + self._confirmation_seconds >= limit

    def _budget(self) -> int:
        search, plan = self.settings.shrink, self.plan
        is_unbounded = search.budget >= NO_BUDGET and not search.seconds
        if search.budget and not is_unbounded:
            return search.budget
        return round(_CONFIRMATIONS * plan.confirmation_steps + search.rounds * plan.round_steps)

    def larger_budget(self) -> int:
        """One with which a resumed search would have room for several more candidates."""
        room = 2 * self.plan.confirmation_steps + 6 * self.plan.round_steps
        return int(float(f"{1.05 * max(2 * self.budget, self.progress.steps + room):.2g}"))

    def _plan(self) -> Plan:
        settings, designs = self.settings, self.designs
        episode_steps = confirmation_steps = 0.0  # of one episode in each situation
        for (_, condition), baseline in self.bar.baselines.by_situation.items():
            length = float(baseline.teacher.lengths.mean())
            share = _DISTURBED_SHARE if self.bar.plays_rounds(condition) else 1
            episode_steps += length
            confirmation_steps += 2 * share * settings.eval.episodes * length
        training_steps = settings.finetune.steps or 2 * settings.steps

        @cache
        def sizes_like(number: int, most: float) -> list[int]:
            return designs.sizes(designs.of(self.history.policies[number]).view, most)

        def can_drop_inputs(number: int) -> bool:
            own = designs.of(self.history.policies[number])
            narrower = (own._replace(view=view) for view in designs.narrower_views(own.view))
            return any(designs.size(each) < designs.size(own) for each in narrower)

        return Plan(
            self.bar.needed(),
            finetunes=settings.finetune.steps > 0,
            efforts=settings.shrink.efforts,
            round_steps=round(training_steps + episode_steps * settings.shrink.episodes / 2),
            confirmation_steps=round(confirmation_steps),
            sizes_like=sizes_like,
            can_drop_inputs=can_drop_inputs,
            can_drop_history=designs.chooses_inputs and designs.views.has_history,
        )

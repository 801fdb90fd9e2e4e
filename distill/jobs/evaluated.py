"""A training job whose policy is evaluated: at the end, and as it trains if the user asks."""

import logging
from collections.abc import Callable
from functools import partial

from distill.arrays import Tree
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.evaluation.best_policy import BestPolicy
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.video import check_video, video_callback
from distill.policies.network_policy import NetworkPolicy
from distill.reports.statistics import statistics_json, unplayed_json
from distill.runs.folder import Run
from distill.training.engine import Engine
from distill.training.job import Job, step_name
from distill.training.loop import Callback, Loop
from distill.training.progress import passes_multiple

log = logging.getLogger(__name__)


class EvaluatedJob(Job):
    best: BestPolicy | None = None

    def check(self, training: Loop) -> None:
        every, videos = self.settings.eval.every, self.settings.log.video_every
        if every or videos:
            if self.source is None:
                raise InputError("eval.every and log.video_every need an environment. Pass --env.")
            self.source.require_factory()
            if every:
                self.keep_best(training, partial(passes_multiple, interval=every))
            if videos:
                check_video(self.source)

    def keep_best(self, loop: Loop, is_due: Callable[[int, int], bool]) -> None:
        self.best = BestPolicy(
            loop.policy, self.selection_source(), loop.engine, self.settings, is_due
        )
        loop.monitors["best_policy"] = self.best

    def selection_source(self) -> EnvSource:
        """Where the best policy so far is judged."""
        assert self.source is not None
        return self.source

    def callbacks(self, training: Loop, run: Run) -> list[Callback]:
        callbacks = super().callbacks(training, run)
        if self.source is not None and self.settings.log.video_every:
            callbacks.append(video_callback(self.source, training, run))
        return callbacks

    def best_so_far(self, training: Loop) -> NetworkPolicy:
        return self.best.policy_of("best") if self.best else training.policy

    def conclude(self, training: Loop, run: Run) -> tuple[NetworkPolicy, Tree]:
        policy, results = self.final_policy(training)
        if self.source is not None:
            log.info("Evaluating on %d episodes.", self.settings.eval.episodes)
        return policy, {
            **results,
            **self.evaluated(policy, training.engine),
            **training.method.summary(),
            "backend": training.envs and training.envs.backend,
            "ranks": training.engine.group.size,
            "update": step_name(training),
        }

    def final_policy(self, loop: Loop) -> tuple[NetworkPolicy, Tree]:
        """The run's result, and what the summary should say of how it was chosen."""
        if self.best is None:
            return loop.policy, {}
        self.best.measure_last(loop.progress.steps)
        return self.best.policy_of("best"), {"best_steps": self.best.kept["best"]["steps"]}

    def evaluated(self, policy: NetworkPolicy, engine: Engine) -> Tree:
        """The summary's figures on the final policy."""
        if self.source is None:
            return unplayed_json()
        with Evaluator(self.source, engine, self.settings) as evaluator:
            played = evaluator.play_policy(policy)
        return statistics_json(played) | {"episodes": len(played)}

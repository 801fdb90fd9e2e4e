"""Find the smallest student that keeps a score."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import msgspec
from msgspec.structs import replace

from distill.envs.make import make_envs
from distill.envs.source import EnvLike, EnvSource
from distill.envs.vector import VectorEnvs
from distill.errors import InputError
from distill.jobs.arena import SELECTION_SEED, Arena
from distill.jobs.baseline import Baseline
from distill.jobs.choose_teacher import choose_teacher
from distill.jobs.job import refuse_other_copies, resumable
from distill.jobs.load import PolicyLike
from distill.jobs.ranks import launched_team, on_every_rank
from distill.jobs.shrink.episodes import with_enough_episodes
from distill.jobs.shrink.search import Search
from distill.jobs.student.shared import keep_teacher, student_flags, teacher_facts
from distill.jobs.summary import write_summary
from distill.policies.file import save_policy
from distill.policies.policy import Policy
from distill.reports.search import save_search
from distill.runs.changes import changed, for_finished_run
from distill.runs.folder import SUMMARY, Run, StrPath
from distill.runs.places import STUDENTS, new_folder, unused_folder
from distill.runs.writer import RunWriter, locked
from distill.settings.idle import refuse_idle
from distill.settings.resolve import choices, common_flags, resolve
from distill.settings.schema import ShrinkSettings
from distill.training.engine import open_engine
from distill.training.loop import Callback, Iteration
from distill.training.tensorboard import mirrored

log = logging.getLogger(__name__)

_BASELINE_EPISODES = 200
_BUDGET = {"shrink.seconds", "shrink.efforts"}


@on_every_rank
def shrink(
    teacher: PolicyLike | None = None,
    env: EnvLike | None = None,
    *,
    keep: float | None = None,
    seconds: float | None = None,
    observe: str | Sequence[int | str] | None = None,
    finetune: int | str | None = None,
    normalizer: StrPath | None = None,
    assume: Mapping[str, Any] | None = None,
    steps: int | str | None = None,
    hidden: Sequence[int] | str | None = None,
    memory: str | None = None,
    seed: int | str | None = None,
    threads: int | str | None = None,
    device: str | None = None,
    workers: int | str | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
) -> Run:
    """The run's `summary["passed"]` says whether its policy keeps the score.

    `steps` is per candidate, and `hidden` is the first size to try.
    """
    own = {
        "shrink.keep": keep,
        "shrink.seconds": seconds,
        **student_flags(observe, finetune, normalizer, assume),
    }
    flags = common_flags(steps, hidden, memory, seed, threads, device, workers) | own
    policy, source, chosen = choose_teacher(
        teacher, env, choices(ShrinkSettings, config, settings, flags)
    )
    refuse_idle(resolved := resolve(ShrinkSettings, chosen), settings)
    resolved = with_enough_episodes(resolved, "eval.episodes" in chosen)
    return ShrinkJob(resolved, source, policy).start(out, callback)


@dataclass
class ShrinkJob:
    settings: ShrinkSettings
    source: EnvSource
    teacher: Policy

    def start(self, out: StrPath | None, callback: Callback | None) -> Run:
        folder = unused_folder(out)
        with self._set_up() as search:
            run = Run(new_folder(folder, STUDENTS, f"{self.source.name}-shrink"))
            with locked(run):
                return self._search(search, RunWriter(run, self.settings), callback)

    def resume(self, run: Run, callback: Callback | None) -> Run:
        """The caller holds the run's lock."""
        writer = RunWriter(run, self.settings)
        saved = writer.load_checkpoint()
        if run.has(SUMMARY) and not changed(writer.trained, self.settings).keys() & _BUDGET:
            self.settings = for_finished_run(writer.trained, self.settings)
            if not changed(writer.trained, self.settings):
                log.info("%s is finished. To search further, give more --seconds.", run.path)
                return run
        self.settings = writer.settings = with_enough_episodes(self.settings, is_chosen=True)
        with self._set_up() as search:
            refuse_other_copies(writer.settings, self.settings)
            if saved is not None:
                search.restore(saved)
            log.info("Resuming after %d candidates.", len(search.tried))
            return self._search(search, writer, callback)

    @contextmanager
    def _set_up(self) -> Iterator[Search]:
        settings, started = self.settings, perf_counter()
        if settings.workers > 1 or launched_team().size > 1:
            raise InputError(
                "a search runs in one process, with a candidate on each thread. "
                "Use --threads in place of --workers or a launcher."
            )
        self.teacher.refuse_if_generative("shrink")
        # More than the default would only slow the start: these set the scale for the candidates.
        episodes = max(settings.shrink.episodes, min(settings.eval.episodes, _BASELINE_EPISODES))
        with open_engine(settings.threads, settings.device, settings.optim.fused) as engine:
            with Arena(self.source, engine, settings, episodes, SELECTION_SEED) as arena:
                teacher = self.teacher.fitted_to(arena.envs, "teacher")
                baseline = Baseline.measure(arena, teacher)
            if lack := baseline.lack_of_scale:
                raise InputError(
                    f"{lack}, so there is no score to keep. "
                    "Check it with `distill inspect` and `distill evaluate`."
                )
            seconds = (perf_counter() - started) * max(1, settings.eval.episodes / episodes)
            if type(arena.envs) is VectorEnvs:  # it decides the number of copies itself
                with make_envs(self.source, settings.rollout.envs) as envs:
                    rollout = replace(settings.rollout, envs=envs.count)
                self.settings = replace(settings, rollout=rollout)
            search = Search(self.settings, self.source, teacher, engine, baseline)
            search.seconds, search.confirm_seconds = perf_counter() - started, 1.5 * seconds
            yield search

    def _search(self, search: Search, writer: RunWriter, callback: Callback | None) -> Run:
        run, budget = writer.run, self.settings.shrink.seconds
        writer.begin()
        keep_teacher(writer, search.teacher, search.trials.baseline)
        writer.save_checkpoint(search.snapshot())
        log.info("Run: %s", run.path)
        with resumable(run), mirrored(run, self.settings, search.steps) as mirror:
            for rows in search:
                for row in rows:
                    writer.append_metrics(row)
                writer.save_checkpoint(search.snapshot())
                save_policy(search.leader(), run.policy_path)
                if not rows:
                    continue
                expected = round(search.steps * max(1, budget / search.seconds))
                report = Iteration(
                    len(search.tried), search.steps, expected, search.seconds, rows[-1]
                )
                for listener in filter(None, (mirror, callback)):
                    listener(report)
                if report.stopped:
                    break
            final = search.conclude()
        writer.save_checkpoint(search.snapshot())
        winner, policy = search.tried[final["candidate"]]
        save_policy(policy, run.policy_path)
        results = {
            **teacher_facts(self.settings, search.teacher.parameters),
            **final["result"],
            "eval_seed": final["seed"],
            "keep": self.settings.shrink.keep,
            "passed": final["passed"],
            "hidden": winner.hidden,
            "winner": final["candidate"],
            **search.unexplored_sizes(winner),
            "confirmations": len(search.confirmations),
            "candidates": msgspec.to_builtins(search.candidates),
        }
        save_search(run, results | {"env": self.source.name})
        write_summary(writer, policy, search.steps, search.seconds, results)
        return run

"""The search as a job of the trainer: its set-up, and its result."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

import msgspec
from msgspec.structs import replace

from distill.arrays import Tree
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.envs.traits import traits_of
from distill.errors import InputError
from distill.files import write_text, writing
from distill.jobs.student import (
    keep_teachers,
    refuse_misfits,
    teacher_facts,
    with_sized_disturbances,
)
from distill.policies.network_policy import NetworkPolicy
from distill.problem.held_out import score_held_out
from distill.problem.problem import Problem
from distill.reports.results import held_out_json
from distill.reports.search import save_search
from distill.runs.changes import changed
from distill.runs.folder import HEADER, Run
from distill.runs.places import STUDENTS
from distill.runs.writer import RunWriter
from distill.search.episodes import with_enough_episodes, with_enough_unpaired
from distill.search.exported import ExportedForm
from distill.search.judge import Judge
from distill.search.search import Search
from distill.settings.schema import ShrinkSettings, Table
from distill.training.distributed.group import ProcessGroup
from distill.training.distributed.ranks import launched_group
from distill.training.engine import open_engine
from distill.training.job import Job, identity_of
from distill.training.loop import Callback, Iteration


@dataclass
class ShrinkJob(Job):
    settings: ShrinkSettings
    problem: Problem
    episodes_are_chosen: bool = True
    trained_steps: int | None = None  # for each candidate, before the search was resumed
    sizing_seconds: float = 0.0  # which count towards the budget
    saved_judge: Tree | None = None  # from the checkpoint, if the search is resumed
    parent, has_long_iterations = STUDENTS, True

    def __post_init__(self) -> None:
        self.source: EnvSource = self.problem.cases[0].source
        self.name = f"{self.source.name}-shrink"
        if self.settings.workers > 1 or launched_group().size > 1:
            raise InputError(
                "a search runs in one process, with a candidate on each thread. "
                "Use --threads in place of --workers or a launcher."
            )
        self.problem.cases[0].teacher.refuse_if_generative("shrink")

    def measure_settings(self) -> None:
        started = perf_counter()
        self.settings = with_enough_episodes(self.settings, self.episodes_are_chosen)
        sources = self.problem.sources.items()
        self.env_identity = identity_of({name: traits_of(each).identity for name, each in sources})
        if traits_of(self.source).sets_its_own_count:
            with make_envs(self.source, self.settings.rollout.envs) as envs:
                rollout = replace(self.settings.rollout, envs=envs.count)
            self.settings = replace(self.settings, rollout=rollout)
        refuse_misfits(self.settings, self.problem)
        ExportedForm(self.settings, self.problem).refuse_the_impossible()
        self.settings, self.problem = with_sized_disturbances(self.settings, self.problem)
        self.sizing_seconds = perf_counter() - started

    @contextmanager
    def open(self, group: ProcessGroup) -> Iterator[Search]:
        settings, started = self.settings, perf_counter() - self.sizing_seconds
        with open_engine(settings.threads, settings.device, settings.optim.fused) as engine:
            is_resumed = self.is_resumed
            judge = Judge(
                ExportedForm(settings, self.problem), engine, self.saved_judge, is_resumed
            )
            if not judge.is_paired:
                baseline, copies = next(iter(judge.baselines.values())), settings.rollout.envs
                self.settings = with_enough_unpaired(
                    settings, baseline, copies, self.episodes_are_chosen
                )
                if self.settings != settings:
                    settings = self.settings
                    judge = Judge(ExportedForm(settings, self.problem), engine, None, is_resumed)
            elif settings.shrink.keep < 1:
                settings = self.settings = with_enough_episodes(
                    settings, self.episodes_are_chosen, judge.failure_cost
                )
                judge.confirm_on(settings.eval.episodes)
            search = Search(settings, self.problem, engine, judge)
            search.progress.seconds = perf_counter() - started
            search.confirm_seconds = judge.expected_seconds
            yield search

    def how_to_continue(self, saved: Tree, trained: Table) -> str | None:
        self.trained_steps, self.saved_judge = trained["steps"], saved["judge"]
        budget = {"shrink.seconds", "shrink.efforts", "finetune.steps"}
        return (
            None
            if budget & changed(trained, self.settings).keys()
            else "To search further, give a larger total of --seconds."
        )

    def write_inputs(self, training: Search, writer: RunWriter) -> None:
        judge = training.judge
        keep_teachers(writer, self.problem, judge.calm_baselines, judge.teacher_observations)

    def callbacks(self, training: Search, run: Run) -> list[Callback]:
        return []

    def metrics_rows(self, training: Search, iteration: Iteration) -> Sequence[Mapping[str, float]]:
        return training.new_rows

    def best_so_far(self, training: Search) -> NetworkPolicy | None:
        return training.best_so_far()

    def conclude(self, training: Search, run: Run) -> tuple[NetworkPolicy, Tree]:
        final = training.conclude()
        winner, policy = training.tried[final["candidate"]]
        if self.trained_steps and not training.has_trained:  # a new --steps never took effect
            self.settings = replace(self.settings, steps=self.trained_steps)
        scorer = self.problem.scorer(training.engine, self.settings, seed=final["seed"])
        leads = {name: each.lead for name, each in training.judge.calm_baselines.items()}
        results = {
            **teacher_facts(self.settings, self.problem.teacher_parameters),
            **final["result"],
            **held_out_json(score_held_out(self.problem, policy, scorer, leads)),
            "eval_seed": final["seed"],
            "keep": self.settings.shrink.keep,
            "passed": final["passed"],
            "integer": self.settings.integer.enabled,
            "objective": training.objective,
            "budgets": training.form.budgets,
            "hidden": winner.hidden,
            "finetuned": winner.finetuned,
            "winner": final["candidate"],
            **training.unexplored_sizes(winner),
            "confirmations": len(training.confirmations.done),
            "candidates": msgspec.to_builtins(training.candidates),
        }
        if final["passed"] and final.get("header"):
            write_text(run.path / HEADER, final["header"])
        else:  # a resumed search may fail where an earlier one passed
            with writing(run.path / HEADER):
                (run.path / HEADER).unlink(missing_ok=True)
        save_search(run, results | {"env": self.source.name})
        return policy, results

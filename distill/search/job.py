"""The search as a job of the trainer: its set-up, and its result."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

import msgspec
from msgspec.structs import replace

from distill.arrays import Tree
from distill.case_names import naming_case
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
from distill.runs.changes import SEARCH_LENGTH, changed
from distill.runs.folder import HEADER, Run
from distill.runs.places import STUDENTS
from distill.runs.writer import RunWriter
from distill.search.baselines import Baselines
from distill.search.designs import Designs
from distill.search.episodes import with_enough_episodes, with_enough_unpaired
from distill.search.exported import ExportedForm
from distill.search.search import Search
from distill.search.summary import inputs_json, smaller_sizes_json
from distill.search.verdicts import Bar
from distill.settings.schema import ShrinkSettings, Table
from distill.training.distributed.group import ProcessGroup
from distill.training.distributed.ranks import launched_group
from distill.training.engine import Engine, open_engine
from distill.training.job import Job, identity_of
from distill.training.loop import Callback, Iteration


@dataclass
class ShrinkJob(Job):
    settings: ShrinkSettings
    problem: Problem
    episodes_are_chosen: bool = True
    trained_steps: int | None = None  # for each candidate, before the search was resumed
    sizing_seconds: float = 0.0  # which count towards --seconds
    saved_baselines: Tree | None = None  # from the checkpoint, if the search is resumed
    parent, has_long_iterations = STUDENTS, True

    def __post_init__(self) -> None:
        self.source: EnvSource = self.problem.cases[0].source
        self.name = f"{self.source.name}-shrink"
        if self.settings.workers > 1 or launched_group().size > 1:
            raise InputError(
                "a search runs in one process. Use --threads in place of --workers or a launcher."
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
            baselines = self._baselines(engine)
            form = ExportedForm(self.settings, self.problem)
            designs = Designs(self.settings, self.problem, form.cost_model())
            is_adaptive = self.problem.scorer(engine, self.settings).plays_rounds
            bar = Bar(self.settings, self.problem, baselines, is_adaptive)
            search = Search(designs, bar, form, engine)
            search.progress.seconds = perf_counter() - started
            yield search

    def _baselines(self, engine: Engine) -> Baselines:
        """They show how many episodes a confirmation needs, which changes the settings."""
        settings, problem, saved = self.settings, self.problem, self.saved_baselines
        # Without seeds, these episodes are the confirmations' too, so they must be up to date.
        if saved and problem.is_paired and saved["episodes"] == settings.eval.episodes:
            return Baselines.restored(settings, problem, saved)
        baselines = Baselines.measured(settings, problem, engine, self.is_resumed)
        for case in problem.cases:
            observations = baselines.observations[case.name]
            if settings.integer.enabled and observations is not None:
                with naming_case(case.name):
                    ExportedForm(settings, problem).check_scales(case, observations)
        is_chosen = self.episodes_are_chosen
        if not problem.is_paired:
            first, copies = baselines.calm[problem.cases[0].name], settings.rollout.envs
            self.settings = with_enough_unpaired(settings, first, copies, is_chosen)
            if self.settings != settings:
                return Baselines.measured(self.settings, problem, engine, self.is_resumed)
        elif settings.shrink.keep < 1:
            self.settings = with_enough_episodes(settings, is_chosen, baselines.failure_cost)
        return baselines

    def how_to_continue(self, saved: Tree, trained: Table) -> str | None:
        self.trained_steps, self.saved_baselines = trained["steps"], saved["baselines"]
        if {*SEARCH_LENGTH, "finetune.steps"} & changed(trained, self.settings).keys():
            return None
        return "To search further, give a larger total of --seconds, or of shrink.budget."

    def write_inputs(self, training: Search, writer: RunWriter) -> None:
        baselines = training.bar.baselines
        keep_teachers(writer, self.problem, baselines.calm, baselines.observations)

    def callbacks(self, training: Search, run: Run) -> list[Callback]:
        return []

    def metrics_rows(self, training: Search, iteration: Iteration) -> Sequence[Mapping[str, float]]:
        return training.take_rows()

    def has_unsaved_work(self, training: Search) -> bool:
        return training.has_unsaved_work

    def best_so_far(self, training: Search) -> NetworkPolicy | None:
        return training.best_so_far()

    def conclude(self, training: Search, run: Run) -> tuple[NetworkPolicy, Tree]:
        history, number = training.conclude()
        winner, policy = history.candidates[number], history.policies[number]
        final = history.confirmation_of(number, self.settings)
        assert final is not None and final.figures is not None
        if self.trained_steps and not training.has_trained:  # a new --steps never took effect
            self.settings = replace(self.settings, steps=self.trained_steps)
        scorer = self.problem.scorer(training.engine, self.settings, seed=final.seed)
        leads = {name: each.lead for name, each in training.bar.baselines.calm.items()}
        results = {
            **teacher_facts(self.settings, self.problem.teacher_parameters),
            **final.figures,
            **held_out_json(score_held_out(self.problem, policy, scorer, leads)),
            "eval_seed": final.seed,
            "keep": self.settings.shrink.keep,
            "passed": final.passed,
            "integer": self.settings.integer.enabled,
            "objective": training.designs.costs.objective,
            "budgets": dict(training.designs.costs.budgets),
            "hidden": winner.hidden,
            "finetuned": winner.finetuned,
            "winner": number,
            **inputs_json(training.designs, policy),
            "ended_by": training.ending,
            "step_budget": training.budget,
            **({"larger_budget": training.larger_budget()} if training.ending == "budget" else {}),
            **smaller_sizes_json(training.designs, history, number, training.ending),
            "confirmations": len(history.confirmations),
            "candidates": msgspec.to_builtins(history.candidates),
        }
        if final.passed and final.header:
            write_text(run.path / HEADER, final.header)
        else:  # a resumed search may fail where an earlier one passed
            with writing(run.path / HEADER):
                (run.path / HEADER).unlink(missing_ok=True)
        save_search(run, results | {"env": self.source.name})
        return policy, results

"""Find the smallest student that keeps a score."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import msgspec
from msgspec.structs import replace

from distill.arrays import Tree
from distill.commands.load_policy import load_teacher
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.envs.vector import VectorEnvs
from distill.errors import InputError
from distill.evaluation.conditions import CALM
from distill.evaluation.episode_count import with_more_short_episodes
from distill.evaluation.results import held_out_scores
from distill.files import write_text, writing
from distill.importers.choose_cases import Environments, Teachers, choose_cases
from distill.jobs.simulator import student_settings
from distill.jobs.student import (
    keep_teachers,
    refuse_misfits,
    teacher_facts,
    with_sized_disturbances,
)
from distill.policies.cases import Cases
from distill.policies.network_policy import NetworkPolicy
from distill.reports.search import save_search
from distill.runs.changes import changed
from distill.runs.folder import HEADER, Run, StrPath
from distill.runs.places import STUDENTS
from distill.runs.writer import RunWriter
from distill.search.episodes import with_enough_episodes, with_enough_unpaired
from distill.search.exported import ExportedForm
from distill.search.judge import Judge
from distill.search.search import Search
from distill.settings.flags import training_flags
from distill.settings.ineffective import refuse_ineffective
from distill.settings.resolve import chosen_settings
from distill.settings.schema import ShrinkSettings, Table
from distill.training.distributed.group import ProcessGroup
from distill.training.distributed.ranks import launched_group, on_every_rank
from distill.training.engine import open_engine
from distill.training.job import Job, identity_of
from distill.training.loop import Callback, Iteration
from distill.training.trainer import Trainer


@on_every_rank
def shrink(
    teacher: Teachers = None,
    env: Environments = None,
    *,
    keep: float | None = None,
    seconds: float | None = None,
    observe: str | Sequence[int | str] | None = None,
    finetune: int | str | None = None,
    robust: bool = False,
    integer: bool = False,
    target: str | None = None,
    flash: int | str | None = None,
    instructions: int | str | None = None,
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
    """Find the smallest student that keeps a score. `summary["passed"]` says if one was found.

    `steps` is how long a candidate trains at first, and `hidden` is the first size to try. Sizes
    that distillation cannot reach get `finetune` steps of PPO in each round; with 0 no reward is
    used.
    With `robust` it must keep the score under each of several disturbances too. With a `target`,
    it is the cheapest on that core, within any budgets of `flash` and `instructions`. `integer`
    confirms its integer form.
    With several teachers, as in `train_student`, it must keep the score of each.
    """
    chosen = chosen_settings(ShrinkSettings, config, settings, training_flags(locals()))
    cases, chosen = choose_cases(teacher, env, chosen, load_teacher)
    resolved, cases = student_settings(ShrinkSettings, cases, chosen)
    refuse_ineffective(resolved, chosen, settings)
    if "eval.episodes" not in chosen:
        resolved = with_more_short_episodes(resolved, cases.taught, resolved.steps)
    job = ShrinkJob(resolved, cases, "eval.episodes" in chosen)
    return Trainer(job, callback).start(out)


@dataclass
class ShrinkJob(Job):
    settings: ShrinkSettings
    cases: Cases
    episodes_are_chosen: bool = True
    trained_steps: int | None = None  # for each candidate, before the search was resumed
    sizing_seconds: float = 0.0  # which count towards the budget
    saved_judge: Tree | None = None  # from the checkpoint, if the search is resumed
    parent, has_long_iterations = STUDENTS, True

    def __post_init__(self) -> None:
        self.source: EnvSource = self.cases.taught[0].source
        self.name = f"{self.source.name}-shrink"
        if self.settings.workers > 1 or launched_group().size > 1:
            raise InputError(
                "a search runs in one process, with a candidate on each thread. "
                "Use --threads in place of --workers or a launcher."
            )
        self.cases.taught[0].teacher.refuse_if_generative("shrink")

    def measure_settings(self) -> None:
        started = perf_counter()
        self.settings = with_enough_episodes(self.settings, self.episodes_are_chosen)
        self.cases = cases = self.cases.fitted()
        self.env_identity = identity_of({name: cases.identities[name] for name in cases.sources})
        with make_envs(self.source, 1) as envs:
            is_users_vector = type(envs) is VectorEnvs
        if is_users_vector:  # which decides the number of copies itself
            with make_envs(self.source, self.settings.rollout.envs) as envs:
                rollout = replace(self.settings.rollout, envs=envs.count)
            self.settings = replace(self.settings, rollout=rollout)
        refuse_misfits(self.settings, cases)
        ExportedForm(self.settings, cases).refuse_the_impossible()
        self.settings = with_sized_disturbances(self.settings, cases)
        self.sizing_seconds = perf_counter() - started

    @contextmanager
    def open(self, group: ProcessGroup) -> Iterator[Search]:
        settings, started = self.settings, perf_counter() - self.sizing_seconds
        with open_engine(settings.threads, settings.device, settings.optim.fused) as engine:
            is_resumed = self.is_resumed
            judge = Judge(ExportedForm(settings, self.cases), engine, self.saved_judge, is_resumed)
            if not judge.is_paired:
                baseline, copies = next(iter(judge.baselines.values())), settings.rollout.envs
                self.settings = with_enough_unpaired(
                    settings, baseline, copies, self.episodes_are_chosen
                )
                if self.settings != settings:
                    settings = self.settings
                    judge = Judge(ExportedForm(settings, self.cases), engine, None, is_resumed)
            elif settings.shrink.keep < 1:
                settings = self.settings = with_enough_episodes(
                    settings, self.episodes_are_chosen, judge.failure_cost
                )
                judge.confirm_on(settings.eval.episodes)
            search = Search(settings, self.cases, engine, judge)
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
        calm = {name: training.judge.baselines[name, CALM] for name in self.cases.sources}
        keep_teachers(writer, self.cases, calm)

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
        results = {
            **teacher_facts(self.settings, self.cases.teacher_parameters),
            **final["result"],
            **held_out_scores(
                self.cases, policy, training.engine, self.settings, final["seed"], final["result"]
            ),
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
